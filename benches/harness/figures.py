"""A measured figure, its targets, and the statistics behind it."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from .system import Failure

T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    must: float
    aim: float | None = None
    higher_is_better: bool = False

    def reaches(self, value: float, bound: float) -> bool:
        return value >= bound if self.higher_is_better else value <= bound


def at_least(must: float, aim: float | None = None) -> Target:
    return Target(must, aim, higher_is_better=True)


def at_most(must: float, aim: float | None = None) -> Target:
    return Target(must, aim)


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    target: Target | None = None
    #: The first and third quartile of the samples.
    spread: tuple[float, float] | None = None
    #: The program that `value` is a ratio to, if it is a peer.
    peer: str | None = None

    @property
    def is_short(self) -> bool:
        return self.target is not None and not self.target.reaches(self.value, self.target.must)

    @property
    def is_speed_ratio(self) -> bool:
        """A ratio to a peer is one of speed, unless its target says that less is better."""
        return self.peer is not None and (self.target is None or self.target.higher_is_better)

    @property
    def is_behind_peer(self) -> bool:
        return self.peer is not None and (self.value < 1 if self.is_speed_ratio else self.value > 1)

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        if self.target.aim is not None and self.target.reaches(self.value, self.target.aim):
            return "aim met"
        return "short" if self.is_short else "met"


@dataclass
class Result:
    figures: list[Figure] = field(default_factory=list)
    #: What the figures were worked out from, one line each.
    details: list[str] = field(default_factory=list)


def percentile(samples: Sequence[float], percent: float) -> float:
    """By nearest rank."""
    return sorted(samples)[max(0, math.ceil(len(samples) * percent / 100) - 1)]


def median_of(
    label: str, samples: Sequence[float], unit: str, target: Target | None = None, peer: str | None = None
) -> Figure:
    spread = (percentile(samples, 25), percentile(samples, 75)) if len(samples) > 1 else None
    return Figure(label, statistics.median(samples), unit, target, spread, peer)


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [one / other for one, other in zip(ours, theirs, strict=True)]


def interleave(rounds: int, contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
    """Gives each a turn in every round, so that a machine whose speed drifts treats all alike.

    The order reverses from round to round. A first round warms up, and is thrown away.
    """
    samples: dict[str, list[T]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(rounds + 1):
        for name in order:
            try:
                samples[name].append(contenders[name]())
            except Failure as failure:
                raise Failure(f"{name}: {failure}") from None
        order.reverse()
    return {name: taken[1:] for name, taken in samples.items()}
