"""Timings as JSON, a Markdown table and a bar chart."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

import matplotlib as mpl
from matplotlib.figure import Figure

RATE = "tokens/s"  # in every other unit, less is better
HEADINGS = ["row", "Sickle", "peer", "ratio", "floor", "target", "reaches", "Sickle's share"]


def table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(headings: list[str], rows: Iterable[list[str]] = ()) -> str:
    return "\n".join(map(table_line, [headings, ["---"] * len(headings), *rows]))


def summary(figures: list[float], unit: str) -> str:
    """The median, and half the distance between the slowest and the fastest round."""
    if not figures:
        return "failed"
    middle = f"{median(figures):,.1f}" if unit == RATE else f"{median(figures):,.2f} {unit}"
    return f"{middle} ± {(max(figures) - min(figures)) / 2 / median(figures):.1%}"


@dataclass(frozen=True)
class Ceilings:
    bandwidth: float | None  # GB/s
    matrix_rate: float | None  # TFLOP/s


@dataclass(frozen=True)
class Timing:
    """The figure of each round; none where a host failed."""

    name: str
    sickle: list[float]
    peer: list[float]
    floor: float
    target: float | None
    bytes_per_token: float
    operations_per_token: float
    unit: str = RATE

    @property
    def ratio(self) -> float | None:
        if not self.sickle or not self.peer:
            return None
        sickle, peer = median(self.sickle), median(self.peer)
        return sickle / peer if self.unit == RATE else peer / sickle

    @property
    def reaches(self) -> str:
        if self.ratio is None or self.ratio < self.floor:
            return "**neither**"
        return "target" if self.target and self.ratio >= self.target else "floor"

    def share(self, ceilings: Ceilings) -> str:
        """Of the ceiling that is nearer. Without both, the rates themselves."""
        if not self.sickle or not self.bytes_per_token:
            return ""
        gigabytes = median(self.sickle) * self.bytes_per_token / 1e9
        teraflops = median(self.sickle) * self.operations_per_token / 1e12
        if not ceilings.bandwidth or not ceilings.matrix_rate:
            return f"{gigabytes:,.0f} GB/s, {teraflops:,.1f} TFLOP/s"
        share, limit = max(
            (gigabytes / ceilings.bandwidth, "bandwidth"), (teraflops / ceilings.matrix_rate, "matrix rate")
        )
        return f"{share:.0%} of {limit}"

    def cells(self, ceilings: Ceilings) -> list[str]:
        ratios = ["" if ratio is None else f"{ratio:.2f}×" for ratio in (self.ratio, self.floor, self.target)]
        figures = [summary(rounds, self.unit) for rounds in (self.sickle, self.peer)]
        return [self.name, *figures, *ratios, self.reaches, self.share(ceilings)]


@dataclass
class Report:
    sickle: str
    peer: str
    ceilings: Ceilings
    timings: list[Timing] = field(default_factory=list)

    @staticmethod
    def merge(paths: list[Path]) -> "Report":
        """Joins saved runs on the same devices. A row that several hold is taken from the last."""
        runs = [json.loads(path.read_bytes()) for path in paths]
        if len(devices := {(run["sickle"], run["peer"]) for run in runs}) > 1:
            raise ValueError(f"these runs were made on different devices: {sorted(devices)}")
        timings = {timing["name"]: Timing(**timing) for run in runs for timing in run["timings"]}
        return Report(*devices.pop(), Ceilings(**runs[-1]["ceilings"]), list(timings.values()))

    def markdown(self) -> str:
        return table(HEADINGS, (timing.cells(self.ceilings) for timing in self.timings))

    def mean_ratio(self) -> float | None:
        ratios = [timing.ratio for timing in self.timings if timing.ratio]
        return geometric_mean(ratios) if ratios else None

    def write_figures(self, folder: Path) -> None:
        (folder / "speed.json").write_text(json.dumps(asdict(self), indent=2) + "\n")
        (folder / "speed.md").write_text(self.markdown() + "\n", encoding="utf-8")

    def write_chart(self, path: Path) -> None:
        figure = Figure(figsize=(6, 0.26 * len(self.timings)))
        axes = figure.add_axes((0, 0, 1, 1))
        names = [timing.name for timing in self.timings]
        bars = axes.barh(names, [timing.ratio or 0 for timing in self.timings], color="#3b82c4")
        labels = [f"{timing.ratio:.2f}×" if timing.ratio else "failed" for timing in self.timings]
        axes.bar_label(bars, labels, padding=3)
        axes.axvline(1, color="black", linewidth=1)
        axes.set_xlabel("speed, relative to the peer")
        axes.margins(x=0.08, y=0.01)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(f"{self.sickle}\nagainst {self.peer}", parse_math=False)
        with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sickle"}):
            figure.savefig(path, bbox_inches="tight", metadata={"Date": None})
