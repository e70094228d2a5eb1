"""Measures how far each backend's predictions lie from those of ggml's CPU backend."""

import hashlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.generate import draft_of
from bench.hosts import Backend, HostError, last_lines

BOUND = 1.5  # times the peer's divergence
RESOLUTION = 1e-6  # llama-perplexity prints six decimals
MEAN = r"\nMean +KLD: +(\S+)"
MODES = ("prefill", "decode")


@dataclass(frozen=True)
class Perplexity:
    """Runs of llama-perplexity, which scores the second half of each chunk of the text."""

    text: Path
    context: int = 512
    chunks: int = 1
    flash_attention: str = "on"
    threads: int = len(os.sched_getaffinity(0))

    def reference(self, cpu: Backend, model: Path, folder: Path) -> Path:
        """The CPU backend's logits, kept in the folder for as long as nothing that decides them changes."""
        inputs = [cpu.programs.resolve(), model.resolve(), model.stat().st_mtime_ns, self.text.read_bytes()]
        inputs += [self.context, self.chunks, self.flash_attention]
        logits = folder / f"{model.stem}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}.logits"
        if not logits.exists():
            with draft_of(logits) as draft:
                run = cpu.run(*self._command(model, self.context), "-f", self.text, "--kl-divergence-base", draft)
                if draft.stat().st_size < self.context:  # given too short a text, it writes a header and succeeds
                    raise HostError(f"llama-perplexity did not score {self.text}:\n{last_lines(run.stderr)}")
        return logits

    def divergence(self, backend: Backend, model: Path, reference: Path, mode: str) -> float:
        command = self._command(model, self.context if mode == "prefill" else 1)
        run = backend.run(*command, "--kl-divergence", "--kl-divergence-base", reference, expect=MEAN)
        mean = float(re.findall(MEAN, run.stdout)[0])
        if not math.isfinite(mean):
            raise HostError(f"the mean KL divergence is {mean}")
        return mean

    def _command(self, model: Path, batch: int) -> tuple[str, *tuple[object, ...]]:
        return (
            "llama-perplexity",
            *("-m", model, "-c", self.context, "--chunks", self.chunks, "-b", batch, "-ub", batch),
            *("-fa", self.flash_attention, "-t", self.threads, "--fit", "off", "--no-warmup"),
        )


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    mode: str


@dataclass(frozen=True)
class Divergence:
    """Mean KL divergences from the CPU backend; None where a host failed."""

    name: str
    sickle: float | None
    peer: float | None

    @property
    def ratio(self) -> float | None:
        if self.sickle is None or self.peer is None:
            return None
        return max(self.sickle, RESOLUTION) / max(self.peer, RESOLUTION)

    @property
    def passed(self) -> bool:
        return self.ratio is not None and self.ratio <= BOUND

    def cells(self) -> list[str]:
        figures = ["failed" if value is None else f"{value:.6f}" for value in (self.sickle, self.peer)]
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}×"
        return [self.name, *figures, ratio, "yes" if self.passed else "**no**"]


HEADINGS = ["row", "Sickle's mean KLD", "peer's mean KLD", "ratio", f"within {BOUND}×"]


def measure(
    cpu: Backend, backends: Mapping[str, Backend], cases: list[Case], perplexity: Perplexity, folder: Path, jobs: int
) -> Iterator[Divergence]:
    def divergence(name: str, case: Case, reference: Future[Path]) -> float | None:
        try:
            return perplexity.divergence(backends[name], case.model, reference.result(), case.mode)
        except HostError as error:
            print(f"{case.name} failed for {name}: {error}", flush=True)
            return None

    # The pool starts its work in order, so a run never waits for a reference that has no thread.
    pool = ThreadPoolExecutor(jobs)
    try:
        models = dict.fromkeys(case.model for case in cases)
        references = {model: pool.submit(perplexity.reference, cpu, model, folder) for model in models}
        runs = [
            {name: pool.submit(divergence, name, case, references[case.model]) for name in backends} for case in cases
        ]
        for case, run in zip(cases, runs, strict=True):
            yield Divergence(case.name, run["sickle"].result(), run["peer"].result())
    finally:
        pool.shutdown(cancel_futures=True)
