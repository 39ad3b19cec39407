"""--flake-why: look for one test's failure, and diagnose it."""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from pytest_flakedetect.detection.detector import Detector
from pytest_flakedetect.diagnosis.first_failure import searching_rounds
from pytest_flakedetect.diagnosis.investigation import Investigation
from pytest_flakedetect.engine.other_options import Role, switch_off
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Report, Trace, Verdict
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.plugin.engine_session import EngineSession, plan_of
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.text import count

ROUNDS = 20


class Why(EngineSession):
    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        switch_off(config, Role.DISTRIBUTES)
        plan = plan_of(config, setting(config, "flake_detect") or ROUNDS)
        super().__init__(config, parser, plan, early_rounds=[0])

    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        switch_off(config, Role.DISTRIBUTES)
        super().pytest_cmdline_main(config)

    def run_tests(self, session: pytest.Session, suite: Suite, history: RunHistory) -> Report:
        try:
            test = find_test(setting(self.config, "flake_why"), suite.cases, "that pytest collects")
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        history.start_run("why", {"seed": self.plan.seed, "test": test})
        self.announce(f"looking for a failure of {test}", history)
        detector, investigation = self.investigate_one(
            session, suite, history, test, history.failing_traces(test)
        )
        report = self.report_of(detector, investigation, history, [test])
        report.shared_failures = []
        self.store(report, history)
        return report

    def investigate_one(
        self,
        session: pytest.Session,
        suite: Suite,
        history: RunHistory,
        test: str,
        traces: Sequence[Trace],
    ) -> tuple[Detector, Investigation]:
        config = self.config
        detector = self.detector_for(suite, history)
        investigation = self.investigation_for(session, detector, history)
        for job in searching_rounds(suite, self.plan, test, traces):
            if detector.verdict(test) is Verdict.FLAKY or not detector.has_time:
                break
            size = count(len(job.tests), "test")
            self.progress.status(f"search: run {(job.round or 0) + 1}, {size}")
            detector.run_round(job)
        if detector.verdict(test) is not Verdict.FLAKY and not setting(config, "flake_no_probes"):
            investigation.probe([test], setting(config, "flake_probe_budget"), suite.ids)
        investigation.diagnose([test], setting(config, "flake_diagnose_budget"))
        # A diagnosis is confirmed in a fresh interpreter. Without one, the fork is a suspect.
        if not investigation.has_explained(test):
            detector.run_controls(only=test)
        detector.observed.discount(lambda other, _: other != test)  # no control has checked them
        return detector, investigation
