"""A proved cause as a chain of boxes, each leading to the next. A race has two lanes instead."""

from __future__ import annotations

from typing import NamedTuple

from pytest_flakedetect import factors
from pytest_flakedetect.model import Cause, Finding

_MOST_NAMES = 4
# For each cause: what its culprit is, what that does to the state, and what then comes of the test.
_ROLES = {
    Cause.POLLUTED: ("Polluter", "Leaves changed", "Victim, run later"),
    Cause.BRITTLE: ("Left out", "Never set up", "Fails without it"),
    Cause.LEFTOVER_FILES: ("In an earlier run", "Leaves on disk", "Fails in the next run"),
    Cause.NOT_IDEMPOTENT: ("First run", "Leaves changed", "Fails the second time"),
    Cause.NOT_PARALLEL_SAFE: ("In another worker", "Both use", "Fails meanwhile"),
}


class Box(NamedTuple):
    role: str
    tests: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # of state or conditions
    place: str | None = None  # "file:line"


def chain(finding: Finding) -> list[Box]:
    """The last box is the failing test. Empty where no experiment has named what leads to it."""
    test, state = (finding.test,), finding.state[:_MOST_NAMES]
    if known := factors.known(finding.conditions):
        settings = tuple(f"{factor.name}={value}" for factor, value in known)
        verb = known[0][0].words.verb
        line = [Box(f"This line {verb}".strip(), place=finding.where)] if finding.where else []
        return [Box("Condition", names=settings), *line, Box("Fails", test)]
    if finding.cause not in _ROLES:
        return []
    first, second, last = _ROLES[finding.cause]
    culprits = test if finding.cause == Cause.NOT_IDEMPOTENT else finding.culprits[:_MOST_NAMES]
    boxes = [Box(first, culprits)] if culprits else []
    boxes += [Box(second, names=state, place=finding.where)] if state else []
    return [*boxes, Box(last, test)] if boxes else []
