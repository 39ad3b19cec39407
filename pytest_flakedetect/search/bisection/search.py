"""Choose commits to try, and how often, until one is likely enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_flakedetect.search.bisection.belief import Belief
from pytest_flakedetect.stats import Tally

CONFIDENCE = 0.99
FAILURES_AT_FIRST = 10  # on the bad commit, to learn the rate
_FAILURES_IN_A_STEP = 3
_MISS = 0.01  # how often a step may see no failure on a flaky commit
_MOST_RUNS_IN_A_STEP = 1_000
_VOID_TRIALS = 5

Trial = Callable[[], bool | None]  # whether it failed in the known way; None if neither nor passed


class Step(NamedTuple):
    commit: str
    failures: int = 0
    runs: int = 0
    skipped: str | None = None  # why the commit tells nothing
    absent: bool = False  # the test is not there, which counts as that many passes


def runs_for(bad: Tally) -> int:
    needed = math.ceil(math.log(_MISS) / math.log(1 - bad.rate))
    return min(max(needed, _FAILURES_IN_A_STEP), _MOST_RUNS_IN_A_STEP)


def count_failures(trial: Trial, enough: int, most_runs: int) -> Tally:
    failures = runs = void = 0
    while failures < enough and runs < most_runs and void < _VOID_TRIALS + runs:
        failed = trial()
        void += failed is None
        runs += failed is not None
        failures += bool(failed)
    return Tally(failures, runs)


def try_commit(commit: str, trial: Trial, control: Trial | None, bad: Tally) -> Step:
    """`control` passes on the bad commit. A commit on which nothing passes is just broken."""
    seen = count_failures(trial, _FAILURES_IN_A_STEP, runs_for(bad))
    if not seen.runs:
        return Step(commit, skipped="the test is skipped there, or fails in another way")
    if seen.failures == seen.runs and bad.failures < bad.runs:
        for _ in range(runs_for(Tally(bad.runs - bad.failures, bad.runs))):
            if (failed := trial()) is not None:
                seen = seen.plus(Tally(failed, 1))
            if failed is False:
                return Step(commit, *seen)
    elif seen.failures < seen.runs or control is None or control() is False:
        return Step(commit, *seen)
    return Step(commit, skipped="the test always fails there")


@dataclass
class Answer:
    commit: str | None
    confidence: float  # that it is one of the candidates
    candidates: Sequence[str]  # the good commit among them: it may have been flaky already
    before: Tally
    after: Tally


@dataclass
class Search:
    belief: Belief
    steps: list[Step] = field(default_factory=list)  # the first is on the bad commit
    confidence: float = CONFIDENCE

    @property
    def _skipped(self) -> set[str]:
        return {step.commit for step in self.steps if step.skipped} - self._tallies.keys()

    @property
    def _tallies(self) -> dict[str, Tally]:
        tallies: dict[str, Tally] = {}
        for commit, failures, runs, *_ in self.steps:
            if runs:
                tallies[commit] = tallies.get(commit, Tally()).plus(Tally(failures, runs))
        return tallies

    def answer(self) -> Answer:
        chances = self.belief.chances(self._tallies)
        group = self.belief.likeliest(chances, self._skipped)
        confidence = sum(chances[commit] for commit in group)
        named = confidence >= self.confidence and group[0] != self.belief.commits[0]
        commit = group[0] if named and len(group) == 1 else None
        return Answer(commit, confidence, group, *self.belief.split(self._tallies, group[0]))

    def commits_to_try(self) -> Iterator[str]:
        """Add a step for each before asking for the next."""
        most = 20 + 5 * len(self.belief.commits).bit_length()
        while self.answer().confidence < self.confidence:
            if len(self.steps) - len(self._skipped) > most:
                return
            yield self.belief.most_telling(self.belief.chances(self._tallies), self._skipped)
