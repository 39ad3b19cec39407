"""--flake-why and --flake-from: look for a known failure, and diagnose it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import partial

import pytest

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.engine.other_options import Role, override, switch_off
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.factors import unprovoked
from pytest_flakedetect.history import importing
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.model import Cause, Purpose, Remark, Report, Trace, Verdict, note
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.plugin.engine_session import EngineSession, plan_of
from pytest_flakedetect.plugin.options import path_setting, setting
from pytest_flakedetect.plugin.partners import Partners
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.reports.wording import TROUBLED
from pytest_flakedetect.search.causes.clues import Clue
from pytest_flakedetect.search.causes.first_failure import searching_rounds
from pytest_flakedetect.search.causes.investigation import Investigation
from pytest_flakedetect.search.causes.partner import PartnerSearch
from pytest_flakedetect.search.rounds.detector import Detector
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.team import red_job
from pytest_flakedetect.text import count, listing


def _remembered_clues(history: RunHistory, test: str) -> list[Clue]:
    clues = []
    for trace in history.failing_traces(test):
        run = history.red_run(trace) if trace.purpose is Purpose.ORDINARY else None
        if run is None:
            clues.append(Clue(test, trace))
        elif run.kind == importing.KIND:
            began = datetime.fromtimestamp(run.started_at, timezone.utc)
            clues.append(Clue.of_report(test, trace, began))
        else:  # a recorded run is stored as it ends
            lasted = timedelta(seconds=sum(each.seconds for each in trace.executions))
            began = datetime.fromtimestamp(run.started_at).astimezone() - lasted
            moments = Clue.of_report(test, trace, began).moments[:1]
            clues.append(Clue(test, trace, moments, tuple(run.beside.get(test, ()))))
    return clues


class Why(EngineSession):
    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        self._asks_for_workers = bool(getattr(config.known_args_namespace, "numprocesses", None))
        switch_off(config, Role.DISTRIBUTES)
        plan = plan_of(config)
        super().__init__(config, parser, plan, early_rounds=[0])

    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        switch_off(config, Role.DISTRIBUTES)
        super().pytest_cmdline_main(config)

    def run_tests(self, session: pytest.Session, suite: Suite, history: RunHistory) -> Report:
        try:
            clues, gone = self._clues(session, suite, history)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        whole = None
        for test, own in clues.items():
            report = self._explain(session, suite, history, test, own)
            if whole is not None:
                report.findings[:0] = whole.findings
                report.locations |= whole.locations
                report.notes = list(dict.fromkeys(whole.notes + report.notes))
                report.warnings[:0] = whole.warnings
            whole = report
            if self.engine.stopped:
                break
        assert whole is not None
        whole.notes += [note(Remark.NOT_COLLECTED, tuple(gone))] * bool(gone)
        return whole

    def _clues(
        self, session: pytest.Session, suite: Suite, history: RunHistory
    ) -> tuple[dict[str, list[Clue]], list[str]]:
        """What is known of each test to explain, and the failed tests that are not here."""
        name, path = setting(self.config, "flake_why"), path_setting(self.config, "flake_from")
        asked = name and find_test(name, suite.cases, "that pytest collects")
        if path is None:
            return {asked: _remembered_clues(history, asked)}, []
        order = partial(self._collected_order, session, suite)
        found = red_job.clues_in(red_job.read(path), self.invocation.root, suite.cases, order)
        failed = list(dict.fromkeys(clue.test for clue in found))
        if not failed:
            raise InputError(
                f"{path} shows no failed test. Give the red job's pytest log or JUnit report. "
                "If it is that log, run pytest there with -v, or without -rN."
            )
        tests = [test for test in failed if test in suite.cases and asked in (None, test)]
        if not tests:
            problem = f"{asked} is not among" if asked else "pytest collects none of"
            raise InputError(
                f"{problem} the failures in {path}. Check out the job's commit, and choose one "
                f"of these:{listing(failed)}"
            )
        clues = {test: [clue for clue in found if clue.test == test] for test in tests}
        return clues, [] if asked else [test for test in failed if test not in clues]

    def _collected_order(
        self, session: pytest.Session, suite: Suite, seed: str | None
    ) -> Sequence[str] | None:
        if seed is None:
            return suite.ids
        if (randomly := self.config.pluginmanager.get_plugin("randomly")) is None:
            return None
        items = list(session.items)
        override(self.config, {"randomly_seed": int(seed), "randomly_reorganize": True})
        # In later releases it is a wrapper, which has shuffled by the time that it yields.
        next(randomly.pytest_collection_modifyitems(self.config, items) or iter(()), None)
        return suite.arrange([item.nodeid for item in items if item.nodeid in suite.cases])

    def _explain(
        self,
        session: pytest.Session,
        suite: Suite,
        history: RunHistory,
        test: str,
        clues: Sequence[Clue],
    ) -> Report:
        history.start_run("why", {"seed": self.plan.seed, "test": test})
        self.progress.clear()
        self.announce(f"looking for a failure of {test}", history)
        detector = self.detector_for(suite, history)
        investigation = self.investigation_for(session, detector, history)
        conditions = self.plan.conditions(0) | (
            unprovoked(clues[0].trace.conditions) if clues else {}
        )
        partners = Partners(self.config, self.engine, detector, test, conditions)
        earlier = history.latest_findings().get(test)
        collided = earlier if earlier and earlier.cause is Cause.NOT_PARALLEL_SAFE else None
        beside = [*(collided.culprits if collided else ()), *(t for c in clues for t in c.beside)]
        moments = [value for clue in clues[:2] for value in clue.clock_values]

        def follow_clues() -> bool:
            if self._fails_at(moments, detector, investigation, test):
                self._probe(detector, investigation, test)
            if beside and not investigation.has_explained(test):
                partners.look(lambda search: search.among(beside))
            return investigation.has_explained(test) or partners.found is not None

        self._investigate(detector, investigation, test, [c.trace for c in clues], follow_clues)
        report = self.report_of(detector, investigation, history, [test])
        report.shared_failures = []
        (finding,) = report.findings
        parallel = [clue for clue in clues if clue.trace.parallel or clue.maybe_parallel]
        explained = bool(parallel) and parallel[0].is_like(finding.failed_attempts)
        if finding.verdict in (Verdict.PASSED, Verdict.FRAGILE):
            if (parallel or collided or self._asks_for_workers) and not explained:
                partners.look(PartnerSearch.among_writers)
            finding = partners.add_to(finding, Replays(self.invocation, suite))
        report.findings = [finding]
        self.store(report, history)
        red = next((clue for clue in clues if clue.trace.purpose is Purpose.ORDINARY), None)
        shuffles = self.config.pluginmanager.has_plugin("randomly")
        finding = replace(
            finding, notes=(*finding.notes, *(red.notes_on(finding, shuffles) if red else ()))
        )
        report.findings = [finding]
        report.notes += () if finding.verdict in TROUBLED else finding.notes
        return report

    def _fails_at(
        self, moments: Sequence[str], detector: Detector, investigation: Investigation, test: str
    ) -> bool:
        """A quick look, which proves nothing. The probes try these moments first in any case."""
        clock = Cause.CLOCK.value
        if clock not in self.plan.provoked or clock in detector.suite.cases[test].exempt:
            return False
        investigation.suspect(test, clock, moments)
        alone, usual = detector.suite.ending_with((), test), self.plan.conditions(0)
        jobs = (Job(alone, usual | {clock: moment}) for moment in moments)
        return any(test in self.engine.run(job, detector.limits.deadline).failures for job in jobs)

    def investigate_one(
        self,
        session: pytest.Session,
        suite: Suite,
        history: RunHistory,
        test: str,
        traces: Sequence[Trace],
    ) -> tuple[Detector, Investigation]:
        detector = self.detector_for(suite, history)
        investigation = self.investigation_for(session, detector, history)
        self._investigate(detector, investigation, test, traces, lambda: False)
        return detector, investigation

    def _investigate(
        self,
        detector: Detector,
        investigation: Investigation,
        test: str,
        traces: Sequence[Trace],
        follow_clues: Callable[[], bool],
    ) -> None:
        """`follow_clues` comes before the blind search, and says whether that is needless."""
        aimed, blind = searching_rounds(detector.suite, self.plan, test, traces)
        self._search(detector, test, aimed)
        if detector.verdict(test) is not Verdict.PASSED or not follow_clues():
            self._search(detector, test, blind)
            self._probe(detector, investigation, test)
        investigation.diagnose([test], setting(self.config, "flake_diagnose_budget"))
        # A diagnosis is confirmed in a fresh interpreter. Without one, the fork is a suspect.
        if not investigation.has_explained(test):
            detector.run_controls(only=test)
        detector.observed.discount(lambda other, _: other != test)  # no control has checked them

    def _search(self, detector: Detector, test: str, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if detector.verdict(test) is Verdict.FLAKY or not detector.has_time:
                break
            size = count(len(job.tests), "test")
            self.progress.status(f"search: run {(job.round or 0) + 1}, {size}")
            detector.run_round(job)

    def _probe(self, detector: Detector, investigation: Investigation, test: str) -> None:
        config = self.config
        if detector.verdict(test) is not Verdict.FLAKY and not setting(config, "flake_no_probes"):
            investigation.probe([test], setting(config, "flake_probe_budget"), detector.suite.ids)
