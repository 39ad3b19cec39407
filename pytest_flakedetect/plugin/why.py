"""--flake-why: hunt for one test's failure, and diagnose it."""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from pytest_flakedetect.detection.detector import Detector
from pytest_flakedetect.detection.suite import Suite
from pytest_flakedetect.diagnosis.hunt import hunting_rounds
from pytest_flakedetect.diagnosis.investigation import Investigation
from pytest_flakedetect.engine.sequencing import keep_in_this_process
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Report, Trace, Verdict
from pytest_flakedetect.names import find_test
from pytest_flakedetect.plugin.bookkeeping import Books
from pytest_flakedetect.plugin.director import Director, plan_of
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.text import count

ROUNDS = 20


class Why(Director):
    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        keep_in_this_process(config)
        plan = plan_of(config, setting(config, "flake_detect") or ROUNDS)
        super().__init__(config, parser, plan, early_rounds=[0])

    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        keep_in_this_process(config)
        super().pytest_cmdline_main(config)

    def direct(self, session: pytest.Session, suite: Suite, books: Books) -> Report:
        try:
            test = find_test(setting(self.config, "flake_why"), suite.cases, "that pytest collects")
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        books.start_run("why", {"seed": self.plan.seed, "test": test})
        self.announce(f"looking for a failure of {test}", books)
        detector, investigation = self.hunt(session, suite, books, test, books.failing_traces(test))
        report = self.report_of(detector, investigation, books, [test])
        report.shared_failures = []
        self.store(report, books)
        return report

    def hunt(
        self,
        session: pytest.Session,
        suite: Suite,
        books: Books,
        test: str,
        traces: Sequence[Trace],
    ) -> tuple[Detector, Investigation]:
        config = self.config
        detector = self.detector_for(suite, books)
        investigation = self.investigation_for(session, detector, books)
        for job in hunting_rounds(suite, self.plan, test, traces):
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
        detector.evidence.discount(lambda other, _: other != test)  # no control has checked them
        return detector, investigation
