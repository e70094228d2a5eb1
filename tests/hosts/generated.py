"""Additions to the real model that nobody publishes, with seeded random weights."""

import math
from pathlib import Path

import gguf
import numpy as np

from tools import chat_model

LAYERS, WIDTH, KEYS, FFN = 30, 576, 192, 1536  # of the real model
IMAGE_SIZE = 60


class RandomFile(gguf.GGUFWriter):
    def __init__(self, path: Path, architecture: str) -> None:
        super().__init__(path, architecture)
        self.random = np.random.default_rng(0)

    def add_matrix(self, name: str, *shape: int, gain: float = 1, kind: type[np.floating] = np.float16) -> None:
        """Its outputs are `gain` times as large as its inputs. The shape starts with the outputs."""
        deviation = gain / math.sqrt(math.prod(shape[1:]))
        self.add_tensor(name, self.random.normal(0, deviation, shape).astype(kind))

    def add_vector(self, name: str, length: int, mean: float) -> None:
        self.add_tensor(name, self.random.normal(mean, 0.1, length).astype(np.float32))

    def add_linear(self, name: str, *shape: int) -> None:
        self.add_matrix(f"{name}.weight", *shape)
        self.add_vector(f"{name}.bias", shape[0], mean=0)

    def add_norm(self, name: str, length: int) -> None:
        self.add_vector(f"{name}.weight", length, mean=1)
        self.add_vector(f"{name}.bias", length, mean=0)


def write_lora(path: Path) -> None:
    """An adapter for every product of every third layer, so that layers with one and without alternate."""
    rank = 8
    writer = RandomFile(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, rank / 2)
    products = {
        "attn_q": (WIDTH, WIDTH),
        "attn_k": (KEYS, WIDTH),
        "attn_v": (KEYS, WIDTH),
        "attn_output": (WIDTH, WIDTH),
    }
    products |= {"ffn_gate": (FFN, WIDTH), "ffn_up": (FFN, WIDTH), "ffn_down": (WIDTH, FFN)}
    for layer in range(0, LAYERS, 3):
        for name, (outputs, inputs) in products.items():
            writer.add_matrix(f"blk.{layer}.{name}.weight.lora_a", rank, inputs)
            writer.add_matrix(f"blk.{layer}.{name}.weight.lora_b", outputs, rank, gain=2)
    chat_model.save(writer)


def write_projector(path: Path) -> None:
    """A vision tower with SigLIP's head size of 72. Its layout is Janus Pro's, which puts no text around an image."""
    layers, heads, width, ffn, patch = 2, 2, 144, 304, 12
    writer = RandomFile(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("janus_pro")
    writer.add_vision_projection_dim(WIDTH)
    writer.add_vision_image_size(IMAGE_SIZE)
    writer.add_vision_patch_size(patch)
    writer.add_vision_embedding_length(width)
    writer.add_vision_feed_forward_length(ffn)
    writer.add_vision_block_count(layers)
    writer.add_vision_head_count(heads)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    writer.add_linear("v.patch_embd", width, 3, patch, patch)
    writer.add_matrix("v.position_embd.weight", (IMAGE_SIZE // patch) ** 2, width, kind=np.float32)
    for layer in range(layers):
        for name in ("attn_q", "attn_k", "attn_v", "attn_out"):
            writer.add_linear(f"v.blk.{layer}.{name}", width, width)
        writer.add_linear(f"v.blk.{layer}.ffn_up", ffn, width)
        writer.add_linear(f"v.blk.{layer}.ffn_down", width, ffn)
        writer.add_norm(f"v.blk.{layer}.ln1", width)
        writer.add_norm(f"v.blk.{layer}.ln2", width)
    writer.add_norm("v.post_ln", width)
    writer.add_linear("mm.0", WIDTH, width)
    writer.add_linear("mm.1", WIDTH, WIDTH)
    chat_model.save(writer)


def image(seed: int) -> bytes:
    """Squares of random colours, as a PPM file."""
    squares = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    pixels = squares.repeat(IMAGE_SIZE // 5, axis=0).repeat(IMAGE_SIZE // 5, axis=1)
    return f"P6 {IMAGE_SIZE} {IMAGE_SIZE} 255\n".encode() + pixels.tobytes()
