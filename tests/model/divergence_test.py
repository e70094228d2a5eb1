"""Sickle's predictions are those of ggml's CPU backend, to within rounding.

That backend rounds differently in a prefill and token by token. The divergence between its own two results is the
measure of rounding here, in place of the peer's that the benchmark takes.
"""

import tempfile
import unittest
from pathlib import Path

from bench import accuracy, generate
from bench.models import Model
from tests.model.backends import CPU, SICKLE
from tools import chat_model

PERPLEXITY = accuracy.Perplexity(text=Path(__file__).with_name("passage.txt"), context=256)
SMALL = {"layers": 2, "width": 768, "heads": 6, "kv_heads": 2, "ffn": 512, "vocabulary": 1024}


class Divergence(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check(self, model: Path, *modes: str) -> None:
        reference = PERPLEXITY.reference(CPU, model, self.folder)
        rounding = PERPLEXITY.divergence(CPU, model, reference, "decode")
        for mode in modes:
            result = accuracy.Divergence(mode, PERPLEXITY.divergence(SICKLE, model, reference, mode), rounding)
            print(result)
            self.assertTrue(result.passed, result)

    def check_generated(self, model: Model) -> None:
        generate.write(model.resized(SMALL), self.folder / "model.gguf")
        self.check(self.folder / "model.gguf", *accuracy.MODES)

    def test_real_model_as_q8_0(self) -> None:
        self.check(chat_model.provide("q8_0"), *accuracy.MODES)

    def test_real_model_as_q4_k_m(self) -> None:
        self.check(chat_model.provide("q4_k_m"), *accuracy.MODES)

    def test_biases(self) -> None:
        self.check_generated(Model("qwen2.5-7b", "q4_0"))

    def test_experts_and_head_norms(self) -> None:
        self.check_generated(Model("qwen3-30b-a3b", "q4_k_m").resized({"experts": 8, "used_experts": 2}))
