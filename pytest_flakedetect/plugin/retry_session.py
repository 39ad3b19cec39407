"""Retry a finished run's failures, and correct pytest's account of those that were chance."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pytest

from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.outcomes import failure_of, shared_fixture_of
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.judge import FAILING, Evidence, apply_gate, judge
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.model import (
    Conditions,
    Execution,
    Finding,
    Outcome,
    Purpose,
    Report,
    Verdict,
)
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.notes import AskWhy, FailsByOption
from pytest_flakedetect.plugin import output, quarantine, retry_findings
from pytest_flakedetect.plugin.engine_session import plan_of
from pytest_flakedetect.plugin.new_files import NewFiles
from pytest_flakedetect.plugin.options import path_setting, setting
from pytest_flakedetect.plugin.record import Recorder
from pytest_flakedetect.plugin.retry_processes import FreshProcesses
from pytest_flakedetect.plugin.tox_seed import drawn_by_tox
from pytest_flakedetect.reports import junit
from pytest_flakedetect.reports.replay_command import is_elsewhere
from pytest_flakedetect.run_notes import NotRetried, RetriesCut
from pytest_flakedetect.stats import is_outage
from pytest_flakedetect.suite import Case, Suite
from pytest_flakedetect.workflows.retry import FailedTest, Left, Retrier, Ruling


class FinishedRun(NamedTuple):
    recorder: Recorder
    invocation: Invocation
    nodeids: Sequence[str]  # of the selected tests
    failed: Mapping[str, list[pytest.TestReport]]
    alone: Callable[[str], tuple[tuple[str, ...], tuple[str, ...]]]  # a retry's tests and files
    new_files: NewFiles


class RetrySession:
    def __init__(self, finished: FinishedRun, session: pytest.Session) -> None:
        self._finished = finished
        self._session = session
        self._config = config = session.config
        self._plan = plan_of(config, "flake_retry")
        self._traces = finished.recorder.sequences.traces()
        self._executions: dict[str, list[Execution]] = {
            finished.recorder.sequences.test_id(nodeid): [] for nodeid in finished.nodeids
        }
        for trace in self._traces:
            for execution in trace.executions:
                self._executions.setdefault(execution.test, []).append(execution)
        # A shared fixture's teardown merely lands on a test, and no retry of that test excuses it.
        self._own_failures = {
            test: own
            for test, reports in finished.failed.items()
            if (own := [report for report in reports if not shared_fixture_of(report)])
        }
        self._suspects: dict[str, FailedTest] = {}
        self._forgiven: set[str] = set()
        self._status_from_conftest: int | None = None
        complete = all(self._executions.values())
        self._report = Report(None, self._plan.seed, 1, complete, [], isolation="spawn")
        self._report.root = output.root_from_here(config)

    def run(self, ended_early: bool) -> None:
        if not self._own_failures:
            return
        if reason := self._why_not_retry(ended_early):
            self._report.notes.append(NotRetried(reason))
            return
        self._suspects = {suspect.test: suspect for suspect in self._find_suspects()}
        identities = {node.gateway.id: node.workerinput for node in self._failing_workers()}
        if not identities:
            self._finish_conftest_sessions()
        processes = FreshProcesses(self._config, self._finished.invocation, identities)
        progress = output.live_progress(self._config)
        _end_line_of_dots(self._config)
        new_files = self._finished.new_files
        left = Left(new_files.in_project(), new_files.in_temp())
        retrier = Retrier(processes, self._plan, self._pinned(), progress.status, left)
        with processes.interruptible():
            retrier.settle(list(self._suspects.values()))
        progress.clear()
        self._traces += retrier.traces
        self._finished.recorder.history.warnings += (
            f"{suspect.test} may have passed its retry only thanks to files that the run left. "
            f"A copy of the project without them could not tell: {suspect.no_copy}"
            for suspect in self._suspects.values()
            if suspect.no_copy and suspect.ruling is Ruling.CHANCE
        )
        self._forgive_chance()
        if processes.interrupted:
            raise self._session.Interrupted("the retries were stopped")
        if processes.stopped:
            self._report.notes.append(RetriesCut())

    def _pinned(self) -> Conditions:
        """The run's seeds, less those that a tool drew for it."""
        conditions = self._traces[0].conditions
        if getattr(self._config.known_args_namespace, "randomly_seed", "default") == "default":
            conditions |= {RANDOM_SEED: None}
        if drawn_by_tox(self._finished.invocation.environment, self._config.rootpath):
            conditions |= {HASH_SEED: None}
        return conditions

    def _why_not_retry(self, ended_early: bool) -> str | None:
        if ended_early or not self._report.complete:
            return "the run stopped early, as it does under -x or --maxfail"
        failed = len(self._own_failures)
        ran = sum(
            executions[0].outcome not in (Outcome.SKIPPED, Outcome.XFAILED)
            for executions in self._executions.values()
        )
        if is_outage(failed, ran):
            return f"{failed} of {ran} tests failed, which is an outage or a real break"
        specs = [node.gateway.spec for node in self._failing_workers()]
        if any(not spec.popen or spec.python or spec.chdir or spec.env for spec in specs):
            return "a process here would not be like the --tx worker on which a test failed"
        if self._config.getoption("dist", None) == "each":
            return "--dist=each runs a test on every worker"
        return None

    def _failing_workers(self) -> list[Any]:
        reports = (report for own in self._own_failures.values() for report in own)
        return [report.node for report in reports if hasattr(report, "node")]

    def _find_suspects(self) -> Iterator[FailedTest]:
        waiting = set(self._own_failures)
        for trace in self._traces:
            for place, execution in enumerate(trace.executions):
                first_failure = execution.test in waiting and execution.outcome.is_failure
                if first_failure and trace.purpose is Purpose.ORDINARY:
                    waiting.remove(execution.test)
                    yield FailedTest(
                        execution.test, trace, place, *self._finished.alone(execution.test)
                    )

    def _finish_conftest_sessions(self) -> None:
        """A serial retry runs the session hooks itself, and must not find ours half done."""
        hooks = internals.conftest_session_hooks(self._config)
        if any(hook in hooks for hook in self._config.hook.pytest_sessionstart.get_hookimpls()):
            provisional = self._session.exitstatus = _Provisional(pytest.ExitCode.TESTS_FAILED)
            internals.finish_conftest_sessions(self._session)
            if self._session.exitstatus is not provisional:
                self._status_from_conftest = self._session.exitstatus

    def _forgive_chance(self) -> None:
        if self._fails_on_flaky:
            return
        self._forgiven = {s.test for s in self._suspects.values() if s.ruling is Ruling.CHANCE}
        last_failed = getattr(self._config.pluginmanager.get_plugin("lfplugin"), "lastfailed", {})
        for test in self._forgiven:
            reports = self._own_failures[test]
            self._session.testsfailed -= len(reports)
            if reports == self._finished.failed[test]:
                last_failed.pop(getattr(reports[0], "id", reports[0].nodeid), None)
        if self._forgiven and (reporter := output.reporter_of(self._config)):
            self._recount(reporter)

    @property
    def _fails_on_flaky(self) -> bool:
        return Verdict.FLAKY in FAILING[setting(self._config, "flake_fail_on") or "broken"]

    def _recount(self, reporter: Any) -> None:
        """pytest's closing line and short summary are made from these lists."""
        flaky = [self._own_failures[test][0] for test in self._forgiven]
        nodeids = {report.nodeid for report in flaky}
        for category in ("failed", "error", "passed", "subtests failed"):
            kept = [
                report
                for report in reporter.stats.pop(category, ())
                if report.nodeid not in nodeids or shared_fixture_of(report)
            ]
            if kept:
                reporter.stats[category] = kept
        internals.add_to_totals(reporter, "flaky", flaky)

    def finish(self, exitstatus: int) -> None:
        if self._status_from_conftest:
            exitstatus = self._session.exitstatus = self._status_from_conftest
        finished, report = self._finished, self._report
        report.commit = finished.recorder.history.provenance.commit
        self._add_findings()
        # A failure that stands fails an ordinary run, whatever --flake-fail-on says.
        apply_gate(
            report,
            "flaky",
            lost_rounds=False,
            expired=quarantine.gate_failed(self._config),
            excused={
                finding.test
                for finding in report.findings
                if finding.verdict is Verdict.FLAKY and finding.test not in self._own_failures
            }
            | self._forgiven,
        )
        ran = [finding for finding in report.findings if finding.runs]
        finished.recorder.store(self._traces, ran, exitstatus)
        retried = [
            junit.Retried(
                self._own_failures[finding.test][0].nodeid,
                finding,
                fails_session=finding.test in report.failing,
                shared_teardown_failed=any(map(shared_fixture_of, finished.failed[finding.test])),
            )
            for finding in ran
            if finding.test in self._suspects
        ]
        finished.recorder.complete_junit(self._config, retried)
        report.warnings = finished.recorder.history.warnings
        output.publish(self._config, report)

    def _add_findings(self) -> None:
        report = self._report
        test_id, active = self._finished.recorder.sequences.test_id, quarantine.active(self._config)
        excuses = {test_id(nodeid): terms.excuse for nodeid, terms in active.items()}
        for test, executions in self._executions.items():
            suspect = self._suspects.get(test)
            attempts = [*executions, *suspect.retries] if suspect else executions
            finding = retry_findings.finding_of(test, attempts, excuses.get(test))
            report.findings.append(self._explained(finding, suspect) if suspect else finding)
        shared = defaultdict(list)
        for test, reports in self._finished.failed.items():
            file, line, _ = reports[0].location
            report.locations[test] = (file.replace(os.sep, "/"), (line or 0) + 1)
            for each in reports:
                if fixture := shared_fixture_of(each):
                    shared[fixture].append(failure_of(each))
        report.shared_failures = [
            judge(Evidence(name, "F" * len(failures), tuple(failures)))
            for name, failures in shared.items()
        ]

    def _explained(self, finding: Finding, suspect: FailedTest) -> Finding:
        notes = [retry_findings.explanation(suspect, str(self._config.rootpath))]
        if suspect.ruling is Ruling.CHANCE and self._fails_on_flaky:
            notes.append(FailsByOption())
        if finding.verdict is Verdict.FLAKY:
            notes.append(AskWhy((suspect.test, *self._why_options())))
        if suspect.ruling is Ruling.POLLUTED and suspect.conditions is not None:
            suite = Suite(Case(test, file_of(test)) for test in self._executions)
            invocation = self._finished.invocation
            options = tuple(invocation.lasting_options(invocation.root))
            replays = Replays(Project(invocation.root, suite, tuple(invocation.program), options))
            replay = replays.of(suspect.sequence, suspect.conditions, suite.collected_files)
            # The cause stays unknown: `why` would take any other for a finished diagnosis.
            finding = replace(finding, replay=replay)
        return replace(finding, notes=tuple(notes))

    def _why_options(self) -> list[str]:
        """As seen from the folder in which the printed command runs."""
        invocation = self._finished.invocation
        folder = invocation.root if is_elsewhere(self._report.root) else invocation.folder
        path, options = self._config.option.flake_db, invocation.lasting_options(folder)
        if not path or "://" in path:  # no URL: passwords
            return options
        if folder != invocation.folder:
            path = path_setting(self._config, "flake_db")
        return [f"--db={path}", *options]

    def show(self) -> None:
        with_tracebacks = self._config.option.tbstyle != "no"
        output.show(
            self._config, retry_findings.summary(self._report, self._suspects, with_tracebacks)
        )


def _end_line_of_dots(config: pytest.Config) -> None:
    reporter = output.reporter_of(config)
    if reporter is None or config.option.verbose < -1:
        return
    internals.print_progress_now(reporter)
    reporter.ensure_newline()
    if config.get_terminal_writer().width_of_current_line:
        reporter.write("\n")


class _Provisional(int):
    """An exit status that can be told from an equal one that a conftest.py has set."""
