"""Compare Sickle with another ggml backend, under stock llama.cpp and whisper.cpp programs."""

import argparse
import json
import os
import re
import sys
from dataclasses import asdict
from pathlib import Path

from bench import accuracy, generate, report, speed
from bench.hosts import Backend, HostError
from bench.models import DIMENSIONS, SHAPES, Model
from bench.rows import CORE, SETS
from bench.weights import RECIPES


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def dimensions(text: str) -> dict[str, int]:
    pairs = [pair.partition("=") for pair in text.lower().split(",")]
    if unknown := [key for key, _, _ in pairs if key not in DIMENSIONS]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is none of {', '.join(DIMENSIONS)}")
    return {key: positive(value) for key, _, value in pairs}


def selected[T](pattern: str, named: dict[str, T]) -> dict[str, T]:
    found = {name: value for name, value in named.items() if re.search(pattern, name, re.IGNORECASE)}
    if not found:
        raise ValueError("\n  ".join([f"'{pattern}' matches none of these rows:", *named]))
    return found


def backends(options: argparse.Namespace) -> tuple[Backend, dict[str, Backend]]:
    """ggml's CPU backend, and the two to compare."""
    cpu = Backend(options.hosts.absolute(), options.timeout)
    compared = {"sickle": cpu.select(options.sickle), "peer": cpu.select(options.peer)}
    for name, backend in compared.items():
        print(f"{name}: {backend.label}", flush=True)
    return cpu, compared


def run_speed(options: argparse.Namespace) -> bool:
    offered = {row.name: row for name in options.sets for row in SETS[name]}
    rows = [row.resized(options.shape) for row in selected(options.rows, offered).values()]
    _, compared = backends(options)
    files = generate.provide((model for row in rows for model in row.models), options.models)
    ceilings = speed.ceilings_of(compared["sickle"])
    results = report.Report(compared["sickle"].label, compared["peer"].label, ceilings)
    order = [row.name for row in rows]
    print(report.table(report.HEADINGS), flush=True)
    for timing in speed.measure(compared, rows, files, options.rounds, options.repetitions):
        print(report.table_line(timing.cells(ceilings)), flush=True)
        results.timings = sorted([*results.timings, timing], key=lambda timing: order.index(timing.name))
        results.write_figures(options.out)  # after every row, so that a run that is cut short keeps them
    results.write_chart(options.out / "speed.svg")
    if mean := results.mean_ratio():
        print(f"\nThe geometric mean of the ratios is {mean:.2f}×.")
    return all(timing.ratio for timing in results.timings)


def run_report(options: argparse.Namespace) -> bool:
    results = report.Report.merge(options.runs)
    results.write_figures(options.out)
    results.write_chart(options.out / "speed.svg")
    print(results.markdown())
    return True


def run_accuracy(options: argparse.Namespace) -> bool:
    if options.context < 256:
        raise ValueError("llama-perplexity prints no mean for a context of fewer than 256 tokens")
    for path in [options.text, *options.ggufs]:
        path.stat()  # names a missing file before any work is done
    models: dict[str, Path | Model] = {str(path): path for path in options.ggufs}
    models |= {row.model.name: row.model.resized({"layers": 4} | options.shape) for row in CORE}
    rows = {f"{name} {mode}": (model, mode) for name, model in models.items() for mode in accuracy.MODES}
    rows = selected(options.rows, rows)
    cpu, compared = backends(options)
    files = generate.provide((model for model, _ in rows.values() if isinstance(model, Model)), options.models)
    paths = [(files[model] if isinstance(model, Model) else model, mode) for model, mode in rows.values()]
    cases = [accuracy.Case(f"{path.stem} {mode}", path, mode) for path, mode in paths]
    threads = max(1, len(os.sched_getaffinity(0)) // options.jobs)
    perplexity = accuracy.Perplexity(options.text, options.context, options.chunks, options.flash_attention, threads)
    results = []
    print(report.table(accuracy.HEADINGS), flush=True)
    for result in accuracy.measure(cpu, compared, cases, perplexity, options.models, options.jobs):
        print(report.table_line(result.cells()), flush=True)
        results.append(result)
        (options.out / "accuracy.json").write_text(json.dumps(list(map(asdict, results)), indent=2) + "\n")
        markdown = report.table(accuracy.HEADINGS, map(accuracy.Divergence.cells, results))
        (options.out / "accuracy.md").write_text(markdown + "\n", encoding="utf-8")
    return all(result.passed for result in results)


def run_generate(options: argparse.Namespace) -> bool:
    generate.write(Model(options.family, options.recipe).resized(options.shape), options.file)
    return True


def parser() -> argparse.ArgumentParser:
    shaping, writing, comparing = (argparse.ArgumentParser(add_help=False) for _ in range(3))
    add = shaping.add_argument
    add("--shape", type=dimensions, default={}, metavar="KEY=N,...", help=f"override {', '.join(DIMENSIONS)}")
    writing.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for the results")
    add = comparing.add_argument
    add("--hosts", type=Path, required=True, help="folder of llama.cpp's programs")
    add("--sickle", required=True, help="Sickle's plugin")
    add("--peer", default="cpu", help="another plugin, a device built into the hosts, or cpu")
    add("--rows", default="", metavar="REGEX", help="only the rows whose names match")
    add("--models", type=Path, default=Path("build/bench/models"), help="folder that keeps the generated models")
    add("--timeout", type=positive, default=600, help="seconds that one host process may take")

    top = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        formatter = argparse.ArgumentDefaultsHelpFormatter
        return commands.add_parser(name, help=purpose, description=purpose, parents=parents, formatter_class=formatter)

    add = command("speed", "time both backends in turn", comparing, shaping, writing).add_argument
    add("--sets", type=str.lower, nargs="+", choices=SETS, default=["core"], help="the sets of rows to choose from")
    add("--rounds", type=positive, default=3, help="turns that each backend takes; the median counts")
    add("--repetitions", type=positive, default=3, help="runs that llama-bench averages in a turn")

    add = command("accuracy", "compare both with ggml's CPU backend", comparing, shaping, writing).add_argument
    add("ggufs", type=Path, nargs="*", help="models to score before the timed ones, which are cut to four layers")
    add("--text", type=Path, required=True, help="a text file of at least two contexts' length")
    add("--context", type=positive, default=512, help="tokens in a chunk, at least 256")
    add("--chunks", type=positive, default=1, help="chunks of the text to score")
    add("--flash-attention", type=str.lower, choices=["on", "off"], default="on", help="for every backend")
    add("--jobs", type=positive, default=4, help="host processes at a time")

    command("report", "join saved timings", writing).add_argument("runs", type=Path, nargs="+", metavar="speed.json")

    add = command("generate", "write one model with random weights", shaping).add_argument
    add("family", type=str.lower, choices=SHAPES)
    add("recipe", type=str.lower, choices=RECIPES)
    add("file", type=Path)
    return top


def main() -> None:
    options = parser().parse_args()
    commands = {"speed": run_speed, "accuracy": run_accuracy, "report": run_report, "generate": run_generate}
    try:
        if "out" in options:
            options.out.mkdir(parents=True, exist_ok=True)
        sys.exit(0 if commands[options.command](options) else 1)
    except (HostError, OSError, ValueError, re.error) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
