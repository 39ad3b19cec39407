"""Why --flake-only-new holds a finding to be new or not. Each follows "new: " or "not new: "."""

from __future__ import annotations

from dataclasses import dataclass

from pytest_flakedetect.model import Failure, Note
from pytest_flakedetect.text import count


@dataclass(frozen=True)
class ComparedWith(Note):
    """This one is about the whole run."""

    words = "what is new was decided against the merge base, {base}"
    base: str


@dataclass(frozen=True)
class NothingChanged(Note):
    words = "nothing differs from the base, {base}"
    base: str


@dataclass(frozen=True)
class Lacks(Note):
    lacking: str
    test: str

    def __str__(self) -> str:
        return f"the base has no {'such test' if self.lacking == self.test else self.lacking}"


@dataclass(frozen=True)
class FailsAtBase(Note):
    failures: int
    runs: int

    def __str__(self) -> str:
        return (
            f"it fails in the same way at the base, in {self.failures} of {count(self.runs, 'run')}"
        )


@dataclass(frozen=True)
class Tallies(Note):
    failures: int
    runs: int
    base_failures: int
    base_runs: int

    def __str__(self) -> str:
        at_base = f"{self.base_failures} of {count(self.base_runs, 'run')} at the base"
        with_change = f", and {self.failures} of {self.runs} with the change" if self.runs else ""
        return f"its setup failed {at_base}{with_change}"


@dataclass(frozen=True)
class OutOfReach(Note):
    words = "the change does not reach this test; {tallies}"
    tallies: Tallies


@dataclass(frozen=True)
class NewWay(Note):
    words = "it has another way to fail, the {failure.kind} at {failure.location}; {tallies}"
    failure: Failure
    tallies: Tallies


@dataclass(frozen=True)
class SameOnRecord(Note):
    words = "the history has the same finding at the base"


@dataclass(frozen=True)
class Recorded(Note):
    words = "the history holds it as {verdict} before this change"
    verdict: str


@dataclass(frozen=True)
class Unrecorded(Note):
    words = "the history has no such finding on the base branch"


@dataclass(frozen=True)
class Marked(Note):
    words = "it is quarantined, and the history knows no better"
