"""Times rows with each backend in turn."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bench.hosts import Backend, HostError
from bench.report import Timing
from bench.rows import GENERATED, Row


def json_lines(output: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def time_one_sequence(backend: Backend, model: Path, rows: list[Row], repetitions: int) -> dict[Row, float]:
    by_prompt = {row.prompt: row for row in rows}
    output = backend.run(
        "llama-bench",
        *("-m", model, "-fa", "on", "-r", repetitions, "-o", "jsonl"),
        *("-p", ",".join(map(str, by_prompt)), "-n", GENERATED if 0 in by_prompt else 0),
        *("-d", rows[0].depth, "-ctk", rows[0].kv, "-ctv", rows[0].kv),
    ).stdout
    return {by_prompt[line["n_prompt"]]: line["avg_ts"] for line in json_lines(output)}


def time_many_sequences(backend: Backend, model: Path, rows: list[Row]) -> dict[Row, float]:
    by_sequences = {row.sequences: row for row in rows}
    output = backend.run(
        "llama-batched-bench",
        *("-m", model, "-fa", "on", "--fit", "off", "--output-format", "jsonl"),
        *("-npp", rows[0].depth, "-ntg", GENERATED, "-npl", ",".join(map(str, by_sequences))),
        *("-c", max(by_sequences) * (rows[0].depth + GENERATED), "-ctk", rows[0].kv, "-ctv", rows[0].kv),
        expect=f'"pl": {rows[-1].sequences},',
    ).stdout
    return {by_sequences[line["pl"]]: line["speed_tg"] for line in json_lines(output)}


def time_group(backend: Backend, model: Path, rows: list[Row], repetitions: int) -> dict[Row, float]:
    if rows[0].sequences > 1:
        rates = time_many_sequences(backend, model, rows)
    else:
        rates = time_one_sequence(backend, model, rows, repetitions)
    if missing := [row.name for row in rows if row not in rates]:
        raise HostError(f"no figure printed for {', '.join(missing)}")
    return rates


def groups(rows: list[Row]) -> list[list[Row]]:
    """The rows that one host process can time together, loading their model once."""
    found = defaultdict(list)
    for row in rows:
        found[row.model, row.depth, row.kv, row.sequences > 1].append(row)
    return list(found.values())


def measure(
    backends: Mapping[str, Backend], models: Mapping[Row, Path], rounds: int, repetitions: int
) -> Iterator[Timing]:
    """A backend that fails loses its figures for that group of rows, and the run goes on."""
    for rows in groups(list(models)):
        rates: dict[str, list[dict[Row, float]]] = {name: [] for name in backends}
        working = dict(backends)
        for _ in range(rounds):
            for name, backend in list(working.items()):
                try:
                    rates[name].append(time_group(backend, models[rows[0]], rows, repetitions))
                except HostError as error:
                    print(f"{name} failed: {error}", flush=True)
                    del working[name]
                    rates[name].clear()
        for row in rows:
            sickle, peer = ([one_round[row] for one_round in rates[name]] for name in ("sickle", "peer"))
            yield Timing(row.name, sickle, peer, row.floor, row.target, *row.work_per_token())
