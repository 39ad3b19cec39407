"""Tell the project's code from the rest, and act only on what its lines do."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from types import FrameType
from typing import Any

from pytest_flakedetect.factors.base import Acted, Setting, hookimpl
from pytest_flakedetect.factors.tracing import SharedTracer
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


class AtSites(Setting):
    """For values that may end in "@file:line", once for each line at which alone to act."""

    def __init__(self, value: str, sites: Sites) -> None:
        self.value, *self.only = value.split("@")
        self.sites = sites
        self._lines: dict[str, None] = {}

    def acts_at(self, line: str | None) -> bool:
        if line is None or (self.only and line not in self.only):
            return False
        self._lines[line] = None
        return True

    def take(self) -> Acted:
        lines, self._lines = self._lines, {}
        return Acted([line for line in lines if line])


class Following(AtSites):
    """Sees each call of a test and its own fixtures. Nothing is patched, so mocks still win."""

    by_line = False

    def follow(self, frame: FrameType, event: str, arg: Any) -> Any:
        raise NotImplementedError

    @contextlib.contextmanager
    def _following(self) -> Iterator[None]:
        kind = "trace" if self.by_line else "profile"
        before = [(module, getattr(module, f"get{kind}")()) for module in (threading, sys)]
        for module, hook in before:
            shared = SharedTracer(self.follow, hook) if self.by_line and hook else None
            getattr(module, f"set{kind}")(shared or self.follow)
        try:
            yield
        finally:
            for module, hook in before:
                getattr(module, f"set{kind}")(hook if callable(hook) else None)

    @hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        with self._following():
            return (yield)

    @hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        # Following a plugin's fixture, such as Django's migrations, would only slow it down.
        with self._following() if fixturedef.baseid or self._is_own(fixturedef) else _NOTHING:
            return (yield)

    def _is_own(self, fixturedef: Any) -> bool:
        code = getattr(fixturedef.func, "__code__", None)
        return code is not None and self.sites.is_own(code.co_filename)


_NOTHING = contextlib.nullcontext()
