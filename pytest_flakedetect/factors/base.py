"""What a factor is: one thing that we can set, and that a test's outcome may follow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from types import CodeType
from typing import NamedTuple

from pytest_flakedetect.factors.setting import Setting
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.model import Note


class Contact(NamedTuple):
    """How one test, or the import of one file, touched a factor."""

    calls: Mapping[str, int]  # by the watched function's name
    lines: Sequence[str] = ()  # the project's own, as "file:line"
    direct: Mapping[str, int] = {}  # those made by the project, or by a library's thin wrapper

    def joined(self, other: Contact) -> Contact:
        calls = Counter(self.calls) + Counter(other.calls)
        direct = Counter(self.direct) + Counter(other.direct)
        return Contact(calls, list(dict.fromkeys((*self.lines, *other.lines))), direct)


def named(owner: str, functions: str) -> frozenset[str]:
    """The full names of these functions of one module or built-in class."""
    return frozenset(f"{owner}.{function}" for function in functions.split())


def calls_to(calls: Mapping[str, int], functions: Collection[str]) -> int:
    return sum(count for name, count in calls.items() if name in functions)


class Target(NamedTuple):
    """What else is known of a test that is to be probed."""

    usual: str | None = None  # the factor's value in the rounds
    at_import: bool = False  # some import touches the factor
    has_passed: bool = True
    has_failed: bool = False
    repeats: int = 0  # how often its body may run in one process


class Refined(NamedTuple):
    value: str
    notes: tuple[Note, ...] = ()


class Words(NamedTuple):
    noun: str  # one value, as in "3 time zones"
    verb: str  # what a line that touches the factor does
    advice: str  # the usual honest repair


class Needs(NamedTuple):
    """What a run under one value takes."""

    control: bool = True  # the value fakes something, which may itself break a test
    guard: bool = False  # sound code may do harm under it that no plain run would
    own_imports: bool = True  # if the project's imports touch the factor
    seconds: float = 0.0  # the nominal work that it adds to a test
    wait: float = 0.0  # and the nominal seconds that it adds without using a core
    offline: bool = False  # it keeps the test from its remote hosts
    last_resort: bool = False  # any other value that fails the test explains it better


class Factor:
    """Values are text, as in --flake-with. Each factor has the first seven members."""

    name: str  # in options, and as a cause
    words: Words
    watches: frozenset[str]  # the functions that touch it, as `engine.sensing` names them

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        """What probes try on a test with this contact, the likeliest first."""
        return ()

    def controls(self, value: str) -> Sequence[str]:
        """Values that use the same machinery, and under which a test that fails here may pass.

        There are none where a control would do harm. The rounds that passed then stand for it.
        """
        return ()

    def setting(self, value: str, sites: Sites) -> Setting:
        return Setting()

    def describe(self, value: str) -> str:
        """Such as "fails in the time zone UTC"."""
        raise NotImplementedError

    # The rest is optional.

    provoked = True  # plain pytest does not meet its values here and now, so a failure is `fragile`
    is_chance = False  # it differs by itself from run to run, so more rounds may show a failure

    def unavailable(self) -> str | None:
        """Why it cannot be set on this machine."""
        return None

    def touches_in(self, code: CodeType) -> Sequence[str]:
        """The ways in which code of the project's, which has run, touches it that no call shows."""
        return ()

    def touches_in_library(self, code: CodeType) -> Sequence[str]:
        """The same for an installed library's code, which the project's has led to."""
        return ()

    def watcher(self, sites: Sites) -> Setting | None:
        """For the watched round: its `used` tells of contact that no function's name shows."""
        return None

    def earlier_tests(self, value: str, contact: Contact) -> tuple[str, ...]:
        """The tests that a probe of this value runs first."""
        return ()

    def check(self, value: str) -> None:
        """Raise ValueError, with what to give instead, for a value that cannot be set."""

    def needs(self, value: str) -> Needs:
        return Needs()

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

    def neighbours(self, value: str) -> Sequence[str]:
        """Where a repair may merely have moved the failure to."""
        return self.values(Contact({}), Target())


class Seed(Factor):
    """A factor that every round varies, and that an interpreter may be bound to from its start."""

    provoked = False

    def needs(self, value: str) -> Needs:
        return Needs(control=False)

    def variables(self, value: str) -> dict[str, str]:
        """What the environment must hold when the interpreter starts."""
        return {}

    def start_key(self, value: str, shaped_imports: bool) -> Hashable:
        """Equal for the values that forks of one interpreter can have."""
        raise NotImplementedError

    def replay_options(self, value: str) -> list[str]:
        return []
