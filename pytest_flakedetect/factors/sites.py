"""Tell the project's code from the rest."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from types import FrameType

from pytest_flakedetect.paths import is_installed

# What these do for a test is not the test's own doing.
_NOT_THE_TESTS = re.compile(
    r"[/\\](_pytest|pluggy|pytest_\w+|xdist|coverage|hypothesis|logging|importlib|unittest)[/\\.]"
    r"|<frozen importlib|[/\\](tempfile|subprocess|linecache|traceback|warnings)\.py"
)


@functools.cache
def is_machinery(file: str) -> bool:
    return _NOT_THE_TESTS.search(file) is not None


def at(value: str, lines: Sequence[str]) -> str:
    return "@".join((value, *lines))


class Sites:
    def __init__(self, root: str) -> None:
        self._root = os.path.join(root, "")
        self._separator = os.sep  # pyfakefs replaces the module

    def is_own(self, file: str) -> bool:
        return file.startswith(self._root) and not is_installed(file)

    def name(self, file: str, line: int) -> str:
        return f"{file[len(self._root) :].replace(self._separator, '/')}:{line}"

    def path(self, line: str) -> str:
        """The file of a line that `name` has given."""
        return self._root + line.rpartition(":")[0].replace("/", self._separator)

    def of(self, frame: FrameType | None) -> str | None:
        """The project's line on whose behalf the frame runs; "" in a library's own thread."""
        while frame is not None:
            file = frame.f_code.co_filename
            if self.is_own(file):
                return self.name(file, frame.f_lineno)
            if is_machinery(file):
                return None
            frame = frame.f_back
        return ""
