"""The example of docs/hosts.md trains wholly on Sickle, along the loss curve of ggml's CPU backend."""

import os
import re
import unittest
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.hosts import Backend
from tests.model.backends import CPU, SICKLE

PROGRAM = Path(os.environ["SICKLE_TEST_CLASSIFIER"])


class Training:
    def __init__(self, backend: Backend, device: str) -> None:
        run = replace(backend, programs=PROGRAM.parent, variables=(("GGML_SCHED_DEBUG", "1"),)).execute(
            PROGRAM.name, device
        )
        self.losses, self.accuracies = np.array(re.findall(r"loss (\S+) +accuracy (\S+)", run.stdout), float).T
        self.devices = set(re.findall(r"## SPLIT #\d+: (\S+)", run.stderr))


class Classifier(unittest.TestCase):
    def test_follows_the_loss_curve(self) -> None:
        training, reference = Training(SICKLE, SICKLE.device), Training(CPU, "CPU")
        self.assertEqual(training.devices, {SICKLE.device})
        np.testing.assert_allclose(training.losses, reference.losses, rtol=1e-3)
        self.assertLess(training.losses[-1], training.losses[0] / 10)
        self.assertGreater(training.accuracies[-1], 0.98)
