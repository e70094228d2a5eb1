"""llama-imatrix stops the graph at every product and reads its input, which fusion must therefore have written."""

import tempfile
import unittest
from pathlib import Path

import gguf
import numpy as np
import numpy.typing as npt

from bench import generate
from bench.hosts import Backend
from bench.models import Model
from tests.model.backends import CPU, SICKLE
from tools import chat_model

TEXT = Path(__file__).parents[1] / "model" / "passage.txt"


class Imatrix(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def collect(self, backend: Backend, model: Path) -> dict[str, npt.NDArray[np.float32]]:
        output = self.folder / f"{backend.device}.gguf"
        backend.run(
            "llama-imatrix",
            *("-m", model, "-f", TEXT, "-o", output, "-c", 48, "-b", 48, "--chunks", 1, "--no-ppl"),
            *("-t", 1, "--fit", "off"),
        )
        tensors = gguf.GGUFReader(output).tensors
        return {each.name: np.array(each.data) for each in tensors if each.name.endswith((".in_sum2", ".counts"))}

    def check(self, model: Path, reference_model: Path, products: int) -> None:
        sums, reference = self.collect(SICKLE, model), self.collect(CPU, reference_model)
        self.assertEqual(sums.keys(), reference.keys())
        self.assertEqual(len(sums), 2 * products)
        errors = {name: np.abs(sums[name] - values).sum() / values.sum() for name, values in reference.items()}
        worst = max(errors, key=errors.__getitem__)
        print(f"{worst} is off by {errors[worst]:.2%}")
        self.assertTrue(all(error < 0.05 for error in errors.values()))

    def test_real_model(self) -> None:
        # With quantized weights the CPU backend rounds its inputs to 8 bits, which alone moves some sums by 5%.
        model, widened = chat_model.provide("q8_0"), self.folder / "f16.gguf"
        CPU.execute("llama-quantize", "--allow-requantize", model, widened, "f16", 1)
        self.check(model, widened, products=30 * 7)

    def test_experts(self) -> None:
        sizes = {"layers": 2, "width": 256, "heads": 4, "kv_heads": 2, "ffn": 256, "vocabulary": 512}
        model = Model("qwen3-30b-a3b", "f16").resized(sizes | {"experts": 4, "used_experts": 2})
        file = self.folder / "model.gguf"
        generate.write(model, file)
        self.check(file, file, products=2 * 8)
