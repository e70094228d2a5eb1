"""Converts OpenAI's smallest speech model from its weights on Hugging Face to whisper.cpp's file format."""

import json
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy

from bench.generate import draft_of
from tools import chat_model

REPOSITORY = "openai/whisper-tiny"
SOURCES = ["config.json", "model.safetensors", "preprocessor_config.json", "vocab.json"]
MAGIC = 0x67676D6C
F32, F16 = 0, 1
SIZES = [
    "vocab_size",
    *("max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"),
    *("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers"),
    "num_mel_bins",
]
# Applied in order, these turn Transformers' names into whisper.cpp's.
RENAMES = {
    r"^model\.": "",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    r"^encoder\.layer_norm": "encoder.ln_post",
    r"^decoder\.layer_norm": "decoder.ln",
    "layers": "blocks",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def vocabulary(source: Path) -> Iterator[bytes]:
    """The source spells a visible byte as itself, and the others as the characters from 256 on."""
    hidden = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
    spelling = dict(enumerate(hidden, start=256))
    numbers = json.loads((source / "vocab.json").read_bytes())
    yield integers(len(numbers))
    for token in sorted(numbers, key=numbers.get):
        text = token.translate(spelling).encode("latin-1")
        yield integers(len(text)) + text


def tensors(source: Path) -> Iterator[bytes]:
    for name, weights in sorted(safetensors.numpy.load_file(source / "model.safetensors").items()):
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        kind = F16 if weights.ndim > 1 and name.endswith(".weight") else F32
        shape = (*weights.shape, 1) if re.search(r"conv\d\.bias", name) else weights.shape
        yield integers(len(shape), len(name), kind, *reversed(shape)) + name.encode()
        yield weights.astype("<f2" if kind == F16 else "<f4").tobytes()


def contents(source: Path) -> Iterator[bytes]:
    config = json.loads((source / "config.json").read_bytes())
    yield integers(MAGIC, *(config[size] for size in SIZES), F16)
    filters = np.array(json.loads((source / "preprocessor_config.json").read_bytes())["mel_filters"], "<f4")
    yield integers(*filters.shape) + filters.tobytes()
    yield from vocabulary(source)
    yield from tensors(source)


def provide() -> Path:
    """The model as F16, in the user's cache folder."""
    model = chat_model.models_folder() / "whisper-tiny-f16.bin"
    if not model.exists():
        source = Path(huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=SOURCES))
        with draft_of(model) as draft, draft.open("wb") as file:
            file.writelines(contents(source))
    return model
