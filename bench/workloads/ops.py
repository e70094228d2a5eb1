"""Single ops, under `test-backend-ops perf`, which takes a second for each."""

import itertools
import operator
import re
import struct
import tempfile
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from bench.hosts import Backend
from bench.weights import F16, F32, WeightType
from bench.workloads.row import Row, Turn

type Extents = tuple[int, int, int, int]


def time_cases(backend: Backend, *selection: object) -> dict[str, float]:
    device = "CPU" if backend.is_cpu else backend.device
    output = backend.execute("test-backend-ops", "perf", "-b", device, *selection).stdout
    return {case: float(time) for case, time in re.findall(r"^ +(\S.*\)): +\d+ runs - +([\d.]+) us", output, re.M)}


@dataclass(frozen=True)
class OpRow(Row):
    case: str

    @property
    def name(self) -> str:
        return self.case

    @property
    def unit(self) -> str:
        return "µs"


@dataclass(frozen=True)
class ListedOp(OpRow):
    """One of the program's own cases."""

    @property
    def group(self) -> Hashable:
        return self.case.partition("(")[0]

    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping[Row, float]:
        times = time_cases(turn.backend, "-o", ",".join(row.case for row in rows))
        return {row: times[row.case] for row in rows if row.case in times}


def listed_cases() -> list[str]:
    lines = Path(__file__).with_name("op_cases.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


class Operand(NamedTuple):
    extents: Extents
    type: WeightType = F32

    @property
    def strides(self) -> list[int]:
        return list(itertools.accumulate(self.extents[:-1], operator.mul, initial=self.type.block_bytes))


@dataclass(frozen=True)
class DescribedOp(OpRow):
    """A node that the program reads from a file. The case's first word is the op."""

    output: Operand
    parameters: tuple[int, ...]
    inputs: tuple[Operand, ...]

    @property
    def op(self) -> str:
        return self.case.split()[0]

    @property
    def group(self) -> Hashable:
        return self.op

    @property
    def label(self) -> str:
        return self.case.replace(" ", "_")

    def line(self, ggml_header: str) -> str:
        ops = re.findall(r"^ +GGML_OP_(\w+)(?: = 0)?,", ggml_header.partition("enum ggml_op {")[2], re.M)
        fields = [ops.index(self.op), self.output.type.number, *self.output.extents]
        fields += [len(self.parameters), *self.parameters, len(self.inputs)]
        for source in self.inputs:
            fields += [source.type.number, *source.extents, *source.strides]
        return " ".join([*map(str, fields), self.label]) + "\n"

    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping[Row, float]:
        header = (turn.backend.programs.parent / "include/ggml.h").read_text()  # ops' numbers change between releases
        with tempfile.NamedTemporaryFile("w") as file:
            file.writelines(row.line(header) for row in rows)
            file.flush()
            times = time_cases(turn.backend, "--test-file", file.name)
        return {row: time for row in rows for case, time in times.items() if f"name={row.label}," in case}


def image_ops(side: int, channels: int, floor: float) -> list[DescribedOp]:
    """The ops of a diffusion model's block, on a square image."""
    image, kernel = Operand((side, side, channels, 1)), Operand((3, 3, channels, channels), F16)
    patches, doubled = Operand((9 * channels, side, side, 1), F16), Operand((2 * side, 2 * side, channels, 1))
    window = (1,) * 6  # strides, padding and dilation
    groups, [epsilon] = 32, struct.unpack("i", struct.pack("f", 1e-6))
    size = f"{side}x{side}x{channels}"
    return [
        DescribedOp(f"CONV_2D 3x3 {size}", image, window, (kernel, image), floor=floor),
        DescribedOp(f"IM2COL 3x3 {size}", patches, (*window, 1), (kernel, image), floor=floor),
        DescribedOp(f"GROUP_NORM {size}", image, (groups, epsilon), (image,), floor=floor),
        DescribedOp(f"UPSCALE nearest {size}", doubled, (0,), (image,), floor=floor),
        DescribedOp(f"UPSCALE bilinear {size}", doubled, (1,), (image,), floor=floor),
    ]
