"""What every kind of row offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bench.hosts import Backend
from bench.models import Model
from bench.report import RATE


@dataclass(frozen=True)
class Turn:
    """One backend's part of a round."""

    backend: Backend
    files: Mapping[Model, Path]
    repetitions: int


@dataclass(frozen=True, kw_only=True)
class Row(ABC):
    floor: float
    target: float | None = None

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def measure(self, turn: Turn, rows: Sequence[Self]) -> Mapping["Row", float]:
        """The figures of this row's whole group."""

    @property
    def group(self) -> Hashable:
        """Rows of one kind that agree on this are measured by one host process."""
        return self

    @property
    def unit(self) -> str:
        return RATE

    @property
    def models(self) -> list[Model]:
        return []

    def resized(self, dimensions: Mapping[str, int]) -> Self:
        return self

    def work_per_token(self) -> tuple[float, float]:
        """The least bytes and matrix operations, where they are counted."""
        return 0, 0


@dataclass(frozen=True)
class ModelRow(Row):
    model: Model

    @property
    def models(self) -> list[Model]:
        return [self.model]

    def resized(self, dimensions: Mapping[str, int]) -> Self:
        return replace(self, model=self.model.resized(dimensions))
