"""Run the tests once under watch, to see what they touch and what they leave changed."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Sequence

from pytest_flakedetect.engine.jobs import Job, JobResult, Leak, Watched
from pytest_flakedetect.factors.base import Contact, Factor, Target
from pytest_flakedetect.factors.random_seed import RANDOM_SEED, unused_relative
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.model import Conditions


def usual_conditions(lab: Lab) -> Conditions:
    """Those of the first round, whose interpreter is warm."""
    first = min(lab.observed.rounds, key=lambda result: result.job.round or 0, default=None)
    return first.job.conditions if first else lab.plan.conditions(0)


def watch(lab: Lab, tests: Sequence[str]) -> None:
    for job in watching(lab, tests):
        lab.progress.status("watching what the tests touch")
        with contextlib.suppress(OutOfBudget):
            learn_from(lab, lab.run(job))


def watching(lab: Lab, tests: Sequence[str]) -> list[Job]:
    """No job, or one. Its outcomes are no evidence: watching keeps objects alive, and is slow."""
    if not (tests := [test for test in tests if test not in lab.observed.watched]):
        return []
    order, conditions = lab.suite.arrange(list(dict.fromkeys(tests))), usual_conditions(lab)
    if RANDOM_SEED in lab.plan.varied:
        conditions |= {RANDOM_SEED: unused_relative(conditions[RANDOM_SEED], 0)}
    return [Job(order, conditions, carry_on=True, watch=True)]


def learn_from(lab: Lab, result: JobResult) -> None:
    lab.observed.watched = {**result.watched, **lab.observed.watched}
    lab.ration.connected |= result.connected
    lab.costs.learn(result.watched)


def leaked(lab: Lab) -> dict[str, Sequence[Leak]]:
    return {test: seen.leaks for test, seen in lab.observed.watched.items() if seen.leaks}


def contact_of(lab: Lab, test: str, factor: str) -> Contact | None:
    """How the test, or the import of its file, touched the factor."""
    own = lab.observed.watched.get(test, Watched()).contacts.get(factor)
    imported = lab.project.import_contacts.get(lab.suite.cases[test].file, {}).get(factor)
    if not (own and imported):
        return own or imported
    calls = Counter(own.calls) + Counter(imported.calls)
    return Contact(calls, own.lines or imported.lines, own.direct or imported.direct)


def is_read_at_import(lab: Lab, factor: Factor) -> bool:
    contacts = (each.get(factor.name) for each in lab.project.import_contacts.values())
    return any(factor.values(contact, Target()) for contact in contacts if contact)
