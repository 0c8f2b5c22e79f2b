"""A measured figure, and the statistics behind it."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from .system import Failure

T = TypeVar("T")


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    #: The first and third quartile of the samples.
    spread: tuple[float, float] | None = None
    #: The program that `value` is a ratio to, if it is a peer.
    peer: str | None = None
    #: Whether the ratio is one of time, so that less is better.
    is_latency: bool = False

    @property
    def is_speed_ratio(self) -> bool:
        return self.peer is not None and not self.is_latency


@dataclass
class Result:
    figures: list[Figure] = field(default_factory=list)
    #: What the figures were worked out from, one line each.
    details: list[str] = field(default_factory=list)


def percentile(samples: Sequence[float], percent: float) -> float:
    """By nearest rank."""
    return sorted(samples)[max(0, math.ceil(len(samples) * percent / 100) - 1)]


def median_of(label: str, samples: Sequence[float], unit: str, peer: str | None = None) -> Figure:
    spread = (percentile(samples, 25), percentile(samples, 75)) if len(samples) > 1 else None
    return Figure(label, statistics.median(samples), unit, spread, peer)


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
