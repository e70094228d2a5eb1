"""Models with real shapes, described well enough to write them and to count their work."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple


class WeightType(NamedTuple):
    number: int  # in ggml's enumeration
    block_weights: int
    block_bytes: int

    def size(self, weights: int) -> int:
        return weights // self.block_weights * self.block_bytes


F32 = WeightType(0, 1, 4)
F16 = WeightType(1, 1, 2)
Q4_0 = WeightType(2, 32, 18)
Q8_0 = WeightType(8, 32, 34)
Q4_K = WeightType(12, 256, 144)
Q6_K = WeightType(14, 256, 210)


class Recipe(NamedTuple):
    most: WeightType
    sensitive: WeightType  # V and down, in every other layer
    output: WeightType


RECIPES = {
    "f16": Recipe(F16, F16, F16),
    "q8_0": Recipe(Q8_0, Q8_0, Q8_0),
    "q6_k": Recipe(Q6_K, Q6_K, Q6_K),
    "q4_0": Recipe(Q4_0, Q4_0, Q6_K),
    "q4_k_m": Recipe(Q4_K, Q6_K, Q6_K),
}


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocabulary: int
    experts: int = 0
    used_experts: int = 0


SHAPES = {
    "llama2-7b": Shape("llama", 32, 4096, 32, 32, 128, 11008, 32000),
    "llama3-8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256),
    "llama3.2-3b": Shape("llama", 28, 3072, 24, 8, 128, 8192, 128256),
    "phi3-mini": Shape("llama", 32, 3072, 32, 32, 96, 8192, 32064),
    "qwen2.5-7b": Shape("qwen2", 28, 3584, 28, 4, 128, 18944, 152064),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 16, 8, 128, 3072, 151936),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, experts=128, used_experts=8),
    "smollm2-360m": Shape("llama", 32, 960, 15, 5, 64, 2560, 49152),
}
DIMENSIONS = [field.name for field in fields(Shape) if field.type is int]


class Tensor(NamedTuple):
    name: str
    type: WeightType
    shape: tuple[int, ...]  # in ggml's order: the row's length first

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.type.size(self.weights)


def matrix(name: str, wanted: WeightType, *shape: int) -> Tensor:
    """Rows that are not whole blocks of the wanted type take a type with smaller blocks."""
    fitting = next(kind for kind in (wanted, Q8_0, F16) if shape[0] % kind.block_weights == 0)
    return Tensor(f"{name}.weight", fitting, shape)


def norm(name: str, length: int) -> Tensor:
    return Tensor(f"{name}_norm.weight", F32, (length,))


@dataclass(frozen=True)
class Model:
    family: str
    recipe: str
    overrides: tuple[tuple[str, int], ...] = ()

    def resized(self, dimensions: Mapping[str, int]) -> "Model":
        return replace(self, overrides=tuple(sorted({**dict(self.overrides), **dimensions}.items())))

    @property
    def name(self) -> str:
        return " ".join([self.family, self.recipe, *(f"{key}={value}" for key, value in self.overrides)])

    @property
    def shape(self) -> Shape:
        overrides: dict[str, Any] = dict(self.overrides)
        return replace(SHAPES[self.family], **overrides)

    def tensors(self) -> Iterator[Tensor]:
        shape, recipe = self.shape, RECIPES[self.recipe]
        yield matrix("token_embd", recipe.most, shape.width, shape.vocabulary)
        for layer in range(shape.layers):
            for tensor in layer_tensors(shape, recipe.most, recipe.sensitive if layer % 2 else recipe.most):
                yield tensor._replace(name=f"blk.{layer}.{tensor.name}")
        yield norm("output", shape.width)
        yield matrix("output", recipe.output, shape.width, shape.vocabulary)


def layer_tensors(shape: Shape, most: WeightType, sensitive: WeightType) -> Iterator[Tensor]:
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    yield norm("attn", shape.width)
    for name, kind, rows in ("attn_q", most, queries), ("attn_k", most, keys), ("attn_v", sensitive, keys):
        yield matrix(name, kind, shape.width, rows)
        if shape.architecture == "qwen2":
            yield Tensor(f"{name}.bias", F32, (rows,))
    if shape.architecture.startswith("qwen3"):
        yield norm("attn_q", shape.head_size)
        yield norm("attn_k", shape.head_size)
    yield matrix("attn_output", most, queries, shape.width)

    yield norm("ffn", shape.width)
    if shape.experts:
        yield matrix("ffn_gate_inp", F32, shape.width, shape.experts)
    suffix, experts = ("_exps", [shape.experts]) if shape.experts else ("", [])
    yield matrix(f"ffn_gate{suffix}", most, shape.width, shape.ffn, *experts)
    yield matrix(f"ffn_up{suffix}", most, shape.width, shape.ffn, *experts)
    yield matrix(f"ffn_down{suffix}", sensitive, shape.ffn, shape.width, *experts)
