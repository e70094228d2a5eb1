"""Writes a model as a GGUF file with seeded random weights, at the speed of the disk. Its text is nonsense."""

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import numpy.typing as npt

from bench.models import Q4_0, Q4_K, Q6_K, Q8_0, Model, Shape, Tensor, WeightType

ALIGNMENT = 32
POOL_WEIGHTS = 1 << 26
DEVIATION = 0.02

# Where a block keeps its fp16 scales, and the values that give its random bytes zero mean and unit deviation.
SCALES = {Q4_0: {0: 1 / 4.6}, Q8_0: {0: 1 / 74}, Q4_K: {0: 1 / 258, 2: 7.5 / 258}, Q6_K: {208: 1 / 1369}}

type Value = int | float | str | list[int] | list[str]
GGUF_INT32, GGUF_UINT32, GGUF_FLOAT32, GGUF_STRING, GGUF_ARRAY = 5, 4, 6, 8, 9


def random_blocks(kind: WeightType, weights: int, random: np.random.Generator) -> npt.NDArray[np.uint8]:
    count = weights // kind.block_weights
    if kind not in SCALES:
        values = DEVIATION * random.standard_normal((count, 1), np.float32)
        return values.astype(f"<f{kind.block_bytes}").view(np.uint8)
    blocks = random.integers(0, 256, (count, kind.block_bytes), np.uint8)
    signs = random.choice([-1.0, 1.0], (count, 1))
    for offset, scale in SCALES[kind].items():
        blocks[:, offset : offset + 2] = (signs * DEVIATION * scale).astype("<f2").view(np.uint8)
    return blocks


def tensor_data(tensors: list[Tensor]) -> Iterator[bytes | memoryview]:
    """Tensors take runs from one pool of blocks per type, since drawing every weight would take minutes."""
    random = np.random.default_rng(0)
    largest = {tensor.type: tensor.weights for tensor in sorted(tensors, key=lambda tensor: tensor.weights)}
    pools = {kind: random_blocks(kind, min(POOL_WEIGHTS, 2 * weights), random) for kind, weights in largest.items()}
    for tensor in tensors:
        if tensor.name.endswith("_norm.weight"):
            yield random.uniform(0.75, 1.25, tensor.weights).astype("<f4").data
        else:
            pool, left = pools[tensor.type], tensor.weights // tensor.type.block_weights
            while left:
                run = pool[random.integers(len(pool) // 2) :][:left]
                yield run.data
                left -= len(run)
        yield bytes(-tensor.size % ALIGNMENT)


def tokenizer(vocabulary: int) -> dict[str, Value]:
    """A SentencePiece vocabulary that spells text one character at a time."""
    normal, unknown, control, byte = 1, 2, 3, 6
    tokens = {"<unk>": unknown, "<s>": control, "</s>": control}
    tokens |= {f"<0x{value:02X}>": byte for value in range(256)}
    tokens |= dict.fromkeys(["\u2581", *map(chr, range(33, 127))], normal)
    if vocabulary < len(tokens):
        raise ValueError(f"a vocabulary needs at least {len(tokens)} tokens, not {vocabulary}")
    tokens |= {f"\u2581w{number}": normal for number in range(vocabulary - len(tokens))}
    return {"model": "llama", "tokens": list(tokens), "token_type": list(tokens.values())}


def metadata(shape: Shape) -> dict[str, Value]:
    sizes: dict[str, Value] = {
        "context_length": 131072,
        "vocab_size": shape.vocabulary,
        "block_count": shape.layers,
        "embedding_length": shape.width,
        "feed_forward_length": shape.ffn,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": shape.head_size,
    }
    if shape.experts:
        sizes["expert_count"] = shape.experts
        sizes["expert_used_count"] = shape.used_experts
        sizes["expert_feed_forward_length"] = shape.ffn
    return {
        "general.architecture": shape.architecture,
        **{f"{shape.architecture}.{key}": value for key, value in sizes.items()},
        **{f"tokenizer.ggml.{key}": value for key, value in tokenizer(shape.vocabulary).items()},
    }


def encode_string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def encode_value(value: Value) -> bytes:
    match value:
        case int():
            return struct.pack("<II", GGUF_UINT32, value)
        case float():
            return struct.pack("<If", GGUF_FLOAT32, value)
        case str():
            return struct.pack("<I", GGUF_STRING) + encode_string(value)
        case [int(), *_]:
            return struct.pack(f"<IIQ{len(value)}i", GGUF_ARRAY, GGUF_INT32, len(value), *value)
    strings = b"".join(encode_string(str(item)) for item in value)
    return struct.pack("<IIQ", GGUF_ARRAY, GGUF_STRING, len(value)) + strings


def header(keys: dict[str, Value], tensors: list[Tensor]) -> bytes:
    encoded = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    encoded += b"".join(encode_string(key) + encode_value(value) for key, value in keys.items())
    offset = 0
    for tensor in tensors:
        rank = len(tensor.shape)
        encoded += encode_string(tensor.name)
        encoded += struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type.number, offset)
        offset += tensor.size + -tensor.size % ALIGNMENT
    return encoded + bytes(-len(encoded) % ALIGNMENT)


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A file to write in place of `path`, so that later runs never reuse half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write(model: Model, path: Path) -> None:
    tensors = list(model.tensors())
    with draft_of(path) as draft, draft.open("wb") as file:
        file.write(header(metadata(model.shape), tensors))
        file.writelines(tensor_data(tensors))


def provide(models: Iterable[Model], folder: Path) -> dict[Model, Path]:
    """Each model's file in the folder. Missing ones are written, in parallel."""
    paths = {model: folder / f"{model.name.replace(' ', '-')}.gguf" for model in models}
    missing = {model: path for model, path in paths.items() if not path.exists()}
    if missing:
        size = sum(tensor.size for model in missing for tensor in model.tensors())
        print(f"Writing {len(missing)} model(s), {size / 1e9:.1f} GB, in {folder}", flush=True)
        with ProcessPoolExecutor(min(len(missing), len(os.sched_getaffinity(0)))) as pool:
            list(pool.map(write, missing, missing.values()))
    return paths
