"""A day or a second that ends between two readings, or between the import and the test."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from datetime import timedelta, timezone

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Refined, Target
from pytest_flakedetect.factors.clock.moved import IMPORT_LEAD, MILLISECOND, MovedClock
from pytest_flakedetect.factors.clock.readings import reads_clock_itself, wall_readings
from pytest_flakedetect.factors.clock.value import Value, next_midnight
from pytest_flakedetect.factors.setting import Setting, hookimpl
from pytest_flakedetect.factors.sites import Sites

MOST_READINGS = 8
# No boundary of any size passes here, and it is as far from the real time as midnight is.
_MID_SECOND = timedelta(seconds=307.5)
_READINGS_LEAD = 200 * MILLISECOND


def _midnights(counts: range) -> list[str]:
    moments = [next_midnight()]
    if time.localtime().tm_gmtoff:
        moments.append(moments[0].replace(tzinfo=timezone.utc))
    return [str(Value(moment, count)) for count in counts for moment in moments]


class Boundaries(Factor):
    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        # In a slow test, a library's many timestamps are left to the one probe of stalls.
        if not (reads_clock_itself(contact) or target.repeats):
            return ()
        readings = min(wall_readings(contact), MOST_READINGS)
        return _midnights(range(0 if target.at_import else 1, readings))

    def needs(self, value: str) -> Needs:
        return Needs(guard=True, own_imports=not Value.parse(value).after)

    def setting(self, value: str, sites: Sites) -> Setting:
        return Crossing(Value.parse(value), sites)

    def controls(self, value: str) -> Sequence[str]:
        moment, after, *_ = Value.parse(value)
        return [str(Value(moment + _MID_SECOND, after))]

    def neighbours(self, value: str) -> Sequence[str]:
        return _midnights(range(MOST_READINGS))

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined:
        moment, after, *_ = Value.parse(value)
        second = str(Value(moment + timedelta(seconds=_MID_SECOND.seconds), after))
        return Refined(second if fails(second) else value)

    def describe(self, value: str) -> str:
        moment, after, *_ = Value.parse(value)
        between = "two readings of the clock" if after else "the import and the test"
        event = "a second ends" if moment.second else "midnight passes"
        return f"fails when {event} between {between}"


class Crossing(MovedClock):
    def __init__(self, value: Value, sites: Sites) -> None:
        self._moment, self._after = value.moment, value.after or 0
        self._readings: int | None = None  # so far in this test
        super().__init__(value.moment, sites, IMPORT_LEAD)

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self.move_to(self._moment, -_READINGS_LEAD if self._after else MILLISECOND)
        self._readings = 0

    def reading(self, line: str | None) -> int:
        if self._after and self._readings is not None and self._readings <= self._after:
            if not self._readings:
                self.offset = self.instant - _READINGS_LEAD - self.real_ticks()
            self._readings += line is not None
            if self._readings > self._after:
                self.offset = max(self.offset, self.instant + MILLISECOND - self.real_ticks())
                self.note(line)
        return self.offset + self.real_ticks()
