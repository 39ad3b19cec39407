"""The rules by which stored outcomes count as evidence. `timeline` applies them."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_flakedetect.checkout.vcs.lineage import Lineage
from pytest_flakedetect.history.packing import FAILED_CELLS
from pytest_flakedetect.model import Cause, Outcome, Verdict
from pytest_flakedetect.stats import OUTAGE_MIN_TESTS

PASSES_TO_RELEASE = 20
# The findings of these runs name causes, but are no verdicts on the run's own code: `verify`
# diagnoses the base.
DIAGNOSING_KINDS = ("verify", "diagnosis")
# These fork and run in parallel, and are finished only once controls have checked their failures.
CONTROLLED_KINDS = ("detect", "why")

Code = tuple[str | None, str, str]  # commit, fingerprint and environment, within one repository
Source = tuple[str | None, str]  # the first two

_PASS, _FAIL = int(Outcome.PASSED), int(Outcome.FAILED)
_COUNTS = bytes(c == _PASS or c in FAILED_CELLS for c in range(256))


@dataclass(frozen=True)
class Scope:
    """The runs that an answer rests on. `history.scope` finds those that a checkout means."""

    repo: str
    name: str  # the repository's, or REPO:FOLDER where it has several projects
    projects: tuple[str, ...] | None = None  # the project's folder, then its earlier ones
    lineage: Lineage | None = None  # None takes every branch
    source: Callable[[], Source] | None = None  # of the checkout. Asking takes a look at its files

    def has_project(self, project: str | None) -> bool:
        return self.projects is None or project is None or project in self.projects


class StoredTrace(NamedTuple):
    purpose: str
    disturbed: int  # above 0 if forked or parallel
    passed: int
    failed: int
    outcomes: bytes
    id: int
    repeats: bytes


def code_of(run: str, commit: str | None, fingerprint: str, environment: str) -> Code:
    """Where nothing identifies the code, only a run's own attempts can be compared."""
    return commit, fingerprint or ("" if commit else run), environment


def is_worth_showing(verdict: str, cause: str | None) -> bool:
    if verdict == Verdict.BROKEN.value:
        return names_cause(cause)
    return verdict in (Verdict.FLAKY.value, Verdict.FRAGILE.value)


def names_cause(cause: str | None) -> bool:
    return cause not in (None, Cause.UNKNOWN)


def cleared_by(verdicts: Mapping[int, str]) -> list[int]:
    """The tests whose failures in a run its own verdicts overrule."""
    blamed = (Verdict.FLAKY.value, Verdict.BROKEN.value)
    return [test for test, verdict in verdicts.items() if verdict not in blamed]


def needs_control(trace: StoredTrace) -> bool:
    """Whether this round's failures may be the detector's own doing."""
    return trace.disturbed > 0 or is_outage([trace])


def is_outage(traces: Sequence[StoredTrace]) -> bool:
    passed, failed = sum(t.passed for t in traces), sum(t.failed for t in traces)
    if failed <= passed:
        return False
    # Ten results of one test are not ten tests.
    tests = 0
    for trace in traces:
        tests |= int.from_bytes(zlib.decompress(trace.outcomes).translate(_COUNTS), "little")
    # A sparse trace has no `outcomes`, and seldom repeats a test.
    sparse = sum(t.passed + t.failed for t in traces if not zlib.decompress(t.outcomes))
    return tests.bit_count() + sparse >= OUTAGE_MIN_TESTS


def failures_in(cells: bytes | bytearray) -> Iterable[int]:
    index = cells.find(_FAIL)
    while index >= 0:
        yield index
        index = cells.find(_FAIL, index + 1)
