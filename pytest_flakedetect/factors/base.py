"""What a factor is: one thing that we can set, and that a test's outcome may follow."""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pluggy

from pytest_flakedetect.model import Cause

if TYPE_CHECKING:
    import pytest

# Not pytest's own, since the command reads factors too, and importing pytest would double its time.
hookimpl = pluggy.HookimplMarker("pytest")


class Contact(NamedTuple):
    """How one test, or the import of one file, touched a factor."""

    calls: Mapping[str, int]  # by the watched function's name
    lines: Sequence[str] = ()  # the project's own, as "file:line"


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

    def after_fork(self) -> None:
        pass

    def begin(self, config: pytest.Config, value: str) -> None:
        """The tests are about to run under this value."""

    def was_used(self) -> bool:
        """Whether the last test touched the factor in a way that no watched call shows."""
        return False


class Factor:
    """The defaults suit a factor that probes provoke. Values are text, as in --flake-with."""

    cause: Cause  # whose value is the factor's name
    # Provoked: plain pytest could not meet these values here and now, so a failure is `fragile`.
    provoked = True
    watches = ""  # a pattern for the functions that touch it, such as "time.localtime"
    noun = ""  # one value, in "3 time zones"
    verb = ""  # what a line that touches it does
    advice = ""  # the usual honest repair

    @property
    def name(self) -> str:
        return self.cause.value

    def unavailable(self) -> str | None:
        """Why it cannot be set on this machine."""
        return None

    def check(self, value: str) -> None:
        """Raise ValueError, with what to give instead, for a value that cannot be set."""

    def variables(self, value: str) -> dict[str, str]:
        """What the environment must hold when the interpreter starts."""
        return {}

    def start_key(self, value: str, shaped_imports: bool) -> Hashable:
        """Equal for the values that forks of one interpreter can have."""
        return None

    def setting(self, value: str) -> Setting:
        return Setting()

    def values(self, contact: Contact, usual: str | None, rng: random.Random) -> Sequence[str]:
        """What probes try on a test with this contact, the likeliest first."""
        return ()

    def controls(self, value: str) -> Sequence[str]:
        """Values that use the same machinery, and under which a test that fails here may pass."""
        return ()

    def here(self) -> str | None:
        """The value that stands for this machine as it is now."""
        return None

    def refine(self, value: str, fails: Callable[[str], bool]) -> str:
        """The most telling value that still fails the test."""
        return value

    def describe(self, value: str) -> str:
        """The words that follow "fails"."""
        raise NotImplementedError

    def replay_option(self, value: str) -> str | None:
        return f"--flake-with={self.name}={value}"
