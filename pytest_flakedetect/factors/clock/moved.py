"""Put a clock of ours in place of the wall clock, and of the monotonic ones."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable
from datetime import datetime
from types import FrameType

from pytest_flakedetect.factors.setting import Intervention, Setting
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.stand_ins import put_in_place_of

MILLISECOND, SECOND = 10**6, 10**9  # in nanoseconds, as all times are here
IMPORT_LEAD = 120 * SECOND  # where the moment belongs to the test, the imports come before it


class MovedClock(Setting):
    """It runs at the real rate. A test that fakes the clock itself keeps its own."""

    def __init__(self, moment: datetime, sites: Sites, lead: int = 0) -> None:
        import time_machine

        self.sites, self.real_ticks = sites, time.monotonic_ns
        self.lines: dict[str, None] = {}
        self.move_to(moment, -lead)
        with contextlib.suppress(RuntimeError):  # freezegun is active
            vars(time_machine.travel(0).start())["time_ns"] = self._read
            # time-machine leaves these two on the real clock.
            self._asctime, self._localtime = time.asctime, time.localtime
            put_in_place_of(time.asctime, self.asctime)
            put_in_place_of(time.ctime, self.ctime)

    def asctime(self, *moment: time.struct_time) -> str:
        return self._asctime(*moment or [self._localtime()])

    def ctime(self, seconds: float | None = None, /) -> str:
        return self._asctime(self._localtime(seconds))

    def move_to(self, moment: datetime, plus: int = 0) -> None:
        self.instant = round(moment.timestamp() * 1_000) * MILLISECOND
        self.offset = self.instant + plus - self.real_ticks()

    def _read(self) -> int:
        frame: FrameType | None = sys._getframe().f_back
        if frame and frame.f_globals is globals():  # one of the two stand-ins above
            frame = frame.f_back
        return self.reading(self.sites.of(frame))

    def reading(self, line: str | None) -> int:
        """The time to tell this line of the project's. With None, it is not the test that asks."""
        self.note(line)
        return self.offset + self.real_ticks()

    def note(self, line: str | None) -> None:
        if line:
            self.lines[line] = None

    def take(self) -> Intervention:
        lines, self.lines = self.lines, {}
        return Intervention(list(lines))


class SteadyClock:
    """Stands in for `time.monotonic` or `time.perf_counter`, which time-machine leaves alone."""

    def __init__(self, name: str, reading: Callable[[FrameType, Callable[[], int]], int]) -> None:
        real = getattr(time, f"{name}_ns")
        self._reading, self._real = reading, real
        put_in_place_of(getattr(time, name), self.in_seconds, name=name)
        put_in_place_of(real, self.in_nanoseconds, name=f"{name}_ns")

    def in_seconds(self) -> float:
        return self._reading(_caller(), self._real) / SECOND

    def in_nanoseconds(self) -> int:
        return self._reading(_caller(), self._real)


def _caller() -> FrameType:
    stand_in = sys._getframe(1)
    return stand_in.f_back or stand_in
