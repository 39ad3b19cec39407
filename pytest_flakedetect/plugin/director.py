"""The user's pytest process as director: it owns the engine, the clock and all output."""

from __future__ import annotations

import abc
import os
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_flakedetect.detection.collected import read_suite
from pytest_flakedetect.detection.detector import Detector, Limits
from pytest_flakedetect.detection.plan import Plan
from pytest_flakedetect.detection.replay import Replays
from pytest_flakedetect.detection.suite import Suite
from pytest_flakedetect.diagnosis.investigation import Investigation
from pytest_flakedetect.diagnosis.words import words_in
from pytest_flakedetect.engine import internals, system
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import family
from pytest_flakedetect.engine.pytest_engine import PytestEngine
from pytest_flakedetect.engine.sequencing import override
from pytest_flakedetect.engine.turns import Conduct
from pytest_flakedetect.model import Report
from pytest_flakedetect.plugin import options, output, quarantine, workers
from pytest_flakedetect.plugin.bookkeeping import Books
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.reports import terminal, wording
from pytest_flakedetect.reports.progress import LiveProgress

_SNAPSHOTS = "repeated runs would rewrite the snapshots. Update them in a plain run first"
_DEBUGGING = "rounds have no terminal. Add it to a test's replay command instead"
_NO_TESTS = "it runs no test. Leave one of them out"
_CLASHES = {
    "update_snapshots": ("--snapshot-update", _SNAPSHOTS),
    "snapshot_update": ("--snapshot-update", _SNAPSHOTS),
    "force_regen": ("--force-regen", _SNAPSHOTS),
    "regen_all": ("--regen-all", _SNAPSHOTS),
    "usepdb": ("--pdb", _DEBUGGING),
    "trace": ("--trace", _DEBUGGING),
    "setuponly": ("--setup-only", _NO_TESTS),
    "setupplan": ("--setup-plan", _NO_TESTS),
}


def plan_of(config: pytest.Config, rounds: int) -> Plan:
    seed = setting(config, "flake_seed")
    pinned = os.environ.get("PYTHONHASHSEED", "")
    return Plan(
        rounds=rounds,
        seed=random.SystemRandom().randrange(1, 100_000) if seed is None else seed,
        vary=setting(config, "flake_vary"),
        pinned_hash_seed=int(pinned) if pinned.isdecimal() else None,
    )


class Director(abc.ABC):
    """A plugin that collects as usual, and then runs the tests through the engine instead."""

    progress: LiveProgress

    def __init__(
        self, config: pytest.Config, parser: pytest.Parser, plan: Plan, early_rounds: Sequence[int]
    ) -> None:
        options.validate(config)
        self.config = config
        self.plan = plan
        self.invocation = Invocation(config, parser)
        self.engine = _engine(config, self.invocation)
        config.add_cleanup(self.engine.close)
        self._specs: list[str] = []
        self._items: list[pytest.Item] = []
        self._files: list[Path] = []
        self._report: Report | None = None
        given = config.known_args_namespace
        parallel = getattr(given, "numprocesses", None) or getattr(given, "tx", None)
        self._has_gateways = bool(parallel) and not given.numprocesses
        if self._has_gateways:
            given.dist = "load"  # pytest-cov then prepares the identities for its workers
        if not parallel and system.usable_cores() > 1:
            self.engine.start_early([self.plan.job(number, ()) for number in early_rounds])
        # Ids made from random values then match those of the first round at least.
        self._import_seed = family(self.plan.seeds(0).random)
        random.seed(self._import_seed)

    # After xdist has resolved -n, and before pytest's own implementation runs the session.
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        for name, (flag, problem) in _CLASHES.items():
            if getattr(config.option, name, False) is True:
                raise pytest.UsageError(f"{flag} cannot be used with --flake-detect: {problem}.")
        self._specs = workers.take_specs(config)
        override(config, {"randomly_reorganize": False, "randomly_seed": self._import_seed})

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._files.append(collector.path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        config = self.config
        cannot_go_on = session.testsfailed and not config.option.continue_on_collection_errors
        if cannot_go_on or config.option.collectonly:
            return None
        with self.engine.answering_signals():
            report = self._report = self._run(session)
            self.engine.close()
        session.testsfailed += len(report.exit_reasons)
        if self.engine.stopped:
            raise session.Interrupted("flake detection stopped; what finished is reported")
        return True

    @abc.abstractmethod
    def direct(self, session: pytest.Session, suite: Suite, books: Books) -> Report:
        """Do the work, and give the report with its gate applied."""

    def _run(self, session: pytest.Session) -> Report:
        config = self.config
        suite = read_suite(
            config, session.items, self._files, setting(config, "flake_django_order")
        )
        self._items = session.items
        books = Books(config)
        config.add_cleanup(books.close)
        self._prepare_engine(session)
        conduct = Conduct(
            groups={case.id: case.groups for case in suite.cases.values() if case.groups},
            fixtures={case.id: case.fixtures for case in suite.cases.values() if case.fixtures},
        )
        show_output = config.option.capture == "no"
        self.engine.describe_suite(suite.ids, conduct, show_output)
        self.progress = output.live_progress(config)
        report = self.direct(session, suite, books)
        self.progress.clear()
        report.notes += filter(None, [self.engine.fork_warning])
        report.warnings += [*self.engine.warnings, *books.warnings]
        return report

    def detector_for(self, suite: Suite, books: Books) -> Detector:
        budget = setting(self.config, "flake_budget")
        min_runs = setting(self.config, "flake_min_runs")
        limits = Limits(budget and self.invocation.began + budget, min_runs, budget or 0.0)
        return Detector(self.engine, suite, self.plan, limits, books, self.progress)

    def investigation_for(
        self, session: pytest.Session, detector: Detector, books: Books
    ) -> Investigation:
        root = self.invocation.root
        return Investigation(detector, root, words_in(session.items, root), books)

    def report_of(
        self,
        detector: Detector,
        investigation: Investigation,
        books: Books,
        tests: Sequence[str],
    ) -> Report:
        replays = Replays(self.invocation, detector.suite)
        report = detector.report(
            tests, books.provenance.commit, replays, quarantine.active(self.config)
        )
        investigation.add_to(report, replays)
        troubled = {each.test for each in report.findings if each.verdict in wording.TROUBLED}
        for item in self._items:
            if item.nodeid in troubled and (line := item.location[1]) is not None:
                report.locations[item.nodeid] = (item.location[0].replace(os.sep, "/"), line + 1)
        return report

    def store(self, report: Report, books: Books, details: dict[str, Any] | None = None) -> None:
        report.earlier_clean_runs = books.earlier_clean_runs()
        # An unfinished run tells the history that no control has checked its failures.
        if not self.engine.stopped:
            books.finish_run(report.findings, details)

    def announce(self, work: str, books: Books) -> None:
        provenance = books.provenance
        code = f" at {provenance.commit[:7]}" if provenance.commit else ""
        code += " with changes" if provenance.commit and provenance.fingerprint else ""
        output.show(
            self.config, [terminal.Line(f"flakedetect: {work}{code}, seed {self.plan.seed}")]
        )

    def _prepare_engine(self, session: pytest.Session) -> None:
        config = self.config
        if self._specs:
            specs = self._specs
            hosts = (
                workers.open_gateways(config, specs, self.invocation) if self._has_gateways else []
            )
            config.add_cleanup(self.engine.close)  # before the gateways close
            self.engine.use_workers(workers.identities(config, len(specs)), hosts)
        if hooks := internals.conftest_session_hooks(config):
            file = os.path.relpath(hooks[0].plugin_name, config.rootpath)
            self.engine.note_fork_hazard(
                f"{file} has a session start or finish hook ({hooks[0].function.__name__})"
            )
            # A serial round runs these hooks itself, and must not find ours half done.
            if not self._specs:
                internals.finish_conftest_sessions(session)

    # Last, so that pytest has written its JUnit file and the summary is still to come.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        report, config = self._report, self.config
        if report is None:
            return
        if path := output.junit_path(config):
            from pytest_flakedetect.reports import junit

            junit.add_verdicts(path, report, config.option.junitprefix)
        output.publish(config, report)
        output.replace_totals(config, report, failed=session.exitstatus != 0)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self) -> None:
        if self._report is not None:
            if self.config.option.tbstyle != "no":
                output.show(self.config, terminal.tracebacks(self._report))
            output.show(self.config, terminal.summary(self._report))


def _engine(config: pytest.Config, invocation: Invocation) -> PytestEngine:
    isolation = setting(config, "flake_isolation")
    if isolation == "fork" and not system.has_fork():
        raise pytest.UsageError("--flake-isolation=fork: this platform has no fork. Use auto.")
    base_temp = config.known_args_namespace.basetemp
    try:
        timeout = setting(config, "flake_timeout")
        return PytestEngine(
            invocation, isolation, timeout, base_temp and os.path.abspath(base_temp)
        )
    except OSError as error:
        raise pytest.UsageError(
            f"--flake-detect needs a temporary folder: {error}. Set TMPDIR or --basetemp."
        ) from error
