"""The arithmetic behind every printed rate and claim."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

OUTAGE_MIN_TESTS = 10


class Tally(NamedTuple):
    failures: int = 0
    runs: int = 0

    def plus(self, other: Tally) -> Tally:
        return Tally(self.failures + other.failures, self.runs + other.runs)

    @property
    def rate(self) -> float:
        return (self.failures + 0.5) / (self.runs + 1)


def total(tallies: Iterable[Tally]) -> Tally:
    return functools.reduce(Tally.plus, tallies, Tally())


def is_outage(failed: int, ran: int) -> bool:
    """When most of a run fails, that says little about any one test."""
    return ran >= OUTAGE_MIN_TESTS and failed * 2 > ran


def clean_run_bound(runs: int) -> float:
    """The failure rate that `runs` passes in a row exclude, at 95% confidence."""
    return 1.0 - math.pow(0.05, 1 / runs) if runs else 1.0


def percent_up(rate: float) -> str:
    """Format an upper bound. It rounds up, so that it never claims too much."""
    digits = 0 if rate >= 0.02 else 1 if rate >= 0.002 else 3
    scale = 10**digits
    return f"{math.ceil(rate * 100 * scale - 1e-9) / scale:.{digits}f}%"
