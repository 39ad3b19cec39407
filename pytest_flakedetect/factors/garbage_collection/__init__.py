"""The moment at which the collector frees objects that refer to each other.

Under every value it holds still, but for one run in each test. "runs@file:line" puts that run
just before the line, "step:N" before the test function's N-th line, and "waits" leaves it out.
"""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Refined, Target, Words
from pytest_flakedetect.factors.garbage_collection.watching import (
    AFTER,
    OWN_GARBAGE,
    GarbageWatcher,
    function_of,
    hold_collector_still,
    names_by_line,
)
from pytest_flakedetect.factors.setting import Intervention, Setting, Tracing, hookimpl
from pytest_flakedetect.factors.sites import Sites, at

if TYPE_CHECKING:
    import pytest

RUNS, STEP, WAITS = "runs", "step:", "waits"
MOST_STEPS, STEPS_OF_A_SLOW_TEST = 10, 3
_VALUE = re.compile(rf"{RUNS}@.+:\d+|{STEP}[1-9]\d*|{WAITS}")


def _steps(lines: int, most: int) -> list[str]:
    """Evenly spread, from the last line back. Before the first, there is nothing to disturb."""
    stride = max(1, -(-(lines - 1) // most))
    return [f"{STEP}{number}" for number in range(lines, 1, -stride)]


def _after_earlier_tests(contact: Contact) -> dict[str, str]:
    """Each value, with the test whose garbage it is to collect."""
    parts = (way.partition(AFTER) for way in contact.calls if AFTER in way)
    return {at(RUNS, [line]): test for line, _, test in parts}


class GarbageCollection(Factor):
    name = "garbage-collection"
    watches: frozenset[str] = frozenset()  # no call shows that garbage is left
    words = Words(
        noun="collector run",
        verb="",
        advice="call gc.collect() before the first reading, or keep or close the object yourself",
    )

    def unavailable(self) -> str | None:
        return None if sys.implementation.name == "cpython" else "it needs CPython's collector"

    def watcher(self, sites: Sites) -> Setting | None:
        return None if self.unavailable() else GarbageWatcher(sites)

    def check(self, value: str) -> None:
        if not _VALUE.fullmatch(value):
            raise ValueError(f"give {RUNS}@FILE:LINE or {WAITS}")

    def needs(self, value: str) -> Needs:
        return Needs(own_imports=False)

    def setting(self, value: str, sites: Sites) -> Setting:
        return Collector(value, sites)

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        most = MOST_STEPS if target.repeats else STEPS_OF_A_SLOW_TEST
        own = _steps(sum(way.startswith(OWN_GARBAGE) for way in contact.calls), most)
        return [*own, *_after_earlier_tests(contact)] if target.has_passed else []

    def earlier_tests(self, value: str, contact: Contact) -> tuple[str, ...]:
        test = _after_earlier_tests(contact).get(value)
        return (test,) if test else ()

    def controls(self, value: str) -> Sequence[str]:
        return [WAITS]

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined | None:
        # A probe names the line at which it collected. Without one, the test failed before that.
        return Refined(value) if value.startswith(RUNS) else None

    def neighbours(self, value: str) -> Sequence[str]:
        return _steps(2 * MOST_STEPS, 2 * MOST_STEPS)  # an edit moves the lines

    def describe(self, value: str) -> str:
        return f"fails if the garbage collector runs just before {value.partition('@')[2]}"


class Collector(Tracing):
    """A test that has switched the collector off is safe from it."""

    by_line = True

    def __init__(self, value: str, sites: Sites) -> None:
        super().__init__(value, sites)
        self._line: str | None = None  # at which it has yet to run in this test
        self._collect = gc.collect

    def begin(self, config: pytest.Config, value: str) -> None:
        hold_collector_still()

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._line = next(iter(self.only), None)
        if self.value.startswith(STEP) and (function := function_of(item, self.sites)):
            code, number = function.__code__, int(self.value.removeprefix(STEP))
            lines = [self.sites.name(code.co_filename, line) for line in names_by_line(code)]
            self._line = lines[number - 1] if number <= len(lines) else None

    def follow(self, frame: FrameType, event: str, arg: Any) -> Any:
        file = frame.f_code.co_filename
        if self._line is None or not self.sites.is_own(file):
            return None
        if event == "line" and self.sites.name(file, frame.f_lineno) == self._line:
            line, self._line = self._line, None
            if gc.isenabled() and gc.get_threshold()[0] and self.acts_at(line):
                self._collect()
        return self.follow

    def take(self) -> Intervention:
        lines = super().take().lines
        return Intervention(lines, at(RUNS, lines) if lines else None)


FACTOR = GarbageCollection()
