"""How a factor's value is put into force in a process."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

import pluggy

from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.tracing import SharedTracer

if TYPE_CHECKING:
    import pytest

# Not pytest's own, since the command reads factors too, and importing pytest would double its time.
hookimpl = pluggy.HookimplMarker("pytest")


class Suggestion(NamedTuple):
    """A value that is worth a probe."""

    rank: int  # the likeliest is 0
    value: str
    seconds: float  # that it adds to the test


class Intervention(NamedTuple):
    """What a setting did during one test."""

    lines: Sequence[str] = ()
    value: str | None = None  # the one that failed it, where the job's stands for many
    suggestions: Sequence[Suggestion] = ()
    notes: Sequence[Sequence[str]] = ()  # on the failure: each a note's kind, and then its fields
    is_telling: bool = False  # what it saw suggests that the failure was its doing


class Setting:
    """A factor's hold on one process, which lasts to its end. It is a pytest plugin too.

    Where the process is a job's own, or a replay, it is made before the first conftest.py is
    imported. In a fork it is made, or moved to its value, just before the tests.
    """

    def configure(self, config: pytest.Config) -> None:
        """Called before other plugins configure themselves."""

    def collected(self) -> bool:
        """Whether what was imported depends on the value."""
        return False

    def before_forks(self) -> None:
        pass

    def after_fork(self) -> None:
        pass

    def begin(self, config: pytest.Config, value: str) -> None:
        """The tests are about to run under this value."""

    def used(self) -> Sequence[str]:
        """The ways in which the last test touched the factor that no watched call shows."""
        return ()

    def take(self) -> Intervention | None:
        """Called after each test."""
        return None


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

    def take(self) -> Intervention:
        lines, self._lines = self._lines, {}
        return Intervention([line for line in lines if line])


class Tracing(AtSites):
    """Sees each call of a test and its own fixtures. Nothing is patched, so mocks still win."""

    by_line = False

    def follow(self, frame: FrameType, event: str, arg: Any) -> Any:
        raise NotImplementedError

    def share_hook(self, module: Any) -> Any:
        """Follow this thread (`sys`) or new ones (`threading`). Gives the hook to put back."""
        kind = "trace" if self.by_line else "profile"
        hook = getattr(module, f"get{kind}")()
        if self.follow not in (hook, getattr(hook, "ours", None)):
            shared = SharedTracer(self.follow, hook) if self.by_line and hook else None
            getattr(module, f"set{kind}")(shared or self.follow)
        return hook if callable(hook) else None

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        before = [(module, self.share_hook(module)) for module in (threading, sys)]
        try:
            yield
        finally:
            for module, hook in before:
                (module.settrace if self.by_line else module.setprofile)(hook)

    @hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        with self.tracing():
            return (yield)

    @hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        # Tracing a plugin's fixture, such as Django's migrations, would only slow it down.
        with self.tracing() if fixturedef.baseid or self._is_own(fixturedef) else _NOTHING:
            return (yield)

    def _is_own(self, fixturedef: Any) -> bool:
        code = getattr(fixturedef.func, "__code__", None)
        return code is not None and self.sites.is_own(code.co_filename)


_NOTHING = contextlib.nullcontext()
