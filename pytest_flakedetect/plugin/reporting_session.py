"""The user's pytest process, which owns the checkout's lock, the history and all output."""

from __future__ import annotations

import abc
import time
from collections.abc import Sequence

import pytest

from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.model import Report
from pytest_flakedetect.notes import NotTried
from pytest_flakedetect.plugin import options, output
from pytest_flakedetect.plugin.checkout_lock import take_turn
from pytest_flakedetect.plugin.engine_session import EngineSession, asked_to_provoke
from pytest_flakedetect.plugin.options import junit_path, setting
from pytest_flakedetect.plugin.results import Results
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.reports import terminal


class ReportingSession(EngineSession):
    def __init__(
        self, config: pytest.Config, parser: pytest.Parser, plan: Plan, early_rounds: Sequence[int]
    ) -> None:
        options.validate(config)
        self._waited = take_turn(config, alone=True, budget=setting(config, "flake_budget"))
        self._began_at = time.time()
        super().__init__(config, parser, plan, early_rounds)
        self._report: Report | None = None
        self._run_uid: str | None = None

    @abc.abstractmethod
    def run_workflow(
        self, session: pytest.Session, lab: Lab, history: RunHistory
    ) -> tuple[Report, Sequence[JobResult]]:
        """Gives the report, and the rounds that other plugins are to hear of."""

    def work(self, session: pytest.Session) -> None:
        with self.engine.answering_signals():
            report, rounds = self._run(session)
            self._report = report
            self.engine.close()
        Results(session, report).send(rounds)
        session.testsfailed += len(report.exit_reasons)
        if self.engine.stopped:
            raise session.Interrupted("flake detection stopped; what finished is reported")

    def _run(self, session: pytest.Session) -> tuple[Report, Sequence[JobResult]]:
        config, engine, project = self.config, self.engine, self.project(session)
        history = RunHistory(config)
        config.add_cleanup(history.close)
        self.prepare_engine(session, project.suite)
        history.watch_for_edits(project.suite.ids, engine.slots, self._began_at)
        self._progress = progress = output.live_progress(config)
        engine.hangs.say = progress.alert
        lab = Lab(engine, project, self.plan, self.limits(self._waited), progress, history)
        report, rounds = self.run_workflow(session, lab, history)
        progress.clear()
        self._run_uid, report.commit = history.run_uid, history.provenance.commit
        report.root = output.root_from_here(config)
        report.notes += engine.notes
        for name in asked_to_provoke(config):
            if reason := FACTORS[name].unavailable():
                report.notes.append(NotTried(name, reason))
        report.warnings += [*engine.warnings, *history.warnings]
        return report, rounds

    def announce(self, work: str, history: RunHistory) -> None:
        provenance = history.provenance
        code = f" at {provenance.commit[:7]}" if provenance.commit else ""
        code += " with changes" if provenance.commit and provenance.fingerprint else ""
        self._progress.clear()
        output.show(
            self.config, [terminal.Line(f"flakedetect: {work}{code}, seed {self.plan.seed}")]
        )

    # Last, so that pytest has written its JUnit file and the summary is still to come.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        report, config = self._report, self.config
        if report is None:
            return
        if path := junit_path(config):
            from pytest_flakedetect.reports import junit

            junit.add_verdicts(path, report, self._run_uid, config.option.junitprefix)
        output.publish(config, report)
        output.replace_totals(config, report, failed=session.exitstatus != 0)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self) -> None:
        if self._report is not None:
            verbose = self.config.option.verbose > 0
            if self.config.option.tbstyle != "no":
                output.show(self.config, terminal.tracebacks(self._report, verbose))
            output.show(self.config, terminal.summary(self._report, verbose))
