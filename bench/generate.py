"""Writes a model's file with seeded random weights, at the speed of the disk. Its text is nonsense."""

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from bench.architectures import Tensor, Value
from bench.models import Model
from bench.weights import random_blocks

ALIGNMENT = 32
POOL_WEIGHTS = 1 << 26
GGUF_UINT32, GGUF_INT32, GGUF_FLOAT32, GGUF_BOOL, GGUF_STRING, GGUF_ARRAY = range(4, 10)
WHISPER_FILE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q8_0": 7}


def tensor_data(tensors: list[Tensor]) -> Iterator[bytes | memoryview]:
    """Tensors take runs from one pool of blocks per type, since drawing every weight would take minutes."""
    random = np.random.default_rng(0)
    largest = {tensor.type: tensor.weights for tensor in sorted(tensors, key=lambda tensor: tensor.weights)}
    pools = {kind: random_blocks(kind, min(POOL_WEIGHTS, 2 * weights), random) for kind, weights in largest.items()}
    for tensor in tensors:
        if tensor.around:
            yield (tensor.around * random.uniform(0.75, 1.25, tensor.weights)).astype("<f4").data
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
    return {"model": "llama", "tokens": list(tokens), "token_type": list(tokens.values()), "token_type_count": 2}


def metadata(model: Model) -> dict[str, Value]:
    shape = model.shape
    return {
        "general.architecture": shape.architecture,
        **{f"{shape.architecture}.{key}": value for key, value in model.architecture.settings().items()},
        **{f"tokenizer.ggml.{key}": value for key, value in tokenizer(shape.vocabulary).items()},
    }


def encode_string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def encode_value(value: Value) -> bytes:
    match value:
        case bool():
            return struct.pack("<I?", GGUF_BOOL, value)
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


def whisper_header(model: Model) -> bytes:
    """whisper.cpp's own format: the encoder's sizes, the decoder's, silent mel filters and no words."""
    if model.recipe not in WHISPER_FILE_TYPES:
        raise ValueError(f"a Whisper file takes {', '.join(WHISPER_FILE_TYPES)}, not {model.recipe}")
    shape, frames, tokens, mels, frequencies = model.shape, 1500, 448, 80, 201
    stack = shape.width, shape.heads, shape.layers
    sizes = shape.vocabulary, frames, *stack, tokens, *stack, mels, WHISPER_FILE_TYPES[model.recipe]
    return b"lmgg" + struct.pack(f"<13i{4 * mels * frequencies}xi", *sizes, mels, frequencies, 0)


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
        file.write(whisper_header(model) if model.is_whisper else header(metadata(model), tensors))
        file.writelines(tensor_data(tensors))


def provide(models: Iterable[Model], folder: Path) -> dict[Model, Path]:
    """Each model's file in the folder. Missing ones are written, in parallel."""
    paths = {
        model: folder / (model.name.replace(" ", "-") + (".bin" if model.is_whisper else ".gguf")) for model in models
    }
    missing = {model: path for model, path in paths.items() if not path.exists()}
    if missing:
        size = sum(tensor.size for model in missing for tensor in model.tensors())
        print(f"Writing {len(missing)} model(s), {size / 1e9:.1f} GB, in {folder}", flush=True)
        with ProcessPoolExecutor(min(len(missing), len(os.sched_getaffinity(0)))) as pool:
            list(pool.map(write, missing, missing.values()))
    return paths
