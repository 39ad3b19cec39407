"""The step after the rounds: sort their failures into the tests' own, shared ones, and ours."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.model import Conditions, Finding, Note
from pytest_flakedetect.search.rounds.controls import Controls
from pytest_flakedetect.search.rounds.failing_fixtures import FailingFixtures
from pytest_flakedetect.search.rounds.shared_failures import take_stray_failures


@dataclass(frozen=True)
class Checks:
    fixtures: FailingFixtures | None = None  # None where only one test is asked about
    strays: Sequence[Finding] = ()  # leaks that fail whichever test is running
    # By test: the one that breaks it from another worker, its lag, and the conditions.
    partners: Mapping[str, tuple[str, float, Conditions]] = field(default_factory=dict)
    notes: Mapping[str, Note] = field(default_factory=dict)  # on failures that did not recur
    warnings: Sequence[str] = ()
    lost_rounds: bool = False  # for any reason but the budget
    interrupted: bool = False


def check_failures(lab: Lab, only: str | None = None) -> Checks:
    """Failures that turn out not to be a test's own stop counting in the lab's observations."""
    whole, short = lab.step("controls"), lab.step("controls")
    controls, strays = Controls(whole, short), []
    fixtures = None if only else FailingFixtures(short)
    if any(result.failures for result in lab.observed.rounds):
        lab.progress.status("checking that the failures are the tests' own")
        if short.deadline is not None:
            short.deadline += max(2.0, lab.limits.budget * 0.15, 6 * lab.engine.start_seconds)
        strays = take_stray_failures(short)
        if fixtures:
            fixtures.gather()
        controls.run(only)
    died = any(result.errors and not result.finished for result in lab.observed.rounds)
    return Checks(
        fixtures,
        strays,
        controls.partners,
        controls.notes,
        controls.warnings,
        lost_rounds=died or controls.lost_rounds > 0,
        interrupted=lab.engine.stopped,
    )
