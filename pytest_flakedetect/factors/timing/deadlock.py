"""Fail a test whose threads all wait for each other, without waiting out a timeout."""

from __future__ import annotations

import _thread
import signal
import sys
import threading
import traceback
from collections.abc import Mapping

from pytest_flakedetect.factors.sites import is_machinery
from pytest_flakedetect.factors.timing.threads import Activity, Threads

_POLL = 0.05
# The second is for a system that does not tell whether a thread runs.
_STILL_POLLS, _STILL_POLLS_UNSEEN = 6, 40
# In seconds. A wait with such a timeout is meant to end in another way.
_TESTS_LAST_RESORT, _OTHERS_LAST_RESORT = 10, 60
# Programs ignore this signal. Windows has none that interrupts a wait for a lock.
_SIGNAL = getattr(signal, "SIGURG", None)


class Hang(BaseException):
    """It is no Exception, so that the project's code does not swallow it."""


class DeadlockWatch:
    """Make it in the main thread."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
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

    def _watch(self, token: object) -> None:
        before, still = None, 0
        while self._watching is token:
            now = self._threads.look()
            still = still + 1 if now == before and _are_stuck(now) else 0
            is_seen = all(each.nanoseconds for each in now.values())
            if _SIGNAL and still >= (_STILL_POLLS if is_seen else _STILL_POLLS_UNSEEN):
                self._message, still = _stacks(now), 0
                # The others may never end, and Python would wait for them as it exits.
                vars(threading)["_shutdown"] = lambda: None
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            before = now
            self._threads.sleep(_POLL)

    def _interrupt(self, *_: object) -> None:
        __tracebackhide__ = True
        message, self._message = self._message, ""
        if message:
            raise Hang(message)


def _are_stuck(threads: Mapping[threading.Thread, Activity]) -> bool:
    def limit(thread: threading.Thread) -> float:
        return _TESTS_LAST_RESORT if thread is threading.main_thread() else _OTHERS_LAST_RESORT

    return all(
        each.timeout >= limit(thread) and not (each.wants_a_core or each.hears_outside)
        for thread, each in threads.items()
    )


def _stacks(threads: Mapping[threading.Thread, Activity]) -> str:
    frames, parts = sys._current_frames(), ["every thread waits, and none is left to wake it"]
    for thread in threads:
        stack = traceback.extract_stack(frames[thread.ident or 0])
        ours = [place for place, each in enumerate(stack) if _is_start(each)]
        shown = traceback.format_list(stack[max(ours, default=-1) + 1 :] or stack[-1:])
        parts.append(f"{thread.name}:\n{''.join(shown).rstrip()}")
    return "\n".join(parts)


def _is_start(frame: traceback.FrameSummary) -> bool:
    """Each stack begins with frames of pytest's or of `threading`, which tell nothing."""
    return is_machinery(frame.filename) or frame.name == "_bootstrap_inner"
