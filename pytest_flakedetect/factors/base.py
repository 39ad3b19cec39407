"""What a factor is: one thing that we can set, and that a test's outcome may follow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

import pluggy

from pytest_flakedetect.model import Note

if TYPE_CHECKING:
    import pytest

    from pytest_flakedetect.factors.sites import Sites

# Not pytest's own, since the command reads factors too, and importing pytest would double its time.
hookimpl = pluggy.HookimplMarker("pytest")


class Contact(NamedTuple):
    """How one test, or the import of one file, touched a factor."""

    calls: Mapping[str, int]  # by the watched function's name
    lines: Sequence[str] = ()  # the project's own, as "file:line"
    direct: Mapping[str, int] = {}  # those made by the project, or by a library's thin wrapper

    def joined(self, other: Contact) -> Contact:
        calls = Counter(self.calls) + Counter(other.calls)
        direct = Counter(self.direct) + Counter(other.direct)
        return Contact(calls, list(dict.fromkeys((*self.lines, *other.lines))), direct)


class Aim(NamedTuple):
    """What else is known of a test that is to be probed."""

    usual: str | None = None  # the factor's value in the rounds
    at_import: bool = False  # some import touches the factor
    has_passed: bool = True
    has_failed: bool = False
    repeats: int = 0  # how often its body may run in one process


class Acted(NamedTuple):
    """What a setting did during one test."""

    lines: Sequence[str] = ()
    value: str | None = None  # the one that failed it, where the job's stands for many


class Refined(NamedTuple):
    value: str
    notes: tuple[Note, ...] = ()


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

    def take(self) -> Acted | None:
        """Called after each test."""
        return None


class Factor:
    """The defaults suit a factor that probes provoke. Values are text, as in --flake-with."""

    name: str  # in options, and as a cause
    # Provoked: plain pytest could not meet these values here and now, so a failure is `fragile`.
    provoked = True
    is_chance = False  # it differs by itself from run to run, so more rounds may show a failure
    watches = ""  # a pattern for the functions that touch it, such as "time.localtime"
    noun = ""  # one value, in "3 time zones"
    verb = ""  # what a line that touches it does
    advice = ""  # the usual honest repair

    def unavailable(self) -> str | None:
        """Why it cannot be set on this machine."""
        return None

    def is_touched_by(self, code: CodeType) -> bool:
        """For what no call shows. The code is the project's, and has run."""
        return False

    def check(self, value: str) -> None:
        """Raise ValueError, with what to give instead, for a value that cannot be set."""

    def needs_control(self, value: str) -> bool:
        """Whether setting it fakes something, which may itself break a test."""
        return self.provoked

    def needs_guard(self, value: str) -> bool:
        """Whether sound code may do harm under it that no plain run would, as on a false date."""
        return False

    def bears_on_imports(self, value: str) -> bool:
        return True

    def delay(self, value: str) -> float:
        """The nominal seconds that it adds to a test."""
        return 0.0

    def variables(self, value: str) -> dict[str, str]:
        """What the environment must hold when the interpreter starts."""
        return {}

    def start_key(self, value: str, shaped_imports: bool) -> Hashable:
        """Equal for the values that forks of one interpreter can have."""
        return None

    def setting(self, value: str, sites: Sites) -> Setting:
        return Setting()

    def values(self, contact: Contact, aim: Aim) -> Sequence[str]:
        """What probes try on a test with this contact, the likeliest first."""
        return ()

    def controls(self, value: str) -> Sequence[str]:
        """Values that use the same machinery, and under which a test that fails here may pass."""
        return ()

    def neighbours(self, value: str) -> Sequence[str]:
        """Where a repair may merely have moved the failure to."""
        return self.values(Contact({}), Aim())

    def here(self) -> str | None:
        """The value that stands for this machine as it is now."""
        return None

    def narrowed(self, value: str, lines: Sequence[str]) -> str | None:
        """The value that acts at these lines alone, if there is one."""
        return None

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined | None:
        """The most telling value that still fails the test. None if our faking is to blame.

        `contact.lines` are those to which the value could be narrowed.
        """
        return Refined(value)

    def describe(self, value: str) -> str:
        """Such as "fails in the time zone UTC"."""
        raise NotImplementedError

    def replay_option(self, value: str) -> str | None:
        return f"--flake-with={self.name}={value}"
