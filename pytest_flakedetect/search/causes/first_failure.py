"""Make one test both fail and pass, in as few runs as possible."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.judge import sightings
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.model import Conditions, Trace
from pytest_flakedetect.suite import Suite


def _remembered(
    suite: Suite, test: str, traces: Sequence[Trace], usual: Conditions
) -> Iterator[tuple[tuple[str, ...], Conditions]]:
    """The orders and seeds under which it failed before, less the tests that are gone."""
    for sighting in sightings(traces, test):
        if sighting.execution.outcome.is_failure:
            before = [each for each in sighting.before if each in suite.cases and each != test]
            order = suite.ending_with(list(dict.fromkeys(before)), test)
            yield order, usual | factors.unprovoked(sighting.conditions)


def searching_rounds(
    suite: Suite, plan: Plan, test: str, traces: Sequence[Trace]
) -> tuple[list[Job], list[Job]]:
    """Those that known failures suggest, and blind ones. Nothing runs after the test."""
    usual = plan.conditions(0)
    remembered = list(dict.fromkeys(_remembered(suite, test, traces, usual)))
    others = [each for each in suite.ids if each != test]
    alone = (suite.ending_with((), test), remembered[0][1] if remembered else usual)
    attempts = [*remembered[:1], alone, *remembered[1:]]
    aimed = len(attempts)
    attempts += [(suite.ending_with(order, test), usual) for order in (others, others[::-1])]
    attempts += [
        (order[: order.index(test) + 1], plan.conditions(number))
        for number, order in enumerate(plan.orders(suite))
    ]
    jobs = [
        replace(plan.job(number, order), conditions=conditions)
        for number, (order, conditions) in enumerate(attempts)
    ]
    return jobs[:aimed], jobs[aimed:]
