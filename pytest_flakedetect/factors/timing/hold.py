"""Hold one thread, child process or input back at one point, and see what overtakes it."""

from __future__ import annotations

import _thread
import contextlib
import linecache
import os
import selectors
import signal
import sys
import traceback
from collections.abc import Callable, Generator
from types import CodeType
from typing import Any

from pytest_flakedetect.addresses import address
from pytest_flakedetect.factors.setting import Intervention, hookimpl
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.timing.deadlock import DeadlockWatch, Hang
from pytest_flakedetect.factors.timing.lines import Point
from pytest_flakedetect.factors.timing.pairing import AFTER, DURING, Held, racing_lines
from pytest_flakedetect.factors.timing.points import Points
from pytest_flakedetect.factors.timing.threads import POLL
from pytest_flakedetect.factors.timing.touches import Line
from pytest_flakedetect.factors.timing.values import MOST_AT_A_LINE, Delay

MOST_HOLDS = 30  # in one test, where the value names no one visit
MOST_LOOKS, MOST_RECENT_LINES = 300, 300
_PAST_THE_TIMER = 0.002
_MOST_HEAD_STARTS = 2  # for child processes
_LAG = 0.02  # more than tracing costs the test's thread, and far less than a hold


class Hold(Points):
    def __init__(self, delay: Delay, sites: Sites) -> None:
        self._delay = delay
        self._seconds = delay.ms / 1_000
        places = [place.rpartition(":") for place in (delay.library, *delay.lines) if place]
        self._targets = [(file, int(line)) for file, _, line in places if line.isdecimal()]
        self._is_target: dict[int, bool] = {}  # by function
        self._kill, self._start_thread = os.kill, _thread.start_new_thread
        self._ways: dict[str, Callable[[Any, float], None]] = {
            "child": self._hold_child,
            "input": self._hold_input,
            "timer": self._hold_loop,
        }
        super().__init__(sites)
        self._deadlocks = DeadlockWatch(self.threads, is_control=not delay.ms)
        for line in delay.lines:  # reading it during the test would be a delay of its own
            linecache.getlines(sites.path(line))

    def begin_test(self) -> None:
        super().begin_test()
        self._held: Held | None = None
        self._holds = self._holding = self._looks = 0
        self._spent = 0.0  # in seconds, without any wait for a core
        self._is_over = False
        self._late_input: dict[int, float] = {}  # by descriptor, when it arrives
        self._stopped: set[int] = set()  # child processes
        self._failed_at: list[str] = []

    def follows(self, code: CodeType, is_own: bool) -> bool:
        if address(code) not in self._is_target:
            file = code.co_filename.replace("\\", "/")
            lines = [line for target, line in self._targets if file.endswith(f"/{target}")]
            self._is_target[address(code)] = any(
                each[2] in lines for each in code.co_lines() if lines
            )
        is_awaited = self._is_target[address(code)] and self._holds < self._most_holds
        is_wanted = is_own or self._is_target[address(code)]
        return is_awaited or (is_wanted and super().follows(code, is_own))

    @property
    def _most_holds(self) -> int:
        return 1 if self._delay.visit else MOST_HOLDS

    def takes_on(self, code: CodeType) -> bool:
        """Following every line would by itself make the test late, and fail its control."""
        is_near_the_hold = self._held is not None and self.recent_lines < MOST_RECENT_LINES
        return is_near_the_hold or self._is_target[address(code)]

    def wants_touches(self, line: Line) -> bool:
        """The lines to name are near the hold. A control pays as much for this as its trial."""
        self._looks += self._held is not None
        return bool(line.middle) if self._held is None else self._looks <= MOST_LOOKS

    def wants_middle(self, point: Point) -> bool:
        return self._is_here(point._replace(kind="middle")) and self._holds < self._most_holds

    def _is_here(self, point: Point) -> bool:
        delay = self._delay
        return (
            point.kind == delay.kind.replace("step", "line")
            and point.library == delay.library
            and delay.thread.replace("early", "other") in ("", point.thread)
            and (point.line in delay.lines or not delay.lines)
        )

    def reach(self, point: Point, visit: int, subject: Any) -> None:
        if self._delay.thread == "early" and point.thread == "test":
            self.let_others_lead()
        if self._delay.is_favoured:
            self._delay_the_other_side(point, subject)
        if not self._is_here(point) or self._delay.visit not in (0, visit) or self._is_over:
            return
        if self._holds >= self._most_holds or self._spent * 1_000 >= MOST_AT_A_LINE:
            return
        self._holds += 1
        if self._held is None:
            self.recent_lines = 0
            self.follow_running_calls()
            starter = subject if point.kind in ("start", "callback") else None
            self._held = Held(point, self.actor(), starter, subject is False)
        if self._seconds:
            self._ways.get(point.kind, self._hold_thread)(subject, self._seconds)
        if not self.has_children:  # a child may yet wake the threads
            self._deadlocks.start()

    def _delay_the_other_side(self, point: Point, subject: Any) -> None:
        if self._delay.holds_the_test:
            if point.kind == "child":
                self._hold_child(subject, _LAG)
            elif point.kind == "start":
                self.threads.sleep(_LAG)
        elif self._delay.kind == "child":
            if self._is_here(point) and subject and self._holds < _MOST_HEAD_STARTS:
                self.threads.sleep(MOST_AT_A_LINE / 1_000)
        elif point.thread == "test":
            self.let_others_lead()

    def _hold_input(self, descriptor: int, seconds: float) -> None:
        self._begin_holding()
        self._late_input[descriptor] = self.threads.clock() + seconds
        self._spent += seconds

    def _hold_loop(self, timer_and_loop: tuple[Any, Any], seconds: float) -> None:
        timer, loop = timer_and_loop
        self._hold_thread(None, min(seconds, timer.when() - loop.time() + _PAST_THE_TIMER))

    def _hold_thread(self, _: object, seconds: float) -> None:
        began = self.threads.clock()
        self._begin_holding()
        running = [thread for thread in list(self.started_at) if thread.is_alive()]
        in_full = self._delay.kind in ("timer", "step") or self.has_children
        try:
            self.threads.hold(seconds, lambda: self._is_over, in_full)
        finally:  # a signal handler may raise, and the test's end waits for each hold
            self._end_holding()
        self._spent += min(self.threads.clock() - began, seconds)
        ended = [self.started_at[thread] for thread in running if not thread.is_alive()]
        if self._held and ended:
            self._held = self._held._replace(overtaken_by=ended[0])

    def _begin_holding(self) -> None:
        self._holding += 1
        self.stage = self.stage or DURING

    def _end_holding(self) -> None:
        self._holding -= 1
        self.recent_lines = 0 if self.stage == DURING else self.recent_lines
        self.stage = AFTER

    def _hold_child(self, pid: int | None, seconds: float) -> None:
        if pid is None:  # this is the child
            self.threads.sleep(seconds)
            return

        def wake() -> None:
            self.threads.sleep(seconds)
            self.threads.give_way()
            self._wake_child(pid)

        self._begin_holding()
        self._stopped.add(pid)
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                self._kill(pid, signal.SIGSTOP)
        self._start_thread(wake, ())

    def _wake_child(self, pid: int) -> None:
        with contextlib.suppress(KeyError, OSError):
            self._stopped.remove(pid)
            self._end_holding()
            if sys.platform != "win32":
                self._kill(pid, signal.SIGCONT)

    def _wake_children(self) -> None:
        for pid in list(self._stopped):
            self._wake_child(pid)

    def filter_input(self, ready: list[tuple[selectors.SelectorKey, int]]) -> None:
        for descriptor, arrives in list(self._late_input.items()):
            if self.threads.clock() >= arrives or self._is_over:
                del self._late_input[descriptor]
                self._end_holding()
                continue
            for place, (key, events) in reversed(list(enumerate(ready))):
                if key.fd == descriptor and events & selectors.EVENT_READ:
                    rest = events & ~selectors.EVENT_READ
                    ready[place : place + 1] = [(key, rest)] if rest else []
                    self.threads.sleep(0 if ready else POLL)  # or the loop would spin

    @hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, object, object]:
        report = yield  # only that gives the call the error of a unittest test
        if call.excinfo is not None and not self._failed_at:
            frames = traceback.walk_tb(call.excinfo.tb)
            places = [(frame.f_code.co_filename, line) for frame, line in frames]
            self._failed_at = [self.sites.name(*p) for p in places if self.sites.is_own(p[0])]
            if self._held and isinstance(call.excinfo.value, Hang):
                self._held = self._held._replace(has_hung=True)
        return report

    def end_test(self) -> None:
        """What was held goes on now, so that it does not spill into the next test."""
        self._is_over = True
        self._deadlocks.stop()
        self._wake_children()
        while self._holding > len(self._late_input):
            self.threads.sleep(POLL)
        if self._held:
            self.threads.give_way()

    def pytest_unconfigure(self) -> None:
        """An interrupt skips the teardown, and must leave no child stopped."""
        self._wake_children()

    def take(self) -> Intervention:
        if self._held is None or not self._failed_at:
            return Intervention()
        return racing_lines(self._held, list(self.steps), self._failed_at)
