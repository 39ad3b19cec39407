"""Let sleeps run over, or clock readings come late, wherever the project's code has them."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from types import FrameType
from typing import Any

from pytest_flakedetect.factors.base import named
from pytest_flakedetect.factors.setting import Intervention, Tracing
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.timing.values import MOST_AT_A_LINE, MOST_IN_A_TEST, Delay
from pytest_flakedetect.paths import is_standard

READINGS = (
    named("time", "time monotonic perf_counter clock_gettime")
    | named("time", "time_ns monotonic_ns perf_counter_ns clock_gettime_ns")
    | {"now", "utcnow"}
)
_LOOP_WAITS = ("poll", "select", "control", "GetQueuedCompletionStatus")


class Overruns(Tracing):
    def __init__(self, delay: Delay, sites: Sites) -> None:
        super().__init__(str(delay), sites)
        self._delay = delay
        self._on_event = self._on_sleep if delay.kind == "sleep" else self._on_reading
        if sys.version_info >= (3, 11):  # it writes back only what was read, and this is quicker
            vars(self)["follow"] = self._on_event
        self._sleep, self._clock = time.sleep, time.monotonic  # tests may replace the module's
        self._thread = threading.get_ident
        self._spent: Counter[str] = Counter()
        self._noted: dict[object, Any] = {}  # in this test
        self._chances = 0

    def follow(self, frame: FrameType, event: str, arg: Any) -> None:
        self._on_event(frame, event, arg)
        if frame.f_code.co_freevars or frame.f_code.co_cellvars:
            frame.f_locals  # noqa: B018  (see `tracing.WRITES_LOCALS_BACK`)

    def take(self) -> Intervention:
        self._spent, self._noted, self._chances = Counter(), {}, 0
        return super().take()

    def _pause(self, line: str | None) -> None:
        spent, ms = self._spent, self._delay.ms
        self._chances += line is not None
        if line is None or self._chances <= self._delay.spared:
            return
        if spent[line] >= MOST_AT_A_LINE or spent.total() >= MOST_IN_A_TEST:
            return
        if self.acts_at(line) and ms:
            spent[line] += ms
            self._sleep(ms / 1_000)

    def _on_sleep(self, frame: FrameType, event: str, arg: Any) -> None:
        """An event loop wakes late as a whole, so its timers keep their order."""
        noted, thread = self._noted, self._thread()
        if event == "call" and frame.f_code.co_name in ("sleep", "call_at"):
            if line := self.sites.of(frame.f_back):
                noted[thread] = line
        elif event == "c_return" and arg is self._sleep:
            self._pause(self.sites.of(frame))
        elif event.startswith("c_") and thread in noted and arg.__name__ in _LOOP_WAITS:
            if event == "c_call":
                noted["since", thread] = self._clock()
            elif self._clock() - noted.get(("since", thread), self._clock()) > 0.001:
                self._pause(noted.pop(thread))

    def _on_reading(self, frame: FrameType, event: str, arg: Any) -> None:
        if event != "c_call" or _builtin_name(arg) not in READINGS:
            return
        files = [each.f_code.co_filename for each in (frame, frame.f_back or frame)]
        if not is_standard(files[0]) and any(map(self.sites.is_own, files)):
            if self._thread() in self._noted:
                self._pause(self.sites.of(frame))
            self._noted[self._thread()] = True


def _builtin_name(function: Any) -> str:
    return f"time.{function.__name__}" if function.__module__ == "time" else function.__name__
