"""Prompts and generation, under llama-bench and llama-batched-bench."""

import json
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from bench.weights import TYPES
from bench.workloads.row import ModelRow, Row, Turn

GENERATED = 128
USUAL_BATCH = 512


def json_lines(output: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def embedding_option(row: ModelRow) -> list[str]:
    return ["--embeddings", "1"] if row.model.shape.architecture == "bert" else []


@dataclass(frozen=True)
class Tokens(ModelRow):
    prompt: int = 0  # tokens of a prefill row; 0 for a row that generates
    depth: int = 0  # tokens already in each sequence
    kv: str = "f16"
    sequences: int = 1
    flash_attention: str = "on"
    batch: int = USUAL_BATCH
    untuned: bool = False

    @property
    def name(self) -> str:
        parts = {
            self.model.name: True,
            f"pp{self.prompt}" if self.prompt else f"tg{GENERATED}": True,
            f"x{self.sequences}": self.sequences > 1,
            f"d{self.depth}": self.depth > 0,
            f"kv={self.kv}": self.kv != "f16",
            "fa=off": self.flash_attention == "off",
            f"ub={self.batch}": self.batch != USUAL_BATCH,
            "untuned": self.untuned,
        }
        return " ".join(part for part, shown in parts.items() if shown)

    @property
    def group(self) -> Hashable:
        return replace(self, prompt=0, sequences=min(self.sequences, 2), floor=0, target=None, untuned=False)

    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping[Row, float]:
        options = ["-m", turn.files[self.model], "-fa", self.flash_attention, "-ub", self.batch]
        options += ["-ctk", self.kv, "-ctv", self.kv]
        if self.sequences > 1:
            by_sequences = {row.sequences: row for row in rows}
            output = turn.backend.run(
                "llama-batched-bench",
                *(*options, "--fit", "off", "--output-format", "jsonl"),
                *("-npp", self.depth, "-ntg", GENERATED, "-npl", ",".join(map(str, by_sequences))),
                *("-c", max(by_sequences) * (self.depth + GENERATED)),
                expect=f'"pl": {rows[-1].sequences},',
            ).stdout
            return {by_sequences[line["pl"]]: line["speed_tg"] for line in json_lines(output)}
        by_prompt = {row.prompt: row for row in rows}
        output = turn.backend.run(
            "llama-bench",
            *(*options, *embedding_option(self), "-r", turn.repetitions, "-o", "jsonl"),
            *("-p", ",".join(map(str, by_prompt)), "-n", GENERATED if 0 in by_prompt else 0, "-d", self.depth),
        ).stdout
        return {by_prompt[line["n_prompt"]]: line["avg_ts"] for line in json_lines(output)}

    def work_per_token(self) -> tuple[float, float]:
        """Weights and the KV cache. Experts are taken to be chosen evenly, and every layer to attend to all keys."""
        shape = self.model.shape
        tokens = self.prompt or self.sequences
        read = operations = 0.0
        for tensor in self.model.tensors():
            if tensor.name.endswith("_embd.weight") or len(tensor.shape) == 1:
                continue
            used = shape.used_experts / shape.experts if "_exps" in tensor.name else 1
            read += tensor.size * (1 - (1 - used) ** tokens)
            operations += 2 * tensor.weights * used * (self.sequences if tensor.name == "output.weight" else tokens)
        mean_keys = self.depth + (self.prompt or GENERATED) // 2
        per_head = 2 * shape.layers * shape.head_size * mean_keys
        read += TYPES[self.kv].size(per_head * shape.kv_heads) * self.sequences
        operations += 2 * per_head * shape.heads * tokens
        return read / tokens, operations / tokens


@dataclass(frozen=True)
class Splits(ModelRow):
    """The pieces into which ggml cuts a graph. Two means that only the embedding is looked up on the host."""

    @property
    def name(self) -> str:
        return f"{self.model.name} graph splits"

    @property
    def unit(self) -> str:
        return "splits"

    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping[Row, float]:
        log = turn.backend.run(
            "llama-bench",
            *("-m", turn.files[self.model], "-fa", "on", *embedding_option(self)),
            *("-p", 8, "-n", 0, "-r", 1, "--no-warmup", "--verbose"),
        ).stderr
        counts = re.findall(r"splits = (\d+)", log)
        return {self: max(map(int, counts))} if counts else {}
