"""`why` beside a second worker: give the search its workers, and put its answer in a finding."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

import pytest

from pytest_flakedetect.engine.pytest_engine import PytestEngine
from pytest_flakedetect.lab.lab import Spent
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.model import (
    NO_CONDITIONS,
    Cause,
    Conditions,
    Finding,
    Remark,
    Verdict,
    note,
)
from pytest_flakedetect.plugin import workers
from pytest_flakedetect.search.causes.partner import Partner, PartnerSearch
from pytest_flakedetect.search.rounds.detector import Detector


class Partners:
    def __init__(
        self,
        config: pytest.Config,
        engine: PytestEngine,
        detector: Detector,
        test: str,
        conditions: Conditions,
    ) -> None:
        self.found: Partner | None = None
        self._config = config
        self._engine = engine
        self._conditions = conditions
        trials = detector.trials("partners", detector.limits.deadline)
        trials.tick = lambda: detector.progress.status("running it beside other tests")
        self._search = PartnerSearch(trials, test, conditions, self._use_two_workers)

    def _use_two_workers(self, one_copy: bool) -> None:
        self._engine.use_workers(workers.identities(self._config, 2), one_copy=one_copy)

    def look(self, how: Callable[[PartnerSearch], Partner | None]) -> None:
        if self.found or not hasattr(self._config.hook, "pytest_configure_node"):
            return
        self._use_two_workers(one_copy=True)
        with contextlib.suppress(Spent):
            self.found = how(self._search)
        self._engine.use_workers([None])

    def add_to(self, finding: Finding, replays: Replays) -> Finding:
        partner = self.found
        if partner is None:
            untried = [note(Remark.NOT_TRIED, "a second worker", t) for t in self._search.trouble]
            return replace(finding, notes=(*finding.notes, *untried[:1]))
        notes = [note(Remark.RATE, *partner.rate)] * (partner.rate[0] < partner.rate[1])
        if partner.shared and not partner.shared_is_proved:
            notes.append(note(Remark.BOTH_USE, partner.shared))
        return replace(
            finding,
            verdict=Verdict.FRAGILE,
            cause=Cause.NOT_PARALLEL_SAFE,
            culprits=(partner.test,),
            state=partner.shared if partner.shared_is_proved else (),
            conditions=NO_CONDITIONS,
            where=None,
            replay=replays.beside(finding.test, partner.test, partner.lag, self._conditions),
            notes=tuple(notes),
            failed_attempts=(partner.failure,),
        )
