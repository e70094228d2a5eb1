"""The benchmark, on tiny models and ggml's CPU backend."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np

from bench import generate, speed
from bench.accuracy import Divergence
from bench.hosts import Backend, HostError
from bench.models import SHAPES, Model
from bench.report import Ceilings, Timing
from bench.rows import LLAMA3, SETS
from bench.weights import DEVIATION, TYPES, random_blocks
from bench.workloads.row import Turn
from bench.workloads.tokens import Splits, Tokens

TINY = {"layers": 2, "width": 256, "heads": 4, "kv_heads": 2, "head_size": 64, "ffn": 256, "vocabulary": 512}
CPU = Backend(Path(os.environ["SICKLE_TEST_HOSTS"]), timeout=120)


class Bench(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" with spaces")))

    def test_generated_weights_have_zero_mean_and_the_chosen_deviation(self) -> None:
        for known in (kind for kind in gguf.GGMLQuantizationType if kind.name.lower() in TYPES):
            with self.subTest(known.name):
                kind = TYPES[known.name.lower()]
                self.assertEqual(kind[:3], (known, *gguf.GGML_QUANT_SIZES[known]))
                weights = gguf.dequantize(random_blocks(kind, 1 << 19, np.random.default_rng(0)), known) / DEVIATION
                self.assertAlmostEqual(float(np.mean(weights)), 0, delta=0.05)
                self.assertAlmostEqual(float(np.std(weights)), 1, delta=0.1)

    def test_llama_cpp_runs_every_architecture(self) -> None:
        families = {shape.architecture: family for family, shape in SHAPES.items() if shape.architecture != "whisper"}
        shape = TINY | {"layers": 6}  # enough for each kind of layer
        rows = [Splits(Model(family, "q4_k_m").resized(shape), floor=1) for family in families.values()]
        turn = Turn(CPU, generate.provide([row.model for row in rows], self.folder), repetitions=1)
        for row in rows:
            with self.subTest(row.name):
                self.assertGreaterEqual(row.measure(turn, [row])[row], 1)

    def test_ceilings_come_from_the_command_beside_the_plugin(self) -> None:
        sickle = replace(CPU, plugin=self.folder / "libggml-sycl.so", device="SYCL1")
        self.assertEqual(speed.ceilings_of(sickle), Ceilings(None, None))
        answer = json.dumps({"devices": [{"bandwidth_gb_s": 3000, "matrix_tflop_s": 600}]})
        command = self.folder / "sickle"
        command.write_text(f"#!/bin/sh\n[ \"$*\" = 'check --json --device SYCL1' ] && echo '{answer}'\n")
        command.chmod(0o755)
        self.assertEqual(speed.ceilings_of(sickle), Ceilings(3000, 600))

    def test_a_name_means_one_figure(self) -> None:
        for rows in SETS.values():
            self.assertEqual(len({row.name for row in rows}), len(rows))

    def test_speed_times_rows_and_writes_its_reports(self) -> None:
        rows = r"(qwen3-30b|qwen2.5).*tg|pp77|x8"
        shape = ",".join(f"{key}={value}" for key, value in TINY.items())
        command = [sys.executable, "-m", "bench", "speed", "--hosts", str(CPU.programs), "--sickle", "cpu"]
        command += ["--rows", rows, "--shape", shape, "--rounds", "1", "--repetitions", "1"]
        subprocess.run([*command, "--models", self.folder, "--out", self.folder], check=True, capture_output=True)
        timings = json.loads((self.folder / "speed.json").read_bytes())["timings"]
        self.assertEqual(len(timings), 4)
        for timing in timings:
            self.assertGreater(min(timing["sickle"][0], timing["peer"][0]), 0)
            for report in "speed.md", "speed.svg":
                self.assertIn(timing["name"], (self.folder / report).read_text())

    def test_a_failing_backend_leaves_the_other_its_figures(self) -> None:
        row = Tokens(LLAMA3.resized(TINY), floor=1.5, prompt=8)
        files = generate.provide([row.model], self.folder)
        backends = {"sickle": replace(CPU, device="ABSENT0"), "peer": CPU}
        with contextlib.redirect_stdout(io.StringIO()) as output:
            [timing] = speed.measure(backends, [row], files, rounds=2, repetitions=1)
        self.assertEqual((len(timing.sickle), len(timing.peer), timing.ratio), (0, 2, None))
        self.assertEqual(output.getvalue().count("sickle failed"), 1)

    def test_a_file_that_adds_no_device_is_refused(self) -> None:
        with self.assertRaisesRegex(HostError, "adds no device"):
            CPU.select(__file__)

    def test_work_matches_the_published_size_of_llama_2(self) -> None:
        weights = 6_738_415_616 - 32000 * 4096 - 65 * 4096  # without the embedding and the norms
        keys_and_values = 2 * 32 * 4096 * 64
        work = 2 * (weights + keys_and_values)
        self.assertEqual(Tokens(Model("llama2-7b", "f16"), floor=1).work_per_token(), (work, work))

    def test_a_row_shows_medians_spread_ratio_and_share(self) -> None:
        timing = Timing("row", [190, 230, 200], [100, 100, 100], 1.5, 2.25, 3e9, 1e10)
        expected = ["row", "200.0 ± 10.0%", "100.0 ± 0.0%", "2.00×", "1.50×", "2.25×", "floor", "20% of bandwidth"]
        self.assertEqual(timing.cells(Ceilings(bandwidth=3000, matrix_rate=500)), expected)

    def test_the_shorter_time_is_the_better_one(self) -> None:
        timing = Timing("row", [2], [5], 1.5, None, 0, 0, unit="ms")
        expected = ["row", "2.00 ms ± 0.0%", "5.00 ms ± 0.0%", "2.50×", "1.50×", "", "floor", ""]
        self.assertEqual(timing.cells(Ceilings(None, None)), expected)

    def test_divergence_passes_only_within_the_bound(self) -> None:
        cases = {(0.0014, 0.001): True, (0.0016, 0.001): False, (None, 0.001): False, (0.0, -1e-6): True}
        for (sickle, peer), passed in cases.items():
            self.assertEqual(Divergence("row", sickle, peer).passed, passed)
