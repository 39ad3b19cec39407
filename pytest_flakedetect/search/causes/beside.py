"""Search for a test's partner with two workers, and put the answer into its evidence."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from pytest_flakedetect.judge import Evidence, Explanation
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.model import Cause, Conditions, Note
from pytest_flakedetect.notes import BothUse, NotTried, Rate
from pytest_flakedetect.search.causes.partner import Partner, PartnerSearch

# Gives the engine that many workers, and says whether they share one copy of the project.
UseWorkers = Callable[[int, bool], None]


class Beside:
    def __init__(
        self, lab: Lab, test: str, conditions: Conditions, use_workers: UseWorkers | None
    ) -> None:
        """Without pytest-xdist there is no `use_workers`, and nothing is searched."""
        self.found: Partner | None = None
        self._lab = step = lab.step("partners")
        self._conditions = conditions
        self._use_workers = use_workers
        step.tick = lambda: lab.progress.status("running it beside other tests")
        self._search = PartnerSearch(step, test, conditions, self._use_two_workers)

    def _use_two_workers(self, one_copy: bool) -> None:
        assert self._use_workers is not None
        self._use_workers(2, one_copy)

    def look(self, how: Callable[[PartnerSearch], Partner | None]) -> None:
        if self.found or self._use_workers is None:
            return
        self._use_two_workers(one_copy=True)
        with contextlib.suppress(OutOfBudget):
            self.found = how(self._search)
        self._use_workers(1, False)

    def add_to(self, evidence: Evidence) -> Evidence:
        if (partner := self.found) is None:
            so_far = evidence.explanation or Explanation()
            untried = [NotTried("a second worker", each) for each in self._search.trouble[:1]]
            return replace(evidence, explanation=replace(so_far, notes=(*so_far.notes, *untried)))
        notes: list[Note] = []
        if partner.rate[0] < partner.rate[1]:
            notes.append(Rate(*partner.rate))
        if partner.shared and not partner.shared_is_proved:
            notes.append(BothUse(partner.shared))
        explanation = Explanation(
            Cause.NOT_PARALLEL_SAFE,
            culprits=(partner.test,),
            state=partner.shared if partner.shared_is_proved else (),
            replay=self._lab.replays.beside(
                evidence.test, partner.test, partner.lag, self._conditions
            ),
            notes=tuple(notes),
        )
        return replace(
            evidence,
            failures=(partner.failure,),
            failed_when_provoked=True,
            explanation=explanation,
        )
