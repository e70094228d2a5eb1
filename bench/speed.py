"""Times rows with each backend in turn."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bench.hosts import Backend, HostError
from bench.models import Model
from bench.report import Ceilings, Timing
from bench.workloads.row import Row, Turn


def ceilings_of(sickle: Backend) -> Ceilings:
    """What `sickle check` measures, if that command lies beside the plugin as it does in a bundle."""
    if not sickle.plugin or not sickle.plugin.with_name("sickle").is_file():
        return Ceilings(None, None)
    check = replace(sickle, programs=sickle.plugin.parent).execute(
        "sickle", "check", "--json", "--device", sickle.device
    )
    [device] = json.loads(check.stdout)["devices"]
    return Ceilings(device["bandwidth_gb_s"], device["matrix_tflop_s"])


def take_turn(turn: Turn, rows: list[Row]) -> Mapping[Row, float]:
    figures = rows[0].measure(turn, rows)
    if missing := [row.name for row in rows if row not in figures]:
        raise HostError(f"no figure printed for {', '.join(missing)}")
    return figures


def groups(rows: Sequence[Row]) -> list[list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[type(row), row.group].append(row)
    return list(found.values())


def measure(
    backends: Mapping[str, Backend], rows: Sequence[Row], files: Mapping[Model, Path], rounds: int, repetitions: int
) -> Iterator[Timing]:
    """A backend that fails loses its figures for that group of rows, and the run goes on."""
    for group in groups(rows):
        figures: dict[str, list[Mapping[Row, float]]] = {name: [] for name in backends}
        working = dict(backends)
        for _ in range(rounds):
            for name, backend in list(working.items()):
                try:
                    figures[name].append(take_turn(Turn(backend, files, repetitions), group))
                except HostError as error:
                    print(f"{name} failed: {error}", flush=True)
                    del working[name]
                    figures[name].clear()
        for row in group:
            sickle, peer = ([one_round[row] for one_round in figures[name]] for name in ("sickle", "peer"))
            yield Timing(row.name, sickle, peer, row.floor, row.target, *row.work_per_token(), row.unit)
