"""Models with real shapes, described well enough to write them and to count their work."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from bench.architectures import ARCHITECTURES, Llama, Shape, Tensor
from bench.weights import RECIPES

SHAPES = {
    "llama2-7b": Shape("llama", 32, 4096, 32, 32, 128, 11008, 32000),
    "llama3-8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256),
    "llama3.2-1b": Shape("llama", 16, 2048, 32, 8, 64, 8192, 128256),
    "llama3.2-3b": Shape("llama", 28, 3072, 24, 8, 128, 8192, 128256),
    "phi3-mini": Shape("llama", 32, 3072, 32, 32, 96, 8192, 32064),
    "qwen2.5-7b": Shape("qwen2", 28, 3584, 28, 4, 128, 18944, 152064),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 16, 8, 128, 3072, 151936),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, experts=128, used_experts=8),
    "smollm2-135m": Shape("llama", 30, 576, 9, 3, 64, 1536, 49152),
    "smollm2-360m": Shape("llama", 32, 960, 15, 5, 64, 2560, 49152),
    "gemma3-4b": Shape("gemma3", 34, 2560, 8, 4, 256, 10240, 262208),
    "gpt-oss-20b": Shape("gpt-oss", 24, 2880, 64, 8, 64, 2880, 201088, experts=32, used_experts=4),
    "deepseek2-lite": Shape("deepseek2", 27, 2048, 16, 1, 128, 1408, 102400, experts=64, used_experts=6),
    "qwen3.5-9b": Shape("qwen35", 32, 4096, 16, 4, 256, 12288, 248320),
    "bert-large": Shape("bert", 24, 1024, 16, 16, 64, 4096, 30522),
    "whisper-tiny": Shape("whisper", 4, 384, 6, 6, 64, 1536, 51865),
    "whisper-base": Shape("whisper", 6, 512, 8, 8, 64, 2048, 51865),
    "whisper-large": Shape("whisper", 32, 1280, 20, 20, 64, 5120, 51865),
}
DIMENSIONS = [field.name for field in fields(Shape) if field.type is int]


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

    @property
    def is_whisper(self) -> bool:
        return self.shape.architecture == "whisper"

    @property
    def architecture(self) -> Llama:
        return ARCHITECTURES[self.shape.architecture](self.shape, RECIPES[self.recipe])

    def tensors(self) -> Iterator[Tensor]:
        """Whisper's files have none: whisper.cpp then computes on memory that it leaves as it found it."""
        return iter(()) if self.is_whisper else self.architecture.tensors()
