"""Steps of ggml-opt, under llama-finetune."""

import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bench.hosts import HostError
from bench.workloads.row import ModelRow, Row, Turn

CONTEXT = 512
STEPS = 16  # for each repetition


@dataclass(frozen=True)
class Training(ModelRow):
    """The host prints whole seconds, so the figure is what more steps add to the life of its process."""

    @property
    def name(self) -> str:
        return f"{self.model.name} training step"

    @property
    def unit(self) -> str:
        return "ms"

    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping[Row, float]:
        def train(steps: int) -> float:
            with tempfile.TemporaryDirectory() as folder:
                text = Path(folder, "text")
                text.write_text("a" * (CONTEXT + steps * CONTEXT // 2))  # windows overlap by half
                start = time.perf_counter()
                run = turn.backend.run(
                    *("llama-finetune", "-m", turn.files[self.model], "-f", text, "-o", "/dev/null", "--fit", "off"),
                    *("-c", CONTEXT, "-b", CONTEXT, "-ub", CONTEXT, "-fa", "off", "-epochs", 1, "-val-split", 0),
                )
                if not re.search(f"data=0*{steps}/0*{steps} ", run.stderr):
                    raise HostError(f"llama-finetune did not take {steps} steps")
                return time.perf_counter() - start

        few, more = 2, STEPS * turn.repetitions
        added = train(few + more) - train(few)
        if added <= 0:
            raise HostError("more training steps took no more time: raise --repetitions")
        return {self: 1000 * added / more}
