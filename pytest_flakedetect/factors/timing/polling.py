"""Tell whether the test's thread polls for something that only another thread could bring."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

# Their functions, and their classes' methods, see nothing but this process's memory.
_IN_MEMORY = frozenset({"builtins", "_thread", "_queue", "collections", "_collections"})
_TURNS_TO_BE_SURE = 10


class PollWatch:
    """Call `begin` in the thread that polls."""

    def __init__(self, sleep: Callable[[float], None]) -> None:
        self.has_begun = False
        self._sleep = sleep
        self._turns = 0
        self._looks_outside = False

    def begin(self) -> None:
        self.has_begun = True
        if sys.getprofile() is None:
            sys.setprofile(self._on_call)

    def end(self) -> None:
        if sys.getprofile() == self._on_call:
            sys.setprofile(None)

    @property
    def is_in_vain(self) -> bool:
        return self._turns >= _TURNS_TO_BE_SURE and not self._looks_outside

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        """A clock, a file or a socket may yet end the loop."""
        if event != "c_call":
            return
        if function is self._sleep:
            self._turns += 1
            return
        owner = function.__self__
        kind = owner if isinstance(owner, type) else type(owner)
        self._looks_outside |= (function.__module__ or kind.__module__) not in _IN_MEMORY
