"""A clock that ticks coarsely, so that two readings are equal."""

from __future__ import annotations

import io
import threading
import time
from collections.abc import Callable, Sequence
from types import FrameType
from typing import NamedTuple

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Target, calls_to
from pytest_flakedetect.factors.clock.moved import IMPORT_LEAD, MILLISECOND, MovedClock, SteadyClock
from pytest_flakedetect.factors.clock.readings import MONOTONIC, wall_readings
from pytest_flakedetect.factors.clock.value import Value, plain_second
from pytest_flakedetect.factors.setting import Setting, hookimpl
from pytest_flakedetect.factors.sites import Sites

WINDOWS_TICK = 15.6  # milliseconds, before Python 3.13
_SHORTEST_WAIT = 9 * MILLISECOND // 10
_INTO_THE_SECOND = 123_456_000  # a round number has faults of its own, as in `isoformat`


class Ticks(Factor):
    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        reads_twice = wall_readings(contact) > 1 or calls_to(contact.direct, MONOTONIC) > 1
        return [str(Value(plain_second(), tick=WINDOWS_TICK))] if reads_twice else []

    def needs(self, value: str) -> Needs:
        return Needs(guard=True, own_imports=False)

    def setting(self, value: str, sites: Sites) -> Setting:
        return CoarseClock(Value.parse(value), sites)

    def controls(self, value: str) -> Sequence[str]:
        return [str(Value.parse(value)._replace(tick=0))]

    def neighbours(self, value: str) -> Sequence[str]:
        return ()

    def describe(self, value: str) -> str:
        return (
            f"fails when two readings are equal, as on a clock that ticks every "
            f"{Value.parse(value).tick:g} ms (Windows before Python 3.13)"
        )


class _Tick(NamedTuple):
    """When a tick began, and what its thread had done by then."""

    began: int
    thread: int
    worked: int
    queued: int


def _time_queued() -> int:
    """How long this thread has waited for a core so far, where the system tells."""
    try:
        with io.FileIO("/proc/thread-self/schedstat") as figures:
            return int(figures.read().split()[1])
    except (OSError, ValueError, IndexError):
        return 0


class CoarseClock(MovedClock):
    """A tick begins with a reading, and the wait for a core is no part of it. So the same readings
    are equal in every run. Any real wait ends it, since who sleeps has asked for a new time."""

    def __init__(self, value: Value, sites: Sites) -> None:
        self._moment, self._length = value.moment, round((value.tick or 0) * MILLISECOND)
        self._thread, self._worked = threading.get_ident, time.thread_time_ns
        self._tick: _Tick | None = None
        self._is_testing = False
        super().__init__(value.moment, sites, IMPORT_LEAD)
        SteadyClock("monotonic", self._steady_reading)

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self.move_to(self._moment, _INTO_THE_SECOND)
        self._tick, self._is_testing = None, True

    def pytest_runtest_logfinish(self) -> None:
        self._tick, self._is_testing = None, False

    def reading(self, line: str | None) -> int:
        return self.offset + self._coarse_ticks(line)

    def _steady_reading(self, frame: FrameType, real: Callable[[], int]) -> int:
        return self._coarse_ticks(self.sites.of(frame))

    def _coarse_ticks(self, line: str | None) -> int:
        if (tick := self._tick) and self._lasts(tick):
            self.note(line)
            return tick.began
        if line is None or not self._is_testing:
            self._tick = None
            return self.real_ticks()
        # The time is read last, so that nothing before it counts as a wait.
        queued, worked = _time_queued(), self._worked()
        tick = self._tick = _Tick(self.real_ticks(), self._thread(), worked, queued)
        return tick.began

    def _lasts(self, tick: _Tick) -> bool:
        passed, worked = self.real_ticks() - tick.began, 0
        if passed >= _SHORTEST_WAIT and tick.thread == self._thread():
            worked = self._worked() - tick.worked
            passed -= _time_queued() - tick.queued
        return max(0, passed) < self._length and passed - worked < _SHORTEST_WAIT
