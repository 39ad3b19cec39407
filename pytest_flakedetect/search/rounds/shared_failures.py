"""Failures that land on whichever test happens to be running, reported against their source."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from pytest_flakedetect.engine.jobs import Job, Leak
from pytest_flakedetect.judge import Evidence, Explanation, Sighting, judge
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.lab.observations import Observations
from pytest_flakedetect.model import (
    Cause,
    Failure,
    Finding,
    Note,
)
from pytest_flakedetect.notes import LeavesGarbage, SharedTeardown, Stray
from pytest_flakedetect.search.rounds.garbage import is_complaint, openers

# What -W error makes of an exception in a finalizer or in another thread.
_STRAY_KINDS = ("PytestUnraisableExceptionWarning", "PytestUnhandledThreadExceptionWarning")


def fixture_failures(observed: Observations) -> list[Finding]:
    by_fixture: dict[str, dict[int | None, Failure]] = defaultdict(dict)
    for result in observed.rounds:
        for failure in result.shared_failures:
            by_fixture[str(failure.shared_fixture)].setdefault(result.job.round, failure)
    findings = []
    for name, failures in by_fixture.items():
        evidence = _evidence(name, failures, observed, SharedTeardown())
        if name in observed.not_parallel_safe:
            evidence = replace(
                evidence,
                strip=evidence.strip.replace("F", "~"),
                passed_elsewhere=True,
                failed_when_provoked=True,
                explanation=Explanation(Cause.NOT_PARALLEL_SAFE, notes=(SharedTeardown(),)),
            )
        findings.append(judge(evidence))
    return findings


def take_stray_failures(lab: Lab) -> list[Finding]:
    """Report leaked resources and threads once, and clear the tests that they landed on."""
    observed = lab.observed
    by_source: dict[str, list[Sighting]] = defaultdict(list)
    for record in observed.records.values():
        for sighting in record.failed:
            if sighting.failure.kind in _STRAY_KINDS:
                by_source[_source(sighting.failure)].append(sighting)
    findings: dict[str, Finding] = {}
    cleared: dict[str, set[str]] = {}
    for source, seen in by_source.items():
        landed = {each.execution.test for each in seen}
        left = _left_by_others(seen, lab)
        landed = landed if left else set(filter(observed.has_passed, landed))
        if left or len(landed) > 1:
            cleared[source] = landed
            failures = {s.trace.round: s.failure for s in seen if s.execution.test in landed}
            finding = judge(_evidence(source, failures, observed, Stray()))
            named = [_charged(finding, test, leak) for test, leak in left.items()]
            findings |= {each.test: each for each in named or [finding]}
    if cleared:
        observed.discount(lambda test, failure: test in cleared.get(_source(failure), ()))
    return list(findings.values())


def _left_by_others(seen: list[Sighting], lab: Lab) -> dict[str, Leak]:
    """The longest order holds the most tests that leak."""
    last = max(seen, key=lambda each: each.place)
    if last.before and is_complaint(last.failure):
        with contextlib.suppress(OutOfBudget):
            job = Job((*last.before, last.execution.test), last.conditions, carry_on=True)
            left = openers(lab, job)
            return left if left.keys() != {last.execution.test} else {}
    return {}


def _charged(finding: Finding, test: str, leak: Leak) -> Finding:
    return replace(
        finding,
        test=f"leak: {test}",
        culprits=(test,),
        state=(leak.name,),
        where=leak.where or None,
        notes=(LeavesGarbage(" from ".join(filter(None, (leak.name, leak.where)))),),
    )


def _source(failure: Failure) -> str:
    headline = failure.message.partition("\n")[0].removeprefix(f"{failure.kind}: ")
    return "leak: " + re.sub(r" at 0x[0-9a-f]+| name='.*'|\d+", "", headline)


def _evidence(
    name: str, failures: Mapping[int | None, Failure], observed: Observations, note: Note
) -> Evidence:
    rounds = {each.job.round for each in observed.rounds if each.finished} | failures.keys()
    numbers = sorted(rounds, key=lambda number: number or 0)
    strip = "".join("F" if each in failures else "." for each in numbers)
    return Evidence(name, strip, tuple(failures.values()), explanation=Explanation(notes=(note,)))
