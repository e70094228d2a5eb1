"""However a host divides the real model between two virtual devices, it says what one device says."""

import os
import unittest
from dataclasses import replace
from unittest import mock

from tests.model.backends import SICKLE
from tools import chat_model


def complete(devices: str, *options: str) -> str:
    with mock.patch.dict(os.environ, SICKLE_VIRTUAL_DEVICES="2"):
        run = replace(SICKLE, device=devices).run(
            "llama-completion",
            *("-m", chat_model.provide("q8_0"), "-fa", "on", "-c", 256, "--fit", "off", "--no-warmup", "-no-cnv"),
            *("-p", "One, two, three,", "--no-display-prompt", "--temp", 0, "-n", 6, *options),
            expect=r"\w",
        )
    return run.stdout


class Split(unittest.TestCase):
    def test_every_mode_gives_the_same_text(self) -> None:
        alone = complete("SYCL1")
        self.assertIn("four, five", alone)
        for mode in ("none", "layer", "row", "tensor"):
            with self.subTest(mode):
                self.assertEqual(complete("SYCL1,SYCL0", "-sm", mode, "-ts", "1,2", "-mg", "1"), alone)
