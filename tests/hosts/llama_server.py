"""llama-server with the real model, and the comparison of two servers' answers."""

import contextlib
import math
import statistics
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx
import openai

from bench.hosts import Backend
from bench.servers import Server
from tests.hosts.clients import connect
from tools import chat_model

# Rounding alone gives this model a mean divergence of about 0.003, and an answer is too short to reach its mean.
ROUNDING = 0.02
CANDIDATES = 40


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: list[int]
    predictions: list[dict[int, float]]  # for each token, the probabilities of the likeliest candidates
    timings: dict[str, float]

    def divergence(self, reference: "Answer") -> float:
        """The mean KL divergence, up to the first token on which the two differ."""
        divergences = []
        for step, (own, expected) in enumerate(zip(self.predictions, reference.predictions, strict=True)):
            pairs = [(expected[token], own[token]) for token in expected.keys() & own.keys()]
            others = [max(1 - sum(pair[side] for pair in pairs), 1e-6) for side in (0, 1)]
            divergences.append(sum(p * math.log(p / q) for p, q in [*pairs, others]))
            if self.tokens[step] != reference.tokens[step]:
                break
        return statistics.mean(divergences)


@dataclass(frozen=True)
class LlamaServer:
    server: Server
    http: httpx.Client

    @property
    def openai(self) -> openai.OpenAI:
        return openai.OpenAI(base_url=self.http.base_url.join("/v1"), api_key="none", http_client=self.http)

    def post(self, path: str, **fields: object) -> dict[str, Any]:
        return dict(self.http.post(path, json=fields).raise_for_status().json())

    def complete(self, prompt: object, **fields: object) -> Answer:
        greedy = {"n_predict": 8, "temperature": 0, "ignore_eos": True, "n_probs": CANDIDATES, "cache_prompt": False}
        reply = self.post("/completion", prompt=prompt, **greedy | fields)
        steps = reply.get("completion_probabilities", [])
        predictions = [{each["id"]: math.exp(each["logprob"]) for each in step["top_logprobs"]} for step in steps]
        return Answer(reply["content"], [step["id"] for step in steps], predictions, reply["timings"])


@contextlib.contextmanager
def llama_server(backend: Backend, *options: object, before_devices: tuple[str, ...] = ()) -> Iterator[LlamaServer]:
    with connect(
        backend,
        "llama-server",
        *(*before_devices, *backend.offload, "-m", chat_model.provide("q8_0")),
        *("-c", 2048, "-t", 1, "--fit", "off", "--no-warmup", "--cache-ram", 0, "--verbosity", 4, *options),
    ) as (server, http):
        yield LlamaServer(server, http)


class AnswerTest(unittest.TestCase):
    def assert_agrees(self, answer: Answer, reference: Answer) -> None:
        divergence = answer.divergence(reference)
        print(f"divergence {divergence:.5f}: {answer.text!r}")
        self.assertLess(divergence, ROUNDING, f"{answer.text!r} for {reference.text!r}")

    def assert_differs(self, answer: Answer, other: Answer) -> None:
        """Shows that `assert_agrees` would notice if a feature did nothing."""
        self.assertGreater(answer.divergence(other), 3 * ROUNDING)
