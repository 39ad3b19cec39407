"""The clock: its date and hour, and what happens between two readings of it.

Each way in which a clock may fail a test is a small factor of its own in this package, and
`value.py` says how each writes its values.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from types import CodeType

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Refined, Target, Words
from pytest_flakedetect.factors.clock import file_times, readings
from pytest_flakedetect.factors.clock.boundaries import Boundaries
from pytest_flakedetect.factors.clock.dates import Dates
from pytest_flakedetect.factors.clock.readings import reads_clock
from pytest_flakedetect.factors.clock.stalls import Stalls
from pytest_flakedetect.factors.clock.sweeps import Sweeps
from pytest_flakedetect.factors.clock.ticks import Ticks
from pytest_flakedetect.factors.clock.value import FILE_TICK, Value, today
from pytest_flakedetect.factors.setting import Setting
from pytest_flakedetect.factors.sites import Sites

__all__ = ["CLOCK", "FACTOR", "reads_clock"]

CLOCK = "clock"
_DATES, _BOUNDARIES, _SWEEPS = Dates(), Boundaries(), Sweeps()
_TICKS, _STALLS, _FILE_TIMES = Ticks(), Stalls(), file_times.FileTimes()


def _way_of(value: str) -> Factor:
    if value.startswith(FILE_TICK):
        return _FILE_TIMES
    match Value.parse(value):
        case Value(tick=float()):
            return _TICKS
        case Value(sweep=int()):
            return _SWEEPS
        case Value(stall=int()) | Value(sleep=int()) | Value(stalls=int()):
            return _STALLS
        case Value(after=int()):
            return _BOUNDARIES
    return _DATES


class Clock(Factor):
    name = CLOCK
    watches = readings.WALL | readings.STEADY | readings.OTHER_CLOCKS | file_times.FUNCTIONS
    words = Words(
        noun="clock setting",
        verb="reads the clock",
        advice="be right on every date, read the clock once, or give the test times of its own",
    )

    def unavailable(self) -> str | None:
        if importlib.util.find_spec("time_machine") is None:
            return "it needs the package time-machine, which runs only on CPython"
        return None

    def touches_in(self, code: CodeType) -> Sequence[str]:
        return sorted(file_times.ATTRIBUTES.intersection(code.co_names))

    touches_in_library = touches_in

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        if not target.has_passed:
            return _DATES.values(contact, target)
        boundaries = _BOUNDARIES.values(contact, target)
        ways = (_DATES, _TICKS, _STALLS, _SWEEPS)
        others = [value for way in ways for value in way.values(contact, target)]
        # File times come first, since a test that reads them may fail under every false clock.
        return [*_FILE_TIMES.values(contact, target), *boundaries[:2], *others, *boundaries[2:]]

    def here(self) -> str:
        return today().isoformat()

    def check(self, value: str) -> None:
        _way_of(value).check(value)

    def needs(self, value: str) -> Needs:
        return _way_of(value).needs(value)

    def setting(self, value: str, sites: Sites) -> Setting:
        return _way_of(value).setting(value, sites)

    def controls(self, value: str) -> Sequence[str]:
        return _way_of(value).controls(value)

    def neighbours(self, value: str) -> Sequence[str]:
        return _way_of(value).neighbours(value)

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined | None:
        return _way_of(value).refine(value, contact, fails)

    def describe(self, value: str) -> str:
        return _way_of(value).describe(value)


FACTOR = Clock()
