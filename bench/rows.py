"""What is timed, the ratios to the peer that Sickle aims at, and the least work that each row needs."""

from dataclasses import dataclass

from bench.models import F16, Q8_0, Model

KV_TYPES = {"f16": F16, "q8_0": Q8_0}
GENERATED = 128


@dataclass(frozen=True)
class Row:
    model: Model
    floor: float
    target: float | None = None  # None for the rows that no kernel is tuned on
    prompt: int = 0  # tokens of a prefill row; 0 for a row that generates
    depth: int = 0  # tokens already in each sequence
    kv: str = "f16"
    sequences: int = 1

    @property
    def name(self) -> str:
        parts = {
            self.model.name: True,
            f"pp{self.prompt}" if self.prompt else f"tg{GENERATED}": True,
            f"x{self.sequences}": self.sequences > 1,
            f"d{self.depth}": self.depth > 0,
            f"kv={self.kv}": self.kv != "f16",
            "untuned": self.target is None,
        }
        return " ".join(part for part, shown in parts.items() if shown)

    def work_per_token(self) -> tuple[float, float]:
        """Bytes of weights and KV cache read, and matrix operations. Experts are taken to be chosen evenly."""
        shape = self.model.shape
        tokens = self.prompt or self.sequences
        read = operations = 0.0
        for tensor in self.model.tensors():
            if tensor.name == "token_embd.weight" or len(tensor.shape) == 1:
                continue
            used = shape.used_experts / shape.experts if len(tensor.shape) == 3 else 1
            read += tensor.size * (1 - (1 - used) ** tokens)
            operations += 2 * tensor.weights * used * (self.sequences if tensor.name == "output.weight" else tokens)
        mean_keys = self.depth + (self.prompt or GENERATED) // 2
        per_head = 2 * shape.layers * shape.head_size * mean_keys
        read += KV_TYPES[self.kv].size(per_head * shape.kv_heads) * self.sequences
        operations += 2 * per_head * shape.heads * tokens
        return read / tokens, operations / tokens


LLAMA3 = Model("llama3-8b", "q4_k_m")

# A model, then the floor and target of generation, then those of prefill.
TUNED = [
    (Model("llama2-7b", "q4_0"), (1.7, 2.0), (1.7, 2.25)),
    (LLAMA3, (1.7, 2.0), (1.7, 2.25)),
    (Model("llama3-8b", "q8_0"), (1.3, 1.5), (1.7, 2.0)),
    (Model("llama2-7b", "f16"), (1.1, 1.2), (1.2, 1.5)),
    (Model("qwen3-0.6b", "q8_0"), (2.0, 3.0), (1.5, 2.0)),
    (Model("qwen3-30b-a3b", "q4_k_m"), (2.0, 2.5), (1.5, 2.0)),
]
UNTUNED = [
    Model("qwen2.5-7b", "q4_k_m"),
    Model("llama3.2-3b", "q4_k_m"),
    Model("phi3-mini", "q4_0"),
    Model("smollm2-360m", "q4_0"),
]

ROWS = [
    *(Row(model, *generation) for model, generation, _ in TUNED),
    *(Row(model, *prefill, prompt=512) for model, _, prefill in TUNED),
    Row(LLAMA3, 1.5, 1.9, depth=16384),
    Row(LLAMA3, 1.7, 2.25, depth=16384, kv="q8_0"),
    *(Row(LLAMA3, 1.5, 2.0, prompt=512, depth=16384, kv=kv) for kv in KV_TYPES),
    Row(LLAMA3, 2.0, 2.5, sequences=8, depth=128),
    Row(LLAMA3, 1.5, 2.0, sequences=32, depth=128),
    *(Row(model, 1.5, prompt=prompt) for model in UNTUNED for prompt in (0, 512)),
    *(Row(LLAMA3, 1.5, prompt=prompt) for prompt in (23, 77, 333)),
]
