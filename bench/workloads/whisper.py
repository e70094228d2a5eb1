"""Speech recognition, under whisper-bench."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from bench.hosts import HostError, last_lines
from bench.workloads.row import ModelRow, Row, Turn

# The stages, and what whisper-bench calls them.
STAGES = {"encode": "encode", "decode": "decode", "batched decode": "batchd"}


@dataclass(frozen=True)
class Whisper(ModelRow):
    stage: str

    @property
    def name(self) -> str:
        return f"{self.model.name} {self.stage}"

    @property
    def group(self) -> Hashable:
        return self.model

    @property
    def unit(self) -> str:
        return "ms"

    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping[Row, float]:
        backend = turn.backend
        log = backend.execute("whisper-bench", "-m", turn.files[self.model], *["--no-gpu"] * backend.is_cpu).stderr
        if not backend.is_cpu and f"using {backend.device} backend" not in log:
            raise HostError(f"whisper-bench takes the first GPU, which is not {backend.device}:\n{last_lines(log)}")
        found = re.findall(r"(\w+) time = +([\d.]+) ms / +(\d+) runs", log)
        times = {stage: float(total) / int(runs) for stage, total, runs in found}
        return {row: times[STAGES[row.stage]] for row in rows if STAGES[row.stage] in times}
