"""Failures that land on whichever test happens to be running, reported against their source."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from pytest_flakedetect.detection.observations import Observations
from pytest_flakedetect.model import (
    Cause,
    Failure,
    Finding,
    Remark,
    Verdict,
    note,
)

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


def take_stray_failures(observed: Observations) -> list[Finding]:
    """Report leaked resources and threads once, and clear the tests that they landed on."""
    landed: dict[str, set[str]] = defaultdict(set)
    by_source: dict[str, dict[int | None, Failure]] = defaultdict(dict)
    for test, record in observed.records.items():
        for sighting in record.failed if "." in record.strip else ():
            if sighting.failure.kind in _STRAY_KINDS:
                landed[_source(sighting.failure)].add(test)
                by_source[_source(sighting.failure)][sighting.trace.round] = sighting.failure
    wandering = {source: tests for source, tests in landed.items() if len(tests) > 1}
    if wandering:
        observed.discount(lambda test, failure: test in wandering.get(_source(failure), ()))
    remark = Remark.STRAY
    return [_finding(source, by_source[source], observed, remark, False) for source in wandering]


def _source(failure: Failure) -> str:
    headline = failure.message.partition("\n")[0].removeprefix(f"{failure.kind}: ")
    return "leak: " + re.sub(r" at 0x[0-9a-f]+|\d+", "", headline)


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
