"""Find the test that breaks another from a second worker, and what the two share.

Both run in one disposable copy of the project, since tests that collide may spoil a file.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_flakedetect.engine.jobs import Job, JobResult, Use
from pytest_flakedetect.lab.lab import Lab, passed
from pytest_flakedetect.model import Conditions, Disk, Failure

MOST_CANDIDATES = 20
MOST_PAIRS = 60
_TRIALS_APART = 6
_QUICK_SECONDS, _QUICK_TRIES = 0.05, 4  # quick tests overlap only by luck


@dataclass(frozen=True)
class Partner:
    test: str
    lag: float  # how much later it begins
    failure: Failure
    rate: tuple[int, int]
    shared: tuple[str, ...]  # files and ports
    shared_is_proved: bool


class PartnerSearch:
    def __init__(
        self, lab: Lab, test: str, conditions: Conditions, share_disk: Callable[[bool], None]
    ) -> None:
        """`share_disk` gives the engine two workers, with one copy or with one each."""
        self.trouble: list[str] = []
        self._lab = lab
        self._test = test
        self._conditions = conditions
        self._share_disk = share_disk
        self._tried = {test}
        self._seen: list[Failure] = []

    def among(self, overlapped: Sequence[str]) -> Partner | None:
        suite = self._lab.suite
        known = [other for other in dict.fromkeys(overlapped) if other in suite.cases]
        return self._search(known, lambda other, result: True) if known else None

    def among_writers(self) -> Partner | None:
        """For a log that does not say which tests overlapped."""
        if not self._alone.used.get(self._test):
            return None
        return self._search(self._lab.suite.ids, lambda *seen: bool(self._shared(*seen)))

    @cached_property
    def _alone(self) -> JobResult:
        result = self._lab.run(self._job(self._test))
        self.trouble = result.errors
        return result

    def _job(self, test: str, used: bool = False) -> Job:
        return Job(self._lab.suite.ending_with((), test), self._conditions, disk=Disk(used=used))

    def _shared(self, other: str, result: JobResult) -> list[Use]:
        """What the other test holds or changes, and ours uses."""
        ours = {use.name for use in self._alone.used.get(self._test, ())}
        return [use for use in result.used.get(other, ()) if use.how != "read" and use.name in ours]

    def _search(
        self, others: Sequence[str], suits: Callable[[str, JobResult], bool]
    ) -> Partner | None:
        lab, mine = self._lab, self._alone.last(self._test)
        if mine is None or not passed(mine):
            return None
        order = lab.suite.arrange(others)
        seen = lab.run(Job(order, self._conditions, carry_on=True, disk=Disk()))
        ends = seen.ends
        suspects = [t for t in others if t in ends and t not in self._tried and suits(t, seen)]
        suspects.sort(key=lambda other: not self._shared(other, seen))
        for other in suspects[:MOST_CANDIDATES]:
            self._tried.add(other)
            lag = self._best_lag(other, mine.seconds, ends[other].seconds)
            if lag is not None and (partner := self._proved(other, lag, seen)):
                return partner
        return None

    def _fails_beside(self, other: str, lag: float, shared: bool = True) -> bool:
        if shared:  # brings the copy up to date, before either begins
            self._lab.run(Job((), self._conditions, disk=Disk()))
        jobs = self._job(self._test, shared), self._job(other, shared)
        failure = self._lab.run_together(*jobs, lag)[0].failures.get(self._test)
        self._seen += filter(None, [failure])
        return failure is not None

    def _best_lag(self, other: str, ours: float, theirs: float) -> float | None:
        # The one begins or ends in the middle of the other, or both begin at once.
        lags = dict.fromkeys(
            round(x, 3) + 0.0 for x in (ours / 2, -theirs / 2, 0, ours / 2 - theirs)
        )
        unsure = None
        for lag in [*lags] * (_QUICK_TRIES if min(ours, theirs) < _QUICK_SECONDS else 1):
            if self._fails_beside(other, lag):
                if self._fails_beside(other, lag):
                    return lag
                unsure = lag
        return unsure

    def _proved(self, other: str, lag: float, seen: JobResult) -> Partner | None:
        lab, test = self._lab, self._test
        self._seen.clear()
        rate = lab.compare(
            test,
            lambda: self._fails_beside(other, lag),
            lambda: lab.run(self._job(test)),
            MOST_PAIRS,
        )
        if rate is None:
            return None
        failure = max(self._seen, key=lambda each: len(each.traceback))
        uses = self._shared(other, seen)
        ports = sorted({use.name for use in uses if use.how == "port"})
        if ports and os.strerror(errno.EADDRINUSE).lower() in failure.message.lower():
            return Partner(other, lag, failure, rate, tuple(ports), len(ports) == 1)
        paths = {use.name for use in uses if use.how != "port"}
        files = sorted(paths - set(map(os.path.dirname, paths)))
        named = [path for path in files if os.path.basename(path) in failure.message]
        proved = len(named) == 1 or (len(files) == 1 and self._passes_apart(other, lag, rate))
        return Partner(other, lag, failure, rate, tuple(named or files or ports), proved)

    def _passes_apart(self, other: str, lag: float, rate: tuple[int, int]) -> bool:
        """Whether a copy for each ends the trouble, which leaves the disk to blame."""
        self._share_disk(False)
        tries = range(_TRIALS_APART * rate[1] // rate[0])
        return not any(self._fails_beside(other, lag, shared=False) for _ in tries)
