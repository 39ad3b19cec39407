"""Prove which of the state that earlier tests leave decides a test's outcome."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_flakedetect.engine.jobs import Job, JobResult, Leak, StateExperiment, Watched
from pytest_flakedetect.judge import Explanation, Sighting
from pytest_flakedetect.lab import leaks
from pytest_flakedetect.lab.lab import Lab, passed, passes_in
from pytest_flakedetect.lab.proof import Difference
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Cause, Note
from pytest_flakedetect.notes import (
    Cache,
    FirstImport,
    LeavesGarbage,
    NeverStopped,
    Reloaded,
    StateLeads,
    StillRunning,
)
from pytest_flakedetect.search.rounds.garbage import is_complaint, openers

FIRST_GUESSES = 3
LAST_GUESSES = 12
_NOTES: dict[str, Callable[[str], Note]] = {
    "cache": Cache,
    "started": NeverStopped,
    "threads": StillRunning,
    "reloaded": Reloaded,
    "garbage": LeavesGarbage,
    "import": FirstImport,
}


class StateProof(NamedTuple):
    proved: tuple[Leak, ...] = ()
    leads: tuple[Leak, ...] = ()

    def add_to(self, explanation: Explanation) -> Explanation:
        if not self.proved and not self.leads:
            return explanation
        return replace(
            explanation,
            state=tuple(dict.fromkeys(map(leaks.label, self.proved))),
            where=next((leak.where for leak in self.proved if leak.where), None),
            notes=(*self.notes, *explanation.notes),
        )

    @property
    def notes(self) -> tuple[Note, ...]:
        if self.leads:
            return (StateLeads(tuple(dict.fromkeys(map(leaks.label, self.leads)))),)
        names = {leak.kind: _subject(leak) for leak in reversed(self.proved)}
        return tuple(_NOTES[kind](name) for kind, name in names.items() if kind in _NOTES)


def _subject(leak: Leak) -> str:
    if leak.kind == "import":
        return leak.name.split("'")[1]
    return leak.module if leak.kind == "reloaded" else leaks.label(leak)


class StateSearch:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._surveys: dict[tuple[str, ...], Sequence[Leak]] = {}
        self._proved: dict[tuple[str, ...], list[tuple[Leak, ...]]] = {}

    def of_difference(self, test: str, difference: Difference, seen: Sighting) -> StateProof:
        polluted = difference.cause == Cause.POLLUTED
        setup = difference.failing if polluted else difference.control
        if difference.cause not in (Cause.POLLUTED, Cause.BRITTLE) or not setup.tests:
            return StateProof()
        # Forks are far cheaper, and serve unless the imports take part.
        exact = difference.failing.imports != difference.control.imports and not polluted
        job = self._lab.job(setup if exact else replace(setup, imports=None), [test])
        if is_complaint(seen.failure):
            return StateProof(tuple(openers(self._lab, job).values()))
        return self._prove(job, seen, heals=polluted)

    def shared(
        self, proof: StateProof, difference: Difference, victims: Sequence[str]
    ) -> list[str]:
        """The further victims of one polluter that this same state breaks, tried together."""
        lab, polluters = self._lab, difference.failing.tests
        order = lab.suite.arrange([*polluters, *victims])
        if not (proof.proved and victims) or order[: len(polluters)] != polluters:
            return []
        for step in ("undo", "locate", "undo", "locate", "undo"):
            experiment = StateExperiment(step, proof.proved, len(polluters))
            result = lab.run(Job(order, difference.failing.conditions, state_experiment=experiment))
            wanted = passes_in(result) if step == "undo" else result.failures
            victims = [test for test in victims if test in wanted]
        return list(victims)

    def of_second_run(self, test: str, seen: Sighting) -> StateProof:
        order = self._lab.suite.ending_with((), test)
        return self._prove(Job((*order, test), seen.conditions), seen, heals=True)

    def _prove(self, job: Job, seen: Sighting, heals: bool) -> StateProof:
        """The least to undo before the job's last test for it to pass, or else for it to fail."""
        before, test = job.tests[:-1], job.tests[-1]
        words = {*self._lab.project.mentions(test), *re.findall(r"\w+", seen.failure.message[:300])}

        def run(step: str, some: Sequence[Leak] = ()) -> JobResult:
            return self._lab.run(replace(job, state_experiment=StateExperiment(step, tuple(some))))

        def turned(result: JobResult) -> bool:
            end = result.last(test) if result.finished else None
            return passed(end) if heals else bool(end and end.failure)

        def turns(some: Sequence[Leak]) -> bool:
            return turned(run("undo", some))

        if before not in self._surveys:
            self._surveys[before] = run("survey").watched.get(test, Watched()).leaks
        ranked = leaks.ranked(self._surveys[before], words)
        known = self._proved.setdefault(before, [])
        if enough := next(filter(turns, dict.fromkeys([*known, *_guesses(ranked)])), None):
            least = _least(enough, turns)
            # The control has the same machinery and undoes nothing. Both must repeat.
            controls = [run("locate", least) for _ in range(2)]
            if not any(map(turned, controls)) and turns(least) and turns(least):
                known.append(least)
                return StateProof(tuple(controls[0].watched.get(test, Watched(least)).leaks))
        return StateProof(leads=tuple(x for x in ranked if leaks.is_lead(x, words))[:3])


def _guesses(ranked: Sequence[Leak]) -> Iterator[tuple[Leak, ...]]:
    """Undoing too much can break a test. Imports go last: a new import hides any leak."""
    changes = [leak for leak in ranked if leak.kind != "import"]
    imports = [leak for leak in ranked if leak.kind == "import"]
    guesses = [
        [leak for leak in changes if leak.kind == "started"],
        *([leak] for leak in changes[:FIRST_GUESSES]),
        [leak for leak in changes if leak.own],
        changes,
        *_by_holder(changes)[:LAST_GUESSES],
        [leak for leak in imports if leak.own],
        [leak for leak in ranked if leak.own],
        imports,
        ranked,
    ]
    return map(tuple, filter(None, guesses))


def _by_holder(some: Sequence[Leak]) -> list[tuple[Leak, ...]]:
    groups: dict[str, list[Leak]] = {}
    for leak in some:
        groups.setdefault(leak.holder or leak.name, []).append(leak)
    return list(map(tuple, groups.values()))


def _least(enough: Sequence[Leak], turns: Callable[[Sequence[Leak]], bool]) -> tuple[Leak, ...]:
    """The likeliest are kept where there is a choice."""
    groups = minimise(_by_holder(enough[::-1]), one_by_one(lambda part: turns(sum(part, ()))))
    return minimise(sum(groups, ()), one_by_one(turns))[::-1]
