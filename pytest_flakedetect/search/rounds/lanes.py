"""Run jobs side by side without being asked to, and never let that make a finding."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.search.watching import watch
from pytest_flakedetect.text import listing

# Each lane needs interpreters of its own, so less work than this many start-ups gains nothing.
STARTS_WORTH_A_LANE = 6
RUNS_ALONE_FOR_A_ROUND = 5


def open_lanes(lab: Lab, seconds_left: float) -> None:
    """Call it once a round of the whole suite has run. It may have that watched."""
    engine = lab.engine
    if seconds_left < STARTS_WORTH_A_LANE * lab.costs.start or not engine.may_open_lanes:
        return
    tests = list(filter(lab.observed.has_run, lab.suite.ids))
    watch(lab.step("watching"), tests)
    watched = lab.observed.watched
    keep_to_themselves = all(test in watched and not watched[test].reached_out for test in tests)
    if tests and keep_to_themselves and not lab.ration.connected:
        busy = sum(each.cpu_seconds for each in watched.values())
        engine.open_lanes(busy / max(sum(each.seconds for each in watched.values()), busy, 1e-6))


def check_lanes(lab: Lab, suspects: Collection[str]) -> Iterator[str]:
    """Stop counting the failures that came only in lanes. Gives a warning if there are any.

    Such a test first gets many runs by itself, so that a rare failure is still seen.
    """
    observed, records = lab.observed, lab.observed.records
    ours = {
        test
        for test in suspects
        if test in records and all(each.trace.parallel for each in records[test].failed)
    }
    with contextlib.suppress(OutOfBudget):
        for test in sorted(ours):
            if _fails_by_itself(lab, test, share=1 / len(ours)):
                ours.remove(test)
    observed.discount(lambda test, _: test in ours)
    if ours:
        yield (
            "these failed only while our rounds ran side by side, and never by themselves, so "
            f"that does not count. -n 0 runs one round at a time:{listing(sorted(ours))}"
        )


def _fails_by_itself(lab: Lab, test: str, share: float) -> bool:
    """It may take that share of the time that the rounds' tests took."""
    records, rounds = lab.observed.records, len(lab.observed.rounds)
    affordable = share * sum(each.seconds for each in records.values())
    most = int(affordable * rounds / max(records[test].seconds, 1e-6))
    seen = records[test].failed
    for number in range(max(rounds, min(most, RUNS_ALONE_FOR_A_ROUND * rounds))):
        job = Job(lab.suite.ending_with((), test), seen[number % len(seen)].conditions)
        if test in lab.run(job).failures:
            return True
    return False
