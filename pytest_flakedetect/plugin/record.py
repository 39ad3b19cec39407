"""`--flake-record`: store what an ordinary run did."""

from __future__ import annotations

import heapq
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pytest

from pytest_flakedetect.engine.other_options import Role, refused
from pytest_flakedetect.engine.outcomes import (
    MESSAGE_LIMIT,
    FailureOrigins,
    clip,
    execution_of,
    is_subtest,
)
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.model import (
    Conditions,
    Execution,
    Failure,
    Finding,
    Outcome,
    Purpose,
    Trace,
)
from pytest_flakedetect.nodeid import file_of

if TYPE_CHECKING:
    from pytest_flakedetect.reports.junit import Retried

_PHASES = ("setup", "call", "teardown")
_MOST_FAILURES, _MOST_BESIDE = 50, 20


def register(config: pytest.Config) -> None:
    other = refused(config)
    if config.option.collectonly or (other and other.role is Role.RUNS_NOTHING):
        return
    FailureOrigins.install(config)
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config), "flakedetect-record")


@dataclass
class _Process:
    # By attempt: 0 holds each test's first, 1 what a retry plugin then ran again, and so on.
    attempts: dict[int, list[Execution]] = field(default_factory=lambda: defaultdict(list))
    reports: list[pytest.TestReport] = field(default_factory=list)  # of the running test
    attempt: int = 0


class Sequences:
    """A plugin that gathers what each process of an ordinary run executed, in order.

    Under xdist it belongs in the controller, with `FailureOrigins` in the workers.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._grouping = config.getoption("dist", None) == "loadgroup"
        self._processes: dict[str, _Process] = defaultdict(_Process)
        self._spans: list[tuple[str, float, float]] = []  # of the tests on xdist's workers
        hash_seed = os.environ.get("PYTHONHASHSEED", "")
        self._hash_seed = int(hash_seed) if hash_seed.isdecimal() else None
        config.pluginmanager.register(self, "flakedetect-sequences")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        node = getattr(report, "node", None)
        process = self._processes[node.gateway.id if node is not None else ""]
        boundary = report.when != "call" and not is_subtest(report)
        starts = boundary and report.when == "setup"
        if process.reports and (starts or report.nodeid != process.reports[0].nodeid):
            self._end_execution(process)  # a retry plugin may drop an attempt's teardown report
        process.reports.append(report)
        if boundary and not starts:
            self._end_execution(process)

    def traces(self) -> list[Trace]:
        """Each process's first attempts as one trace, followed by its retries."""
        for process in self._processes.values():
            if process.reports:
                self._end_execution(process)
        seed = self._config.getoption("randomly_seed", None)
        return [
            Trace(
                tuple(executions),
                Purpose.RETRY if attempt else Purpose.ORDINARY,
                Conditions(
                    {
                        HASH_SEED: self._hash_seed,
                        RANDOM_SEED: seed if isinstance(seed, int) else None,
                    }
                ),
                worker=worker,
                parallel=len(self._processes) > 1,
            )
            for worker, process in sorted(self._processes.items())
            for attempt, executions in sorted(process.attempts.items())
        ]

    def beside(self, traces: Sequence[Trace]) -> dict[str, list[str]]:
        """For the first tests that failed, those that overlapped each the longest."""
        failed = [each.test for trace in traces for each in trace.executions if each.failure]
        wanted, found = set(failed[:_MOST_FAILURES]), {}
        for test, began, ended in (span for span in self._spans if span[0] in wanted):
            shares = ((min(ended, stop) - max(began, start), t) for t, start, stop in self._spans)
            longest = heapq.nlargest(_MOST_BESIDE, shares)
            found[test] = [other for share, other in longest if share > 0 and other != test]
        return found

    def _end_execution(self, process: _Process) -> None:
        reports, process.reports = process.reports, []
        execution = _true_execution(self.test_id(reports[0].nodeid), reports)
        if hasattr(reports[0], "node"):
            self._spans.append((execution.test, reports[0].start, max(r.stop for r in reports)))
        # A test that Ctrl-C cut short has not passed.
        phases = {report.when for report in reports}
        if execution.outcome is not Outcome.PASSED or phases.issuperset(_PHASES):
            process.attempts[process.attempt].append(execution)
        retried = any(str(report.outcome) == "rerun" for report in reports)
        process.attempt = process.attempt + 1 if retried else 0

    def test_id(self, nodeid: str) -> str:
        # xdist's loadgroup mode appends "@group" to the ids of grouped tests.
        if self._grouping and nodeid.rfind("@") > max(nodeid.rfind("]"), nodeid.rfind("::")):
            return nodeid.rpartition("@")[0]
        return nodeid


def _true_execution(test: str, reports: list[pytest.TestReport]) -> Execution:
    """What happened, also where a quarantine excused it or the process died."""
    execution = execution_of(test, reports)
    last = reports[-1]
    if last.when not in _PHASES:  # how xdist reports the test that a dead worker was running
        excused = getattr(last, "flakedetect_failure", None)
        message = excused["message"] if excused else clip(last.longreprtext, MESSAGE_LIMIT)
        crash = Failure("call", "Crash", file_of(test), message)
        return execution._replace(outcome=Outcome.CRASHED, failure=crash)
    for report in reports:
        if report.failed:
            break
        if getattr(report, "flakedetect_excused", False):
            failure = Failure(**vars(report)["flakedetect_failure"])
            return execution._replace(outcome=Outcome.FAILED, failure=failure)
    return execution


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.sequences = Sequences(config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # Imported here, because xdist's workers load this module and need none of it.
        from pytest_flakedetect.plugin.run_history import RunHistory

        self.history = RunHistory(session.config)
        session.config.add_cleanup(self.history.close)
        self.history.watch_for_edits()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        self.store(self.sequences.traces(), [], exitstatus)
        self.complete_junit(session.config, [])

    def store(self, traces: Sequence[Trace], findings: Sequence[Finding], exitstatus: int) -> None:
        if traces:
            self.history.start_run("record", {})
            for trace in traces:
                self.history.add_trace(trace)
            details = {"exit_code": int(exitstatus), "beside": self.sequences.beside(traces)}
            self.history.finish_run(findings, details)

    def complete_junit(self, config: pytest.Config, retried: Sequence[Retried]) -> None:
        if not getattr(config.option, "xmlpath", None):
            return
        from xml.etree.ElementTree import ParseError

        from pytest_flakedetect.plugin.options import junit_path
        from pytest_flakedetect.reports import junit

        path, commit = junit_path(config), self.history.provenance.commit
        run = self.history.run_uid
        if path and os.path.isfile(path) and (commit or run):  # it may be /dev/stdout
            try:
                junit.add_retries(path, commit, run, retried, config.option.junitprefix)
            except (OSError, ParseError) as error:
                self.history.warnings.append(f"{path} stays as pytest wrote it: {error}")

    def pytest_terminal_summary(self, config: pytest.Config) -> None:
        from pytest_flakedetect.plugin.run_history import show_warnings

        show_warnings(config, self.history.warnings)
