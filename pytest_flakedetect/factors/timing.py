"""Delays such as a busy machine causes.

A value is KIND:MILLISECONDS, then "+N" to spare a test's first N, and then any "@file:line".
"""

from __future__ import annotations

import bisect
import io
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

from pytest_flakedetect.factors.base import (
    Contact,
    Factor,
    Needs,
    Refined,
    Target,
    Words,
    calls_to,
    named,
)
from pytest_flakedetect.factors.setting import Intervention, Setting, Tracing
from pytest_flakedetect.factors.sites import Sites, at
from pytest_flakedetect.paths import is_standard

TIMING = "timing"
# In milliseconds. Any timeout fails under a long enough pause, so stay with what really happens.
STEPS = (5, 10, 20, 40, 60, 100, 150)
MOST_AT_A_LINE, MOST_IN_A_TEST = 300, 450
# Pauses at neighbouring lines can cancel out, so each probe takes every eighth line.
LINE_CLASSES, LINE_PROBE, LINE_PROOF = 8, 3, 40
# A test's first sleeps use up the delay that is allowed, so further probes skip that many.
SPARED_SLEEPS, LATER_SLEEP = (2, 7, 12, 17), 60
_VALUE = re.compile(r"(sleep|timer|start|reading|line):(\d+)(?:%(\d))?(?:\+(\d+))?")
_SLEEPS = frozenset({"time.sleep", "tasks.sleep", ".sleep", "base_events.call_at"})
_STARTS = frozenset({"threading.start", "thread.submit"})
_WAITS = frozenset({"threading.wait"})
_READINGS = (
    named("time", "time monotonic perf_counter clock_gettime")
    | named("time", "time_ns monotonic_ns perf_counter_ns clock_gettime_ns")
    | {"now", "utcnow"}
)
_WORDS = {
    "sleep": "a sleep{} runs {} ms over",
    "timer": "a timeout{} fires {} ms late",
    "start": "a thread or job started{} is {} ms late",
    "reading": "the clock reading{} comes {} ms late",
    "line": "a thread pauses{} for {} ms",
}


class _Delay(NamedTuple):
    kind: str
    ms: int
    line_class: str | None
    spared: int
    lines: Sequence[str]

    def written(self, ms: int, lines: Sequence[str]) -> str:
        spared = f"+{self.spared}" if self.spared else ""
        return at(f"{self.kind}:{ms}{spared}", lines)


def _parse(value: str) -> _Delay:
    head, *lines = value.split("@")
    match = _VALUE.fullmatch(head)
    if match is None:
        raise ValueError(f"give KIND:MILLISECONDS, where KIND is one of {', '.join(_WORDS)}")
    return _Delay(match[1], int(match[2]), match[3], int(match[4] or 0), lines)


def _broad(kind: str) -> list[str]:
    if kind == "line":
        return [f"line:{LINE_PROBE}%{number}" for number in range(LINE_CLASSES)]
    return [f"{kind}:{STEPS[-1]}"]


class Timing(Factor):
    name = TIMING
    is_chance = True
    watches = _SLEEPS | _STARTS | _READINGS | _WAITS
    words = Words(
        noun="delay",
        verb="",
        advice="wait for the event itself, guard shared state with a lock, or fake the clock",
    )

    def check(self, value: str) -> None:
        _parse(value)

    def needs(self, value: str) -> Needs:
        return Needs(own_imports=False, seconds=0.02 if value.startswith("line") else 0.2)

    def setting(self, value: str, sites: Sites) -> Setting:
        return Delayer(value, sites)

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        def has(functions: frozenset[str]) -> bool:
            return not functions.isdisjoint(contact.calls)

        readings = calls_to(contact.direct, _READINGS)
        wanted = {
            "start": has(_STARTS),
            # What only sleeps has no clock, thread or timer to be late for.
            "sleep": has(_SLEEPS) and (target.has_failed or contact.calls.keys() != {"time.sleep"}),
            "reading": readings > 1,
            "timer": has(_WAITS),
            "line": has(_STARTS),
        }
        values = [value for kind in wanted if wanted[kind] for value in _broad(kind)]
        sleeps = [n for name, n in contact.calls.items() if name in _SLEEPS]
        later = [n for n in SPARED_SLEEPS if wanted["sleep"] and n < min(sleeps)]
        return [*values, *(f"sleep:{LATER_SLEEP}+{n}" for n in later)] if target.has_passed else []

    def controls(self, value: str) -> Sequence[str]:
        return [re.sub(r"\d+", "0", value, count=1)]

    def neighbours(self, value: str) -> Sequence[str]:
        delay = _parse(value)
        later = [delay.written(delay.ms, ())] if delay.spared else []
        return _broad(delay.kind) + later  # at every line, since an edit moves them

    def narrowed(self, value: str, lines: Sequence[str]) -> str:
        delay = _parse(value)
        is_proof = delay.kind == "line" and len(lines) <= 4
        return delay.written(LINE_PROOF if is_proof else delay.ms, lines)

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined:
        # Not at the top: each process that runs tests imports this module, and needs no notes.
        from pytest_flakedetect.notes import Margin

        value = self.narrowed(value, contact.lines) if contact.lines else value
        delay = _parse(value)
        if delay.kind == "line":
            return Refined(value)
        tries = [delay.written(ms, delay.lines) for ms in STEPS]
        least = bisect.bisect(tries, False, hi=len(tries) - 1, key=fails)
        # Well above the margin, so that the replay fails every time.
        ample = tries[min(least + 2, len(tries) - 1)]
        notes = () if ample == tries[least] else (Margin(STEPS[least]),)
        return Refined(ample if ample == value or fails(ample) else value, notes)

    def describe(self, value: str) -> str:
        kind, ms, _, spared, lines = _parse(value)
        place = f" at {' and '.join(lines)}" if lines else ""
        place += f", after the test's first {spared}," if spared else ""
        return "fails if " + _WORDS[kind].format(place, ms)


class Delayer(Tracing):
    def __init__(self, value: str, sites: Sites) -> None:
        super().__init__(value, sites)
        kind, self._ms, self._line_class, self._spared, _ = _parse(value)
        self.by_line = kind == "line"
        vars(self)["follow"] = getattr(self, f"_on_{kind}")
        self._sleep, self._clock = time.sleep, time.monotonic  # tests may replace the module's
        self._thread, self._threads = threading.get_ident, threading.active_count
        self._spent: Counter[str] = Counter()
        self._noted: dict[object, Any] = {}  # in this test
        self._chances = 0

    def take(self) -> Intervention:
        self._spent, self._noted, self._chances = Counter(), {}, 0
        return super().take()

    def _pause(self, line: str | None) -> None:
        spent = self._spent
        self._chances += line is not None
        if line is None or self._chances <= self._spared:
            return
        if spent[line] >= MOST_AT_A_LINE or spent.total() >= MOST_IN_A_TEST:
            return
        if self.acts_at(line) and self._ms:
            spent[line] += self._ms
            self._sleep(self._ms / 1_000)
            if self.by_line:
                self._let_others_get_ahead(line)

    def _let_others_get_ahead(self, line: str) -> None:
        """Until they all rest, or have had some turns. The wait for a core does not count."""
        before, locks = None, 0
        while locks * LINE_PROBE < LINE_PROOF and self._spent[line] < MOST_AT_A_LINE:
            now = [_activity(t) for t in threading.enumerate() if t.ident != self._thread()]
            if now == before and not any(wants_a_core for wants_a_core, _ in now):
                return
            before, locks = now, locks + (now != before)
            self._spent[line] += LINE_PROBE
            self._sleep(LINE_PROBE / 1_000)

    def _on_sleep(self, frame: FrameType, event: str, arg: Any) -> None:
        """An event loop wakes late as a whole, so its timers keep their order."""
        noted, thread = self._noted, self._thread()
        if event == "call" and frame.f_code.co_name in ("sleep", "call_at"):
            if line := self.sites.of(frame.f_back):
                noted[thread] = line
        elif event == "c_return" and arg is self._sleep:
            self._pause(self.sites.of(frame))
        elif event.startswith("c_") and thread in noted:
            if arg.__name__ not in ("poll", "select", "control", "GetQueuedCompletionStatus"):
                return
            if event == "c_call":
                noted["since", thread] = self._clock()
            elif self._clock() - noted.get(("since", thread), self._clock()) > 0.001:
                self._pause(noted.pop(thread))

    def _on_timer(self, frame: FrameType, event: str, arg: Any) -> None:
        if event == "return" and arg is False and frame.f_code is threading.Event.wait.__code__:
            self._pause(self.sites.of(frame) or self._noted.get(id(threading.current_thread())))
        elif event == "call" and frame.f_code is threading.Thread.start.__code__:
            self._noted[id(frame.f_locals["self"])] = self.sites.of(frame)

    def _on_start(self, frame: FrameType, event: str, arg: Any) -> None:
        code = frame.f_code
        if event != "call" or code.co_name not in ("start", "__init__", "run"):
            return
        owner = frame.f_locals.get("self")
        is_job = type(owner).__name__ == "_WorkItem"
        if code.co_name == "run":
            self._pause(self._noted.pop(id(owner), None))
        elif is_job or code is threading.Thread.start.__code__:
            # A pool's thread may exist already, so it is the job that is late.
            by_pool = frame.f_back and frame.f_back.f_code.co_name == "_adjust_thread_count"
            self._noted[id(owner)] = None if by_pool else self.sites.of(frame)

    def _on_reading(self, frame: FrameType, event: str, arg: Any) -> None:
        if event != "c_call" or _builtin_name(arg) not in _READINGS:
            return
        files = [each.f_code.co_filename for each in (frame, frame.f_back or frame)]
        if not is_standard(files[0]) and any(map(self.sites.is_own, files)):
            if self._thread() in self._noted:
                self._pause(self.sites.of(frame))
            self._noted[self._thread()] = True

    def _on_line(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "call":
            return self._on_line if self.sites.is_own(frame.f_code.co_filename) else None
        chosen = self._line_class is None or frame.f_lineno % LINE_CLASSES == int(self._line_class)
        if event == "line" and chosen and self._threads() > 1:
            # By the thread itself, since the number of one that has ended is used again.
            visit = (threading.current_thread(), frame.f_code, frame.f_lineno)
            if visit not in self._noted:
                self._noted[visit] = True
                self._pause(self.sites.of(frame))
        return self._on_line


def _activity(thread: threading.Thread) -> tuple[bool, bytes]:
    """Whether it wants a core, and what changes whenever it runs.

    The first alone would not do: a thread that waits for the interpreter's lock looks asleep.
    """
    # In a fork, the main thread may still hold its parent's number.
    number = os.getpid() if thread is threading.main_thread() else thread.native_id
    folder = f"/proc/self/task/{number}"
    try:
        with io.FileIO(f"{folder}/stat") as status, io.FileIO(f"{folder}/schedstat") as times:
            return status.read().rpartition(b") ")[2].startswith(b"R"), times.read()
    except OSError:  # it is just starting or ending, or the system does not tell
        return number is None, b""


def _builtin_name(function: Any) -> str:
    return f"time.{function.__name__}" if function.__module__ == "time" else function.__name__


FACTOR = Timing()
