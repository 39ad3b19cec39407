"""Run rounds, and tell what went wrong with them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import ROUNDS_PER_WAVE
from pytest_flakedetect.search.rounds.lanes import open_lanes
from pytest_flakedetect.text import listing


def run_rounds(
    lab: Lab,
    jobs: Sequence[Job],
    deadline: float | None = None,
    again: bool = False,
    in_lanes: bool = False,
) -> None:
    """`again` says that these jobs finish what an earlier deadline cut short.

    With `in_lanes`, the first shows whether the rest can run side by side.
    """

    def on_result(result: JobResult) -> None:
        lab.observed.add(result)
        lab.progress.round_ended(result)

    if not again:
        lab.observed.planned_rounds += len(jobs)
    lab.observed.planned_tests.update(*(job.tests for job in jobs))
    lab.progress.rounds_begin(jobs)
    if in_lanes and jobs[1:] and lab.limits.probes and lab.engine.slots == 1:
        first, *jobs = jobs
        lab.engine.run_all([first], on_result, lab.progress.executed, deadline or lab.deadline)
        alike = [job for job in jobs if len(job.tests) <= len(first.tests)]
        seconds = sum(each.seconds for r in lab.observed.rounds[-1:] for each in r.executions)
        open_lanes(lab, alike, seconds * len(alike))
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
