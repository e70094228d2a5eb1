"""ggml's own test of its optimizers, and llama.cpp's fine-tuning."""

import contextlib
import re
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench import generate
from bench.hosts import Backend
from bench.models import Model
from tests.model.backends import CPU, SICKLE
from tests.model.environment import PLUGIN

SMALL = {"layers": 2, "width": 64, "heads": 4, "kv_heads": 2, "head_size": 16, "ffn": 128, "vocabulary": 384}
TEXT = "The reaper holds a bunch of stalks in one hand and draws the blade with the other. " * 10


class Training(unittest.TestCase):
    def test_optimizers(self) -> None:
        # test-opt needs the CPU as its last device. A plugin in the current folder loads before it, and one that
        # GGML_BACKEND_PATH names loads after it.
        with contextlib.chdir(PLUGIN.parent):
            run = CPU.execute("test-opt")
        passed = re.findall(rf"Backend {SICKLE.device} (\w+): \S*OK", run.stdout)
        self.assertEqual(passed, ["adamw", "sgd"])

    def test_fine_tuning_follows_the_loss_curve(self) -> None:
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        generate.write(Model("llama3-8b", "f32").resized(SMALL), folder / "model.gguf")
        (folder / "text").write_text(TEXT)

        def fine_tune(backend: Backend) -> str:
            return backend.run(
                "llama-finetune",
                *("-m", folder / "model.gguf", "-f", folder / "text", "-o", folder / "tuned.gguf", "--fit", "off"),
                *("-c", 256, "-b", 256, "-ub", 256, "-fa", "off", "-t", 1, "-lr", 0.003, "-epochs", 3, "--verbose"),
            ).stderr

        log, reference_log = fine_tune(replace(SICKLE, variables=(("GGML_SCHED_DEBUG", "1"),))), fine_tune(CPU)
        losses, reference = (np.array(re.findall(r"loss=([\d.]+)", each), float) for each in (log, reference_log))
        np.testing.assert_allclose(losses, reference, rtol=1e-3)
        self.assertLess(losses[-1], 0.75 * losses[0])
        # The host only looks the tokens up.
        self.assertEqual(set(re.findall(r"## SPLIT #(\d+): (\S+)", log)), {("0", "CPU"), ("1", SICKLE.device)})
