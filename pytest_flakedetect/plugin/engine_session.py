"""The user's own pytest process during detection: it owns the engine, the clock and all output."""

from __future__ import annotations

import abc
import contextlib
import inspect
import os
import random
import re
import time
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.engine.other_options import override, refused
from pytest_flakedetect.engine.reporters import reporting_at_finish
from pytest_flakedetect.engine.sensing import Sensor
from pytest_flakedetect.engine.turns import Conduct
from pytest_flakedetect.engine.worker.effects import noting_effects
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.factors.random_seed import RANDOM_SEED, family
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.lab.plan import USUAL_ROUNDS, Plan
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.model import Cause, Remark, Report, note
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.plugin import options, output, quarantine, workers
from pytest_flakedetect.plugin.checkout_lock import take_turn
from pytest_flakedetect.plugin.collected import read_suite
from pytest_flakedetect.plugin.marker_notes import with_marker_notes
from pytest_flakedetect.plugin.mentions import words_in
from pytest_flakedetect.plugin.new_engine import new_engine
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.plugin.results import Results
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.reports import terminal, wording
from pytest_flakedetect.reports.progress import LiveProgress
from pytest_flakedetect.search.causes.investigation import Investigation
from pytest_flakedetect.search.probes.planning import Knowledge
from pytest_flakedetect.search.rounds.detector import Detector, Limits
from pytest_flakedetect.settings import AUTO
from pytest_flakedetect.suite import Suite

# What differs from session to session, or reaches a server unseen by audit events.
_PER_SESSION = re.compile(r"getpid|uuid|random|secrets|token_|^time|now$|connect")


def plan_of(config: pytest.Config, option: str = "flake_detect") -> Plan:
    rounds = setting(config, option)
    seed = setting(config, "flake_seed")
    pinned = os.environ.get("PYTHONHASHSEED", "")
    return Plan(
        rounds=rounds if isinstance(rounds, int) else USUAL_ROUNDS,
        auto=rounds == AUTO,
        seed=random.SystemRandom().randrange(1, 100_000) if seed is None else seed,
        vary=setting(config, "flake_vary"),
        pinned_hash_seed=int(pinned) if pinned.isdecimal() else None,
        provoked=tuple(name for name in _provoked(config) if not FACTORS[name].unavailable()),
    )


def _provoked(config: pytest.Config) -> list[str]:
    wanted = () if setting(config, "flake_no_probes") else setting(config, "flake_provoke")
    return [name for name in FACTORS if name in wanted]


class EngineSession(abc.ABC):
    """A plugin that collects as usual, and then runs the tests through the engine instead."""

    progress: LiveProgress

    def __init__(
        self, config: pytest.Config, parser: pytest.Parser, plan: Plan, early_rounds: Sequence[int]
    ) -> None:
        options.validate(config)
        self._waited = 0.0
        if config.known_args_namespace.flake_stage is None:  # `verify` works in its own copies
            self._waited = take_turn(config, alone=True, budget=setting(config, "flake_budget"))
        self._began_at = time.time()
        self.config = config
        self.plan = plan
        self.invocation = Invocation(config, parser)
        self.engine = new_engine(config, self.invocation)
        config.add_cleanup(self.engine.close)
        self._specs: list[str] = []
        self._items: list[pytest.Item] = []
        self._files: list[Path] = []
        self._rounds: list[JobResult] = []
        self._report: Report | None = None
        self._run_uid: str | None = None
        given = config.known_args_namespace
        parallel = getattr(given, "numprocesses", None) or getattr(given, "tx", None)
        self._has_gateways = bool(parallel) and not given.numprocesses
        if self._has_gateways:
            given.dist = "load"  # pytest-cov then prepares the identities for its workers
        if not parallel:
            self.engine.start_early([self.plan.job(number, ()) for number in early_rounds])
        # Ids made from random values then match those of the first round at least.
        self._import_seed = family(int(self.plan.conditions(0)[RANDOM_SEED]))
        random.seed(self._import_seed)
        self._sensor = Sensor(Sites(self.invocation.root))
        self._import_contacts: dict[str, dict[str, Contact]] = {}
        self._start_cannot_be_shared = False

    @contextlib.contextmanager
    def sensing_imports(self, file: str = "") -> Generator[None, None, None]:
        """What is imported inside may read a factor. The rounds' imports will do the same."""
        with self._sensor.sensing() if self.plan.provoked else contextlib.nullcontext():
            yield
        if contacts := self._sensor.take():
            self._import_contacts[file] = contacts

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        is_file = isinstance(collector, pytest.File)
        file = relative_path(collector.path, self.config.rootpath).replace(os.sep, "/")
        self._files += [collector.path] * is_file
        with self.sensing_imports(file) if is_file else contextlib.nullcontext():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        """A hook that only sets up its own process is like an import, and forks may follow it."""
        hooks = internals.conftest_start_hooks(self.config)
        if not hooks:
            return (yield)
        with noting_effects() as effects:
            yield
        names = (name for hook in hooks for name in inspect.unwrap(hook).__code__.co_names)
        self._start_cannot_be_shared = bool(effects) or any(map(_PER_SESSION.search, names))

    # After xdist has resolved -n, and before pytest's own implementation runs the session.
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        if other := refused(config):
            raise pytest.UsageError(
                f"{other.flags} cannot be used with --flake-detect: {other.role.value}."
            )
        self._specs = workers.take_specs(config)
        override(config, {"randomly_reorganize": False, "randomly_seed": self._import_seed})
        # No test runs in this process, so syrupy would fail it and advise deleting every snapshot.
        override(config, {"disable_unused_snapshots": True, "warn_unused_snapshots": True})

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        config = self.config
        cannot_go_on = session.testsfailed and not config.option.continue_on_collection_errors
        if cannot_go_on or config.option.collectonly:
            return None
        with self.engine.answering_signals():
            report = self._report = self._run(session)
            self.engine.close()
        Results(session, report).send(self._rounds)
        session.testsfailed += len(report.exit_reasons)
        if self.engine.stopped:
            raise session.Interrupted("flake detection stopped; what finished is reported")
        return True

    @abc.abstractmethod
    def run_tests(self, session: pytest.Session, suite: Suite, history: RunHistory) -> Report:
        """Do the work, and give the report with its gate applied."""

    def _run(self, session: pytest.Session) -> Report:
        config = self.config
        self.engine.note_libraries()
        suite = read_suite(
            config, session.items, self._files, setting(config, "flake_django_order")
        )
        self._items = session.items
        history = RunHistory(config)
        config.add_cleanup(history.close)
        self._prepare_engine(session)
        history.watch_for_edits(suite.ids, self.engine.slots, self._began_at)
        conduct = Conduct(
            groups={case.id: case.groups for case in suite.cases.values() if case.groups},
            fixtures={case.id: case.fixtures for case in suite.cases.values() if case.fixtures},
        )
        show_output = config.option.capture == "no"
        self.engine.describe_suite(suite.ids, conduct, show_output)
        self.progress = output.live_progress(config)
        report = self.run_tests(session, suite, history)
        self._run_uid = history.run_uid
        self.progress.clear()
        report.notes += self.engine.notes
        lacking = {name: FACTORS[name].unavailable() for name in _provoked(config)}
        report.notes += [note(Remark.NOT_TRIED, *pair) for pair in lacking.items() if pair[1]]
        report.warnings += [*self.engine.warnings, *history.warnings]
        return report

    def detector_for(self, suite: Suite, history: RunHistory) -> Detector:
        budget = setting(self.config, "flake_budget")
        min_runs = setting(self.config, "flake_min_runs")
        began = self.invocation.began - self._waited
        limits = Limits(budget and began + budget, min_runs, budget or 0.0)
        return Detector(self.engine, suite, self.plan, limits, history, self.progress)

    def investigation_for(
        self, session: pytest.Session, detector: Detector, history: RunHistory
    ) -> Investigation:
        root = self.invocation.root
        known = Knowledge({}, self._import_contacts, words_in(session.items, root))
        return Investigation(detector, root, known, history)

    def report_of(
        self,
        detector: Detector,
        investigation: Investigation,
        history: RunHistory,
        tests: Sequence[str],
    ) -> Report:
        replays = Replays(self.invocation, detector.suite)
        report = detector.report(
            tests, history.provenance.commit, replays, quarantine.active(self.config)
        )
        investigation.add_to(report, replays)
        self._rounds = detector.observed.rounds
        troubled = {each.test for each in report.findings if each.verdict in wording.TROUBLED}
        for item in self._items:
            if item.nodeid in troubled and (line := item.location[1]) is not None:
                report.locations[item.nodeid] = (item.location[0].replace(os.sep, "/"), line + 1)
        items = {item.nodeid: item for item in self._items if item.nodeid in troubled}
        report.findings = [with_marker_notes(f, items.get(f.test)) for f in report.findings]
        return report

    def store(
        self,
        report: Report,
        history: RunHistory,
        details: dict[str, Any] | None = None,
        checked: bool = False,
    ) -> None:
        """`checked` says that the controls ended before any interrupt."""
        report.earlier_clean_runs = history.earlier_clean_runs()
        # A cause is proved in fresh interpreters, which is control enough.
        causes = {finding.cause for finding in report.findings}
        proved = bool(causes) and causes.isdisjoint((None, Cause.UNKNOWN))
        if not self.engine.stopped:
            history.finish_run(report.findings, details)
        elif checked or proved:
            history.finish_run(report.findings, (details or {}) | {"interrupted": True})
        else:
            history.leave_unfinished()

    def announce(self, work: str, history: RunHistory) -> None:
        provenance = history.provenance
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
        if internals.conftest_session_hooks(config):
            self.engine.note_session_hooks(self._start_cannot_be_shared)
            # A serial round runs these hooks itself, and must not find ours half done.
            if not self._specs:
                internals.finish_conftest_sessions(session, but=reporting_at_finish(config))

    # Last, so that pytest has written its JUnit file and the summary is still to come.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        report, config = self._report, self.config
        if report is None:
            return
        if path := output.junit_path(config):
            from pytest_flakedetect.reports import junit

            junit.add_verdicts(path, report, self._run_uid, config.option.junitprefix)
        output.publish(config, report)
        output.replace_totals(config, report, failed=session.exitstatus != 0)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self) -> None:
        if self._report is not None:
            if self.config.option.tbstyle != "no":
                output.show(self.config, terminal.tracebacks(self._report))
            output.show(self.config, terminal.summary(self._report, self.config.option.verbose > 0))
