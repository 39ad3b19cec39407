"""Trace beside coverage or a debugger, although a thread has only one trace function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

Tracer = Callable[[FrameType, Any, Any], Any]

# After a trace function, Python writes the frame's variables back as `f_locals` last saw them,
# which undoes what other threads have since done to a shared one. So reading it must come last.
WRITES_LOCALS_BACK = sys.version_info < (3, 13)


class SharedTracer:
    """Tells every event to the trace function that was there before us, and then to ours."""

    def __init__(self, ours: Tracer, theirs: Tracer) -> None:
        self.ours, self._theirs = ours, theirs

    def __call__(self, frame: FrameType, event: str, arg: Any) -> Any:
        theirs = self._theirs(frame, event, arg)
        # Coverage puts itself back at each call, and makes a new tracer for each new thread.
        if (usurper := sys.gettrace()) is not self:
            sys.settrace(SharedTracer(self.ours, usurper) if usurper else self.ours)
        ours = self.ours(frame, event, arg)
        if ours is None or theirs is None:
            return ours or theirs

        def in_frame(frame: FrameType, event: str, arg: Any) -> Any:
            theirs(frame, event, arg)
            ours(frame, event, arg)
            if WRITES_LOCALS_BACK:
                frame.f_locals  # noqa: B018
            return in_frame

        frame.f_trace_lines = True  # coverage turns this off in a file that it does not measure
        return in_frame
