"""Run rounds, and tell what went wrong with them."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import ROUNDS_PER_WAVE
from pytest_flakedetect.search.rounds.crowds import (
    ROUNDS_TO_TELL,
    has_a_crowd,
    redo_if_forks_made_the_crowd,
    sample_has_passed,
    set_aside_most,
)
from pytest_flakedetect.search.rounds.lanes import open_lanes
from pytest_flakedetect.search.watching import learn_from
from pytest_flakedetect.text import listing


def run_rounds(
    lab: Lab,
    jobs: Sequence[Job],
    deadline: float | None = None,
    again: bool = False,
) -> None:
    """`again` says that these jobs finish what an earlier deadline cut short."""
    if not again:
        lab.observed.planned_rounds += len(jobs)
    _announce(lab, jobs)
    _run(lab, jobs, deadline)


def run_rounds_quickly(lab: Lab, jobs: Sequence[Job]) -> None:
    """The first show whether the rest can run side by side, or without many broken tests."""
    if not lab.limits.probes or not jobs[1:]:
        run_rounds(lab, jobs)
        return
    observed, first, rest = lab.observed, jobs[0], jobs[1:]
    observed.planned_rounds += len(jobs)
    _announce(lab, jobs)
    _run(lab, [first])
    if has_a_crowd(lab, rounds=1):
        redo_if_forks_made_the_crowd(lab.step("crowd"))
    if has_a_crowd(lab, rounds=1) and jobs[ROUNDS_TO_TELL:]:
        _run(lab, jobs[1:ROUNDS_TO_TELL])
        rest = jobs[ROUNDS_TO_TELL:]
        if has_a_crowd(lab):
            set_aside_most(lab)
    kept = _without(lab, rest, observed.set_aside)
    alike = [job for job in kept if len(job.tests) <= len(first.tests)]
    seconds = sum(observed.records[test].seconds for test in {*first.tests} - observed.set_aside)
    _run(lab, [*open_lanes(lab, alike, seconds * len(alike)), *kept])
    if sample_has_passed(lab):
        others, observed.set_aside = set(lab.suite.ids) - observed.set_aside, set()
        run_rounds(lab, _without(lab, rest, others))


def _without(lab: Lab, jobs: Sequence[Job], tests: Collection[str]) -> Sequence[Job]:
    orders = ([test for test in job.tests if test not in tests] for job in jobs)
    pairs = zip(jobs, orders, strict=True)
    return [replace(job, tests=lab.suite.arrange(order)) for job, order in pairs] if tests else jobs


def _announce(lab: Lab, jobs: Sequence[Job]) -> None:
    lab.observed.planned_tests.update(*(job.tests for job in jobs))
    lab.progress.rounds_begin(jobs)


def _run(lab: Lab, jobs: Sequence[Job], deadline: float | None = None) -> None:
    def on_result(result: JobResult) -> None:
        if result.job.watch:
            learn_from(lab, result)
        else:
            lab.observed.add(result)
            lab.progress.round_ended(result)

    for _, wave in itertools.groupby(jobs, lambda job: (job.round or 0) // ROUNDS_PER_WAVE):
        lab.engine.run_all(list(wave), on_result, lab.progress.executed, deadline or lab.deadline)


def run_round(lab: Lab, job: Job) -> None:
    lab.observed.planned_rounds += 1
    lab.observed.add(lab.repeat(job))


def troubles_of(rounds: Sequence[JobResult]) -> list[str]:
    errors: dict[str, list[str]] = {}
    for result in rounds:
        for error in dict.fromkeys(result.errors):
            errors.setdefault(error, []).append(str((result.job.round or 0) + 1))
    troubles = [f"round {', '.join(numbers)}: {error}" for error, numbers in errors.items()]
    if len(errors) > 3:
        troubles[3:] = [f"and {len(errors) - 3} more errors in rounds"]
    if renamed := sorted(set().union(*(result.renamed for result in rounds))):
        troubles.append(
            "these ids differ from process to process, so they were matched by position and by "
            "their other words, and the history cannot follow them. "
            f"Fix them with ids=:{listing(renamed)}"
        )
    if missing := sorted(set().union(*(result.missing for result in rounds))):
        troubles.append(
            "these ids were not collected in every round. If they are made from random values, "
            f"sets or the clock, give those parameters fixed ids:{listing(missing)}"
        )
    return troubles
