"""Run jobs side by side without being asked to, and never let that make a finding."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.search.watching import watch, watching
from pytest_flakedetect.text import listing

# Less work than this many start-ups gains too little to be worth the risk of a disturbed test.
STARTS_WORTH_A_LANE = 3
RUNS_ALONE_FOR_A_ROUND = 5


def open_lanes(lab: Lab, jobs: Sequence[Job], seconds: float) -> list[Job]:
    """For jobs that take these seconds, and whose tests have all had a round.

    Only watching shows a lasting connection, so that comes first if a test may have one.
    Else this gives the job that watches, to run beside the others.
    """
    if seconds < STARTS_WORTH_A_LANE * lab.costs.start or not lab.engine.may_open_lanes:
        return []
    wanted = {test for job in jobs for test in job.tests}
    tests = [test for test in lab.suite.ids if test in wanted]
    if lab.engine.keep_to_themselves(tests):
        lab.engine.open_lanes(tests)
        return watching(lab, tests) if lab.engine.has_lanes else []
    # No test's outcome counts while it is watched, so start-ups may crowd it.
    lab.engine.start_early([job for job in jobs if job.round is not None], beside_tests=False)
    watch(lab.step("watching"), tests)
    lab.engine.open_lanes(lab.observed.watched)
    return []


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
    alone = "no time was left to run them by themselves"
    with contextlib.suppress(OutOfBudget):
        for test in sorted(ours):
            if _fails_by_itself(lab, test, share=1 / len(ours)):
                ours.remove(test)
        alone = "never by themselves"
    observed.discount(lambda test, _: test in ours)
    if ours:
        yield (
            f"these failed only while our rounds ran side by side, and {alone}, so "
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
