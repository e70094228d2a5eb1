"""What a user waits for: llama-server's answers, and a program's first token."""

import json
import random
import time
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import mean
from typing import Self

from bench.hosts import HostError
from bench.report import RATE
from bench.servers import DIRECT, serve_http
from bench.workloads.row import ModelRow, Row, Turn
from bench.workloads.tokens import GENERATED

PROMPT = 512


@dataclass(frozen=True)
class Serving(ModelRow):
    """Clients that all send a prompt at the same moment."""

    clients: int
    first_token: bool  # their mean wait for it; otherwise all that they are given, over the time until the last ends

    @property
    def name(self) -> str:
        return f"{self.model.name} server x{self.clients} {'first token' if self.first_token else 'throughput'}"

    @property
    def group(self) -> Hashable:
        return self.model, self.clients

    @property
    def unit(self) -> str:
        return "ms" if self.first_token else RATE

    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping[Row, float]:
        words = random.Random(0).choices(range(self.model.shape.vocabulary), k=PROMPT)
        options = [*turn.backend.offload, "-m", turn.files[self.model], "-fa", "on", "--fit", "off", "--cache-ram", 0]
        options += ["-np", self.clients, "-c", self.clients * 2 * PROMPT]
        with serve_http(turn.backend, "llama-server", *options) as server:

            def seconds_for(tokens: int) -> float:
                ask = {"prompt": words, "n_predict": tokens, "ignore_eos": True, "cache_prompt": False}
                ask["logit_bias"] = [[byte, False] for byte in range(3, 259)]  # single bytes are not valid text
                start = time.perf_counter()
                with DIRECT.open(f"{server.url}/completion", json.dumps(ask).encode(), turn.backend.timeout) as answer:
                    if (given := json.load(answer)["tokens_predicted"]) != tokens:
                        raise HostError(f"llama-server gave {given} tokens of {tokens}")
                return time.perf_counter() - start

            def figure(first_token: bool) -> float:
                with ThreadPoolExecutor(self.clients) as pool:
                    waits = list(pool.map(seconds_for, [1 if first_token else GENERATED] * self.clients))
                return 1000 * mean(waits) if first_token else self.clients * GENERATED / max(waits)

            figure(first_token=True)  # warms up
            return {row: mean(figure(row.first_token) for _ in range(turn.repetitions)) for row in rows}


@dataclass(frozen=True)
class Start(ModelRow):
    """The life of a process that gives one token, with no compiled kernels kept from an earlier one."""

    @property
    def name(self) -> str:
        return f"{self.model.name} start to first token"

    @property
    def unit(self) -> str:
        return "s"

    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping[Row, float]:
        cold = replace(turn.backend, variables=(("CUDA_CACHE_DISABLE", "1"), ("SYCL_CACHE_PERSISTENT", "0")))
        start = time.perf_counter()
        cold.run(
            *("llama-completion", "-m", turn.files[self.model], "-p", "Why is the sky blue?", "-n", 1),
            *("-c", 4096, "-fa", "on", "--fit", "off", "--no-warmup", "-no-cnv"),
        )
        return {self: time.perf_counter() - start}
