"""However llama.cpp divides a model between virtual devices and the host, it predicts what one device predicts."""

import os
import re
import tempfile
import unittest
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from bench import generate
from bench.accuracy import MEAN
from bench.models import Model
from tests.model.backends import SICKLE
from tools import chat_model

TEXT = Path(__file__).parent.parent / "model" / "passage.txt"
# The real model's divergence from rounding alone is about 0.003, and that of the others far less.
ROUNDING = 0.01
CONTEXT = 256  # llama-perplexity scores half of it, and gives no figure for under 100 tokens
SMALL = {"layers": 3, "vocabulary": 32000}


@dataclass(frozen=True)
class Split:
    devices: str
    options: str
    batches: tuple[int, ...] = (32, 1)  # several of 32 make a pipeline
    peer_copies: str = "on"


SPLITS = [
    Split("SYCL0,SYCL1,SYCL2", "-sm none -mg 2", batches=(32,)),
    Split("SYCL2,SYCL0,SYCL1", "-sm layer -ts 2,1,1"),
    Split("SYCL1,SYCL2", "-sm row -ts 1,2 -mg 1"),
    Split("SYCL0,SYCL1", "-sm tensor"),
    Split("SYCL0,SYCL1,SYCL2", "-sm tensor -ts 2,1,1", batches=(32,)),
    Split("SYCL1", "-ngl 2", batches=(32,)),
]
STAGED = [Split("SYCL0,SYCL1,SYCL2", f"-sm {mode}", batches=(32,), peer_copies="off") for mode in ("layer", "row")]


def score(model: Path, split: Split, batch: int, *options: object, expect: str = "") -> str:
    with mock.patch.dict(os.environ, SICKLE_VIRTUAL_DEVICES="3", SICKLE_PEER_COPIES=split.peer_copies):
        run = replace(SICKLE, device=split.devices).run(
            "llama-perplexity",
            *("-m", model, "-c", CONTEXT, "--chunks", 1, "-b", CONTEXT, "-ub", batch, "-t", 1),
            *("-fa", "on", "--fit", "off", "--no-warmup", *split.options.split(), *options),
            expect=expect,
        )
    return run.stdout


class Splits(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def generated(self, family: str) -> Path:
        model = Model(family, "q4_k_m").resized(SMALL)
        return generate.provide([model], self.folder)[model]

    def check(self, model: Path, splits: list[Split]) -> None:
        reference = ("--kl-divergence-base", self.folder / "one.logits")
        score(model, Split("SYCL0", ""), 32, "-f", TEXT, *reference)
        for split in splits:
            for batch in split.batches:
                with self.subTest(split=split, batch=batch):
                    report = score(model, split, batch, "--kl-divergence", *reference, expect=MEAN)
                    divergence = float(re.findall(MEAN, report)[0])
                    print(f"{divergence:.6f} for {split.options}, -ub {batch}, peer copies {split.peer_copies}")
                    self.assertLess(divergence, ROUNDING)

    def test_real_model(self) -> None:
        self.check(chat_model.provide("q8_0"), SPLITS)

    def test_wide_model(self) -> None:
        self.check(self.generated("llama3-8b"), SPLITS + STAGED)

    def test_experts(self) -> None:
        self.check(self.generated("qwen3-30b-a3b"), [*SPLITS, Split("SYCL1", "--n-cpu-moe 2")])
