"""One stall of the machine between two readings that the test compares.

One probe lets a second pass between all the readings, which no machine does, and only picks out
the tests worth a closer look. A finding takes a single stall, or a single second that ends.
"""

from __future__ import annotations

import bisect
import time
from collections.abc import Callable, Sequence
from types import FrameType

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Refined, Target, calls_to
from pytest_flakedetect.factors.clock.boundaries import MOST_READINGS
from pytest_flakedetect.factors.clock.moved import (
    IMPORT_LEAD,
    MILLISECOND,
    SECOND,
    MovedClock,
    SteadyClock,
)
from pytest_flakedetect.factors.clock.readings import STEADY, wall_readings
from pytest_flakedetect.factors.clock.value import Value, plain_second
from pytest_flakedetect.factors.setting import Setting, hookimpl
from pytest_flakedetect.factors.sites import Sites

# In milliseconds. The longest stays short of a second, so that a tolerance of one is sound.
STEPS = (10, 20, 50, 100, 200, 300, 500, 700, 900)
MOST_STALLS = 64
_INTO_THE_SECOND = 10 * MILLISECOND  # the longest stall then ends within the same second


class Stalls(Factor):
    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        compares = wall_readings(contact) > 1 or calls_to(contact.direct, STEADY) > 1
        return [str(Value(plain_second(), stalls=MOST_STALLS))] if compares else []

    def needs(self, value: str) -> Needs:
        # A test that a short delay fails too has a fault of timing.
        return Needs(guard=True, own_imports=False, last_resort=True)

    def setting(self, value: str, sites: Sites) -> Setting:
        return Stalling(Value.parse(value), sites)

    def controls(self, value: str) -> Sequence[str]:
        return [str(Value(Value.parse(value).moment, stalls=0))]

    def neighbours(self, value: str) -> Sequence[str]:
        stall = Value.parse(value)
        return [str(stall._replace(after=count)) for count in range(1, MOST_READINGS)]

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined | None:
        # Not at the top: each process that runs tests imports this module, and needs no notes.
        from pytest_flakedetect.notes import Margin

        moment = Value.parse(value).moment

        def fails_with(**numbers: int) -> bool:
            return fails(str(Value(moment, **numbers)))

        counts = range(MOST_STALLS + 1)
        after = 1
        if not fails_with(stalls=1):
            after = bisect.bisect(counts, False, 2, MOST_STALLS, key=lambda n: fails_with(stalls=n))
        if fails_with(after=after):
            return Refined(str(Value(moment, after)))
        # A jump shows that the readings are compared, and a real wait that no other clock or
        # thread would have made up for it.
        if not all(fails_with(after=after, **{how: STEPS[-1]}) for how in ("stall", "sleep")):
            return None
        least = bisect.bisect(
            STEPS, False, hi=len(STEPS) - 1, key=lambda ms: fails_with(after=after, stall=ms)
        )
        return Refined(str(Value(moment, after, STEPS[-1])), (Margin(STEPS[least]),))

    def describe(self, value: str) -> str:
        stall = Value.parse(value)
        milliseconds = stall.stall or stall.sleep or 1_000
        return f"fails if the machine stalls for {milliseconds} ms between two readings of a clock"


class Stalling(MovedClock):
    """The monotonic clocks jump only for the project's own lines. A library's timeouts hold."""

    def __init__(self, value: Value, sites: Sites) -> None:
        self._value, self._sleep = value, time.sleep
        self._readings: int | None = None  # so far in this test
        self._jumped = 0
        super().__init__(value.moment, sites, IMPORT_LEAD)
        for name in ("monotonic", "perf_counter"):
            SteadyClock(name, self._steady_reading)

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self.move_to(self._value.moment)
        self._readings = 0

    def reading(self, line: str | None) -> int:
        self._before_reading(line)
        return self.offset + self.real_ticks()

    def _steady_reading(self, frame: FrameType, real: Callable[[], int]) -> int:
        if not self.sites.is_own(frame.f_code.co_filename):
            return real()
        self._before_reading(self.sites.of(frame))
        return real() + self._jumped

    def _before_reading(self, line: str | None) -> None:
        if self._readings == 0:
            self.offset = self.instant + _INTO_THE_SECOND - self.real_ticks()
        if self._readings is None or line is None:
            return
        earlier, value = self._readings, self._value
        self._readings += 1
        if 0 < earlier <= (value.stalls or 0):
            self._jump(SECOND, line)
        elif earlier == value.after:
            self._sleep((value.sleep or 0) / 1_000)
            self._jump((value.stall or 0) * MILLISECOND, line)

    def _jump(self, length: int, line: str) -> None:
        self.offset += length
        self._jumped += length
        self.note(line)
