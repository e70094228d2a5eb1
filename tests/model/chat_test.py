"""The real model answers a question, with all but its token embedding on Sickle."""

import re
import unittest

from tests.model.backends import SICKLE
from tools import chat_model


class Chat(unittest.TestCase):
    def check(self, kind: str, flash_attention: str) -> None:
        run = SICKLE.run(
            "llama-completion",
            *("-m", chat_model.provide(kind), "-fa", flash_attention, "-c", 256, "--fit", "off", "--no-warmup"),
            *("--jinja", "--single-turn", "-p", "What is the capital of France?", "--no-display-prompt"),
            *("--temp", 0, "-n", 8, "--verbosity", 4),
        )
        self.assertIn("The capital of France is Paris", run.stdout)
        # One split looks the tokens up on the host, and one does the rest. The count is given once if prefill and
        # decode agree on it.
        self.assertEqual(re.findall(r"graph splits = (.*)", run.stderr), ["2"])
        self.assertIn("offloaded 31/31 layers", run.stderr)

    def test_q8_0_with_flash_attention(self) -> None:
        self.check("q8_0", "on")

    def test_q4_k_m_without_flash_attention(self) -> None:
        self.check("q4_k_m", "off")
