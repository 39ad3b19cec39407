"""See what the other threads are doing, and wait until they have gone as far as they can."""

from __future__ import annotations

import io
import linecache
import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Collection
from types import FrameType
from typing import NamedTuple

from pytest_flakedetect.addresses import address

POLL = 0.0005
GENEROUS = 1.0  # seconds. A hold cannot outlast a longer timeout, so it does not wait for one.
_TURN_NANOSECONDS = 3_000_000
_LONGEST_QUEUE_FOR_A_CORE = 0.5
# Each has its limit in a variable named `timeout`. The last is trio's.
_TIMED_WAITS = {
    ("threading.py", "wait"),
    ("threading.py", "join"),
    ("threading.py", "_wait_for_tstate_lock"),
    ("selectors.py", "select"),
    ("_io_epoll.py", "get_events"),
}
_ENDLESS_WAIT = re.compile(r"^\s*with [\w.\[\], ]+:|\.(acquire|get)\((block=True)?\)")


class Activity(NamedTuple):
    wants_a_core: bool
    nanoseconds: int  # that it has run; 0 where the system does not tell
    queued: int  # nanoseconds for which it has waited for a core
    place: tuple[int, int]  # its frame and instruction
    timeout: float  # of the wait in which it seems to be; 0 where that is unknown
    hears_outside: bool  # something other than a thread may end that wait


def _wait_in(frame: FrameType) -> tuple[float, bool]:
    code = frame.f_code
    file = code.co_filename.replace("\\", "/").rpartition("/")[2]
    if (file, code.co_name) in _TIMED_WAITS:
        variables = frame.f_locals
        timeout = variables.get("timeout")
        is_limited = isinstance(timeout, int | float) and timeout >= 0
        seconds = float(timeout or 0) if is_limited else math.inf
        return seconds, file != "threading.py" and not _is_deaf_loop(frame)
    if (file, code.co_name) == ("socket.py", "accept"):
        return math.inf, True
    text = linecache.getline(code.co_filename, frame.f_lineno or 0)
    return math.inf if _ENDLESS_WAIT.search(text) else 0.0, False


def _is_deaf_loop(frame: FrameType) -> bool:
    """An event loop always listens to one socket of its own, through which threads wake it."""
    listener = frame.f_locals["self"]
    if frame.f_code.co_name == "get_events":
        return len(getattr(listener, "_registered", "unknown")) <= 1
    is_loop = frame.f_back is not None and frame.f_back.f_code.co_name == "_run_once"
    return is_loop and len(listener.get_map() or ()) <= 1


class Threads:
    def __init__(self) -> None:
        self.sleep, self.clock = time.sleep, time.monotonic  # tests may replace the module's
        self._open, self._pid = io.FileIO, os.getpid
        self._all, self._me = threading.enumerate, threading.get_ident
        # A thread that is there before the project, such as xdist's, is none of its business.
        self._foreign = set(threading.enumerate()) - {threading.main_thread()}
        self.overhead = 0.0  # the seconds that following lines has taken
        self._held: set[int] = set()
        self._yielding: set[int] = set()
        self._at_rest: dict[threading.Thread, Activity] = {}  # as `give_way` last left them

    def any_other(self) -> bool:
        return len(set(self._all()) - self._foreign) > 1

    def look(self, but: Collection[int] = ()) -> dict[threading.Thread, Activity]:
        frames, seen = sys._current_frames(), {}
        for thread in self._all():
            if thread.ident is None:  # it is just starting
                seen[thread] = Activity(True, 0, 0, (0, 0), 0.0, False)
            elif thread.ident in frames and thread.ident not in but and thread not in self._foreign:
                frame = frames[thread.ident]
                place = (address(frame.f_code), frame.f_lasti)
                seen[thread] = Activity(*self._scheduling(thread), place, *_wait_in(frame))
        return seen

    def _scheduling(self, thread: threading.Thread) -> tuple[bool, int, int]:
        """The first alone would not do: a thread that waits for the GIL looks asleep."""
        # In a fork, the main thread may still hold its parent's number.
        number = self._pid() if thread is threading.main_thread() else thread.native_id
        folder = f"/proc/self/task/{number}"
        try:
            with self._open(f"{folder}/stat") as status, self._open(f"{folder}/schedstat") as times:
                is_runnable = status.read().rpartition(b") ")[2].startswith(b"R")
                ran, queued, *_ = map(int, times.read().split())
                return is_runnable, ran, queued
        except (OSError, ValueError):  # it is just starting or ending, or the system does not tell
            return number is None, 0, 0

    def hold(self, seconds: float, is_over: Callable[[], bool], in_full: bool) -> None:
        """For these seconds, or until each other thread has ended or waits for this one."""
        self._held.add(self._me())
        began, first, overhead = self.clock(), self.look(self._held), self.overhead
        end, before = began + seconds, None
        while not is_over() and (left := end - self.clock()) > 0:
            self.sleep(min(left, POLL + (self.clock() - began) / 10, seconds / 10 + POLL))
            now = self.look(self._held)
            # What the others lose to the machine's load, or to our tracing, is no head start.
            queued = [each.queued - first.get(t, each).queued for t, each in now.items()]
            lost = max(max(queued, default=0) / 1e9, self.overhead - overhead)
            end = began + seconds + min(lost, seconds)
            stuck = all(not a.wants_a_core and a.timeout > GENEROUS for a in now.values())
            if stuck and now == before and not in_full:
                break
            before = now
        else:
            self.give_way()
        self._held.discard(self._me())

    def give_way(self) -> None:
        """Let the threads that want a core have a turn, as they would on an idle machine."""
        self._yielding.add(self._me())
        end = self.clock() + _LONGEST_QUEUE_FOR_A_CORE
        first = before = self.look(self._held | self._yielding)
        while before and first != self._at_rest and self.clock() < end:
            self.sleep(POLL)
            now = self.look(self._held | self._yielding)
            ran = sum(a.nanoseconds - first.get(t, a).nanoseconds for t, a in now.items())
            rest = now == before and not any(each.wants_a_core for each in now.values())
            self._at_rest = now if rest else {}
            if rest or ran > _TURN_NANOSECONDS or not any(a.nanoseconds for a in now.values()):
                break
            before = now
        self._yielding.discard(self._me())
