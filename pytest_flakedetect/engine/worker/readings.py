"""Notice who opens a data file, through Python's audit events."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from os import fsdecode  # by name, since a test may replace what the module holds
from os.path import abspath, basename, join
from typing import Any

from pytest_flakedetect.engine.messages import Read
from pytest_flakedetect.engine.worker.effects import fixture_at_work
from pytest_flakedetect.paths import is_installed

_EVENTS = frozenset(("open", "sqlite3.connect", "subprocess.Popen"))


class Readings:
    """Listens from its making until `stop`."""

    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        """`is_wanted` gets a file's name without its folder."""
        self._is_wanted = is_wanted
        self._found: dict[Read, None] = {}
        self._listening = True
        sys.addaudithook(self._hear)

    def stop(self) -> None:
        self._listening = False

    def take(self) -> list[Read]:
        found, self._found = self._found, {}
        return list(found)

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _EVENTS and self._listening:
            try:
                for path in _paths(event, args):
                    if self._is_wanted(basename(path)):
                        self._note(abspath(path))
            except Exception:  # raising here would fail the test's own call
                return

    def _note(self, path: str) -> None:
        opener = importing = ""
        for frame, _ in traceback.walk_stack(None):
            code = frame.f_code
            if not is_installed(code.co_filename) and not code.co_filename.startswith("<"):
                opener = opener or code.co_filename
                if code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
                    importing = code.co_filename
                    break
        self._found[Read(path, opener, importing, fixture_at_work()[1])] = None


def _paths(event: str, args: tuple[Any, ...]) -> Iterator[str]:
    if event == "subprocess.Popen":
        # What a child opens cannot be seen, but what it is told to open can.
        _, command, folder, _ = args
        for argument in [command] if isinstance(command, str) else command:
            for word in (fsdecode(argument), *fsdecode(argument).split()):
                yield join(fsdecode(folder or ""), word.rpartition("=")[2])
    elif not isinstance(args[0], int) and not (event == "open" and args[2] & os.O_WRONLY):
        yield fsdecode(args[0])
