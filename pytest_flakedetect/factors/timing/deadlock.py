"""Fail a test whose threads all wait or poll for each other, without waiting out a timeout."""

from __future__ import annotations

import _thread
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping

from pytest_flakedetect.factors.sites import is_machinery
from pytest_flakedetect.factors.timing.polling import PollWatch
from pytest_flakedetect.factors.timing.threads import Activity, Threads
from pytest_flakedetect.factors.timing.touches import line_at

EVERY_THREAD_WAITS = "every thread waits, and none is left to wake it"
_POLL = 0.05
# The second is for a system that does not tell whether a thread runs.
_STILL_POLLS, _STILL_POLLS_UNSEEN = 6, 40
# A loop that counts its turns ends by itself. Its control gives up sooner, so that a mere delay
# cannot carry it across the limit.
_POLLING_POLLS, _POLLING_POLLS_OF_A_CONTROL = 40, 20
# In seconds. A wait with such a timeout is meant to end in another way.
_TESTS_LAST_RESORT, _OTHERS_LAST_RESORT = 10, 60
# Programs ignore this signal. Windows has none that interrupts a wait for a lock.
_SIGNAL = getattr(signal, "SIGURG", None)


class Hang(BaseException):
    """It is no Exception, so that the project's code does not swallow it."""


class DeadlockWatch:
    """Make it in the main thread."""

    def __init__(self, threads: Threads, is_control: bool) -> None:
        self._threads = threads
        self._patience = _POLLING_POLLS_OF_A_CONTROL if is_control else _POLLING_POLLS
        self._polling = PollWatch(threads.sleep)
        self._start_thread = _thread.start_new_thread  # `threading` does not count such a thread
        self._watching: object = None
        self._message = ""
        self._is_able = (
            _SIGNAL is not None and threading.current_thread() is threading.main_thread()
        )
        if _SIGNAL is not None and self._is_able:
            signal.signal(_SIGNAL, self._interrupt)

    def start(self) -> None:
        if self._is_able and self._watching is None:
            self._watching = object()
            self._start_thread(self._watch, (self._watching,))

    def stop(self) -> None:
        self._watching = None
        self._polling.end()
        self._polling = PollWatch(self._threads.sleep)

    def _watch(self, token: object) -> None:
        main = threading.main_thread()
        before: Mapping[threading.Thread, Activity] = {}
        still = polling = 0
        while self._watching is token:
            now = self._threads.look()
            still = still + 1 if now == before and _are_stuck(now) else 0
            others = {thread: each for thread, each in now.items() if thread is not main}
            is_alone = others.items() <= before.items() and _are_stuck(others)
            polling = polling + _is_asleep(main) if is_alone else 0
            is_seen = all(each.nanoseconds for each in now.values())
            if still >= (_STILL_POLLS if is_seen else _STILL_POLLS_UNSEEN):
                self._fail(EVERY_THREAD_WAITS, now)
                still = 0
            elif polling >= self._patience and self._polling.is_in_vain:
                self._fail("the test polls, and no thread is left to change what it sees", now)
                polling = 0
            elif polling >= _STILL_POLLS and not self._polling.has_begun:
                self._signal_the_test()
            before = now
            self._threads.sleep(_POLL)

    def _fail(self, why: str, threads: Mapping[threading.Thread, Activity]) -> None:
        self._message = "\n".join((why, *_stacks(threads)))
        # The others may never end, and Python would wait for them as it exits.
        vars(threading)["_shutdown"] = lambda: None
        self._signal_the_test()

    def _signal_the_test(self) -> None:
        if _SIGNAL:
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)

    def _interrupt(self, *_: object) -> None:
        __tracebackhide__ = True
        message, self._message = self._message, ""
        if message:
            raise Hang(message)
        if self._watching:
            self._polling.begin()


def _is_asleep(thread: threading.Thread) -> bool:
    frame = sys._current_frames()[thread.ident or 0]
    return line_at(frame.f_code.co_filename, frame.f_lineno or 0).sleeps


def _are_stuck(threads: Mapping[threading.Thread, Activity]) -> bool:
    def limit(thread: threading.Thread) -> float:
        return _TESTS_LAST_RESORT if thread is threading.main_thread() else _OTHERS_LAST_RESORT

    return all(
        each.timeout >= limit(thread) and not (each.wants_a_core or each.hears_outside)
        for thread, each in threads.items()
    )


def _stacks(threads: Mapping[threading.Thread, Activity]) -> Iterator[str]:
    frames = sys._current_frames()
    for thread in threads:
        stack = traceback.extract_stack(frames[thread.ident or 0])
        ours = [place for place, each in enumerate(stack) if _is_start(each)]
        shown = traceback.format_list(stack[max(ours, default=-1) + 1 :] or stack[-1:])
        yield f"{thread.name}:\n{''.join(shown).rstrip()}"


def _is_start(frame: traceback.FrameSummary) -> bool:
    """Each stack begins with frames of pytest's or of `threading`, which tell nothing."""
    return is_machinery(frame.filename) or frame.name == "_bootstrap_inner"
