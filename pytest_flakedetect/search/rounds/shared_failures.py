"""Failures that land on whichever test happens to be running, reported against their source."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from pytest_flakedetect.engine.jobs import Job, Leak
from pytest_flakedetect.judge import Sighting
from pytest_flakedetect.lab.lab import Spent, Trials
from pytest_flakedetect.lab.observations import Observations
from pytest_flakedetect.model import (
    Cause,
    Failure,
    Finding,
    Remark,
    Verdict,
    note,
)
from pytest_flakedetect.search.rounds.garbage import is_complaint, openers

# What -W error makes of an exception in a finalizer or in another thread.
_STRAY_KINDS = ("PytestUnraisableExceptionWarning", "PytestUnhandledThreadExceptionWarning")


def fixture_failures(
    observed: Observations, not_parallel_safe: Mapping[str, Failure]
) -> list[Finding]:
    by_fixture: dict[str, dict[int | None, Failure]] = defaultdict(dict)
    for result in observed.rounds:
        for failure in result.shared_failures:
            by_fixture[str(failure.shared_fixture)].setdefault(result.job.round, failure)
    remark = Remark.SHARED_TEARDOWN
    return [
        _finding(name, failures, observed, remark, name in not_parallel_safe)
        for name, failures in by_fixture.items()
    ]


def take_stray_failures(observed: Observations, trials: Trials) -> list[Finding]:
    """Report leaked resources and threads once, and clear the tests that they landed on."""
    by_source: dict[str, list[Sighting]] = defaultdict(list)
    for record in observed.records.values():
        for sighting in record.failed:
            if sighting.failure.kind in _STRAY_KINDS:
                by_source[_source(sighting.failure)].append(sighting)
    findings: dict[str, Finding] = {}
    cleared: dict[str, set[str]] = {}
    for source, seen in by_source.items():
        landed = {each.execution.test for each in seen}
        left = _left_by_others(seen, trials)
        landed = landed if left else set(filter(observed.has_passed, landed))
        if left or len(landed) > 1:
            cleared[source] = landed
            failures = {s.trace.round: s.failure for s in seen if s.execution.test in landed}
            finding = _finding(source, failures, observed, Remark.STRAY, False)
            named = [_charged(finding, test, leak) for test, leak in left.items()]
            findings |= {each.test: each for each in named or [finding]}
    if cleared:
        observed.discount(lambda test, failure: test in cleared.get(_source(failure), ()))
    return list(findings.values())


def _left_by_others(seen: list[Sighting], trials: Trials) -> dict[str, Leak]:
    """The longest order holds the most tests that leak."""
    last = max(seen, key=lambda each: each.place)
    if last.before and is_complaint(last.failure):
        with contextlib.suppress(Spent):
            job = Job((*last.before, last.execution.test), last.conditions, carry_on=True)
            left = openers(trials, job)
            return left if left.keys() != {last.execution.test} else {}
    return {}


def _charged(finding: Finding, test: str, leak: Leak) -> Finding:
    return replace(
        finding,
        test=f"leak: {test}",
        culprits=(test,),
        state=(leak.name,),
        where=leak.where or None,
        notes=(note(Remark.LEAVES_GARBAGE, " from ".join(filter(None, (leak.name, leak.where)))),),
    )


def _source(failure: Failure) -> str:
    headline = failure.message.partition("\n")[0].removeprefix(f"{failure.kind}: ")
    return "leak: " + re.sub(r" at 0x[0-9a-f]+| name='.*'|\d+", "", headline)


def _finding(
    name: str,
    failures: Mapping[int | None, Failure],
    observed: Observations,
    remark: Remark,
    fragile: bool,
) -> Finding:
    numbers = sorted({result.job.round or 0 for result in observed.rounds if result.finished})
    strip = "".join("F" if number in failures else "." for number in numbers)
    verdict = Verdict.FLAKY if "." in strip else Verdict.BROKEN
    return Finding(
        name,
        Verdict.FRAGILE if fragile else verdict,
        runs=max(len(strip), len(failures)),
        failures=len(failures),
        cause=Cause.NOT_PARALLEL_SAFE if fragile else None,
        notes=(note(remark),),
        strip=strip,
        failed_attempts=tuple(failures.values()),
    )
