"""Notice a test that takes far longer than it has before, and know a hang when it comes again."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_flakedetect.paths import is_inside, is_installed
from pytest_flakedetect.text import duration

# Each allowance is some seconds, and then this many times what the test has taken before.
TIMES_AS_LONG = 10
OVERDUE_SECONDS = 1.0
NAMED_SECONDS, NAMED_SECONDS_AT_FIRST = 5.0, 30.0
EXPERIMENT_SECONDS = 20.0
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_MACHINERY = re.compile(r'(?m)^  File ".*[/\\](_pytest|pluggy|pytest_flakedetect)[/\\].*\n')


class Frame(NamedTuple):
    file: str  # from the project's top
    line: int
    function: str


def own_frames(stacks: str, project: str) -> list[Frame]:
    """The project's frames in the main thread, innermost first. faulthandler prints that last."""
    main_thread = stacks.rpartition("(most recent call first)")[2]
    return [
        Frame(os.path.relpath(file, project), int(line), function)
        for file, line, function in _FRAME.findall(main_thread)
        if is_inside(file, project) and not is_installed(file)
    ]


def without_machinery(log: str) -> str:
    """The frames of pytest and of this plugin would bury the few that tell."""
    return _MACHINERY.sub("", log)


class Hang(NamedTuple):
    place: str  # the project's innermost function, since a loop that polls has no one line
    is_proved: bool  # it outlasted the user's own timeout


@dataclass
class Hangs:
    say: Callable[[str], None] = lambda line: None
    known: dict[str, Hang] = field(default_factory=dict)
    longest: float = 0.0  # the seconds of the slowest execution in a round
    given_up: set[str] = field(default_factory=set)  # tests that did not end in an experiment
    overdue_at_interrupt: set[str] = field(default_factory=set)
    _seconds: dict[str, float] = field(default_factory=dict)  # each test's slowest in a round
    _deadlocked: set[str] = field(default_factory=set)
    _named: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)

    def ended(self, test: str, seconds: float) -> None:
        if seconds > self._seconds.get(test, -1.0):
            self._seconds[test] = seconds
            self.longest = max(self.longest, seconds)

    def is_overdue(self, test: str, seconds: float, allowance: float = OVERDUE_SECONDS) -> bool:
        return seconds > allowance + TIMES_AS_LONG * self._seconds.get(test, self.longest)

    def may_be_deadlocked(self, test: str, seconds: float) -> bool:
        """The first time, a short timeout of the user's own gets the chance to end it."""
        allowance = OVERDUE_SECONDS if test in self._deadlocked else NAMED_SECONDS
        return self.is_overdue(test, seconds, allowance)

    def repeatable_by(self, test: str) -> list[Hang]:
        """Another test's hang counts only for a test whose usual time is known."""
        if test in self.known:
            return [self.known[test]]
        return list(self.known.values()) if test in self._seconds else []

    def name_if_slow(self, test: str, seconds: float, timeout: float) -> None:
        before = self._seconds.get(test)
        allowance = NAMED_SECONDS_AT_FIRST if before is None else NAMED_SECONDS
        if test not in self._named and self.is_overdue(test, seconds, allowance):
            self._named.add(test)
            usual = "" if before is None else f", and has taken at most {before:.2f}s before"
            self.say(
                f"{test} is still running after {duration(seconds)}{usual}. It is stopped after "
                f"{duration(timeout)}; --flake-timeout sets a limit"
            )

    def name_deadlock(self, test: str) -> None:
        if test not in self._deadlocked:
            self._deadlocked.add(test)
            self.say(f"{test} hangs with no thread left to wake it, so it is stopped")

    def interrupted(self, test: str, seconds: float, where: str) -> None:
        place = f", at {where}" if where else ""
        how_long = f" for {duration(seconds)}" if seconds >= 1 else ""
        self.warnings.append(f"at the interrupt, {test} was running{how_long}{place}")
        if self.is_overdue(test, seconds):
            self.overdue_at_interrupt.add(test)
