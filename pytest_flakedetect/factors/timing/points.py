"""See the points at which a thread, a task or a child process could be late.

The survey and the holds share this, so that a hold finds again what the survey has counted.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import socket
import stat
import sys
import threading
import weakref
from collections.abc import Callable, MutableMapping
from types import FrameType
from typing import Any

from pytest_flakedetect.addresses import address
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.timing.lines import Lines, Point
from pytest_flakedetect.factors.tracing import Tracer
from pytest_flakedetect.paths import is_standard


class Points(Lines):
    """Besides lines: starts, callbacks, timers, input and children. Nothing is patched."""

    def __init__(self, sites: Sites) -> None:
        super().__init__(sites)
        self._fstat = os.fstat
        self._standard |= {
            ("threading.py", "start"): self._on_thread_start,
            ("thread.py", "submit"): self._on_starting_call,
            ("thread.py", "__init__"): self._on_submit,
            ("thread.py", "run"): self._on_job,
            ("_base.py", "add_done_callback"): self._on_new_callback,
            ("_base.py", "_invoke_callbacks"): self._on_callbacks,
            ("base_events.py", "call_at"): self._on_new_timer,
            ("selectors.py", "select"): self._on_select,
            ("subprocess.py", "__init__"): self._on_new_child,
            ("process.py", "start"): self._on_new_child,
            ("process.py", "_bootstrap"): self._on_forked_child,
        }

    def begin_test(self) -> None:
        super().begin_test()
        self.has_children = False
        self.started_at: MutableMapping[threading.Thread, str] = weakref.WeakKeyDictionary()

    def filter_input(self, ready: list[tuple[selectors.SelectorKey, int]]) -> None:
        """It may take away what an event loop is about to be told."""

    # Threads, jobs and futures.

    def _announce(self, kind: str, subject: object, frame: FrameType) -> None:
        """Its turn is counted here, where the order does not depend on the machine."""
        if (line := self.sites.of(frame)) is not None:
            self._coming[address(subject)] = (*self._arrive(Point(kind, line)), self.actor())

    def _on_thread_start(self, frame: FrameType) -> Tracer | None:
        # A pool's thread may exist already, so it is the job that is late.
        if frame.f_back and frame.f_back.f_code.co_name == "_adjust_thread_count":
            return None
        thread = frame.f_locals.get("self")
        self._announce("start", thread, frame)
        if isinstance(thread, threading.Thread) and type(thread).__hash__ is object.__hash__:
            self.started_at[thread] = self.sites.of(frame) or ""
        return self._on_starting_call(frame)

    def _on_starting_call(self, frame: FrameType) -> Tracer | None:
        """What it starts may end before the caller has stored the thread or the future."""
        if not (line := self.sites.of(frame)):
            return None
        return self._on_return(lambda _: self.reach(*self._arrive(Point("starter", line)), None))

    def _on_submit(self, frame: FrameType) -> None:
        if type(job := frame.f_locals.get("self")).__name__ == "_WorkItem":
            self._announce("start", job, frame)

    def _on_job(self, frame: FrameType) -> None:
        if type(job := frame.f_locals.get("self")).__name__ == "_WorkItem":
            self._begin_work(job)

    def _on_new_callback(self, frame: FrameType) -> None:
        if frame.f_back and not is_standard(frame.f_back.f_code.co_filename):
            self._announce("callback", frame.f_locals.get("self"), frame)

    def _on_callbacks(self, frame: FrameType) -> None:
        if coming := self._coming.pop(address(frame.f_locals.get("self")), None):
            self.reach(*coming)

    # Event loops and child processes.

    def _on_return(self, action: Callable[[Any], None]) -> Tracer:
        def tracer(frame: FrameType, event: str, arg: Any) -> None:
            if event == "return":
                action(arg)

        return tracer

    def _on_new_timer(self, frame: FrameType) -> Tracer:
        point, loop = Point("timer", self.sites.of(frame) or ""), frame.f_locals["self"]
        return self._on_return(
            lambda timer: self.reach(*self._arrive(point), (timer, loop)) if timer else None
        )

    def _on_select(self, frame: FrameType) -> Tracer | None:
        if not (frame.f_back and frame.f_back.f_code.co_name == "_run_once"):
            return None
        if self.threads.any_other():
            self.reach(*self._arrive(Point("wake")), None)
        return self._on_return(self._on_input)

    def _on_input(self, ready: list[tuple[selectors.SelectorKey, int]] | None) -> None:
        self.filter_input(ready or [])
        for key, events in list(ready or ()):
            if events & selectors.EVENT_READ and self._may_be_late(key.fd):
                self.reach(*self._arrive(Point("input")), key.fd)
                self.filter_input(ready or [])

    def _may_be_late(self, descriptor: int) -> bool:
        """What a process sends itself through a pipe or a pair of sockets arrives at once."""
        with contextlib.suppress(OSError):
            if not stat.S_ISSOCK(self._fstat(descriptor).st_mode):
                return self.has_children
            borrowed = socket.SocketType(fileno=descriptor)
            try:
                # Windows makes its pairs of sockets from two on the network.
                return os.name != "nt" and borrowed.family in (socket.AF_INET, socket.AF_INET6)
            finally:
                borrowed.detach()
        return False

    def _on_new_child(self, frame: FrameType) -> Tracer | None:
        child, line = frame.f_locals.get("self"), self.sites.of(frame.f_back)
        is_process = any(each.__name__ in ("Popen", "BaseProcess") for each in type(child).__mro__)
        self.has_children |= is_process
        if line is None or not is_process:  # `subprocess.run` waits for its child
            return None
        arrival = self.last_child = self._arrive(Point("child", line))

        def on_started(_: object) -> None:
            if pid := getattr(child, "pid", None):  # it has none if it could not be started
                self.reach(*arrival, pid)

        return self._on_return(on_started)

    def _on_forked_child(self, frame: FrameType) -> None:
        """It is running already when its parent learns its id, so it holds itself."""
        if self.last_child:
            self.reach(*self.last_child, None)
        sys.settrace(None)
