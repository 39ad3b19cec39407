"""Give pytest's reporters one result for each test: its verdict, duration and output."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import pytest

from pytest_flakedetect import text
from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.engine.messages import Output
from pytest_flakedetect.engine.reporters import reporters
from pytest_flakedetect.model import Finding, Report, Verdict
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.plugin import output
from pytest_flakedetect.reports import wording

_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
_NOTHING = Output([], [], None, "", {})
_VERDICT = "flakedetect.verdict"


class Results:
    def __init__(self, session: pytest.Session, report: Report) -> None:
        self._session = session
        self._config = config = session.config
        self._report = report
        self._terminal = terminal = output.reporter_of(config)
        self._listeners = reporters(config)
        self._allure = config.pluginmanager.get_plugin("allure_listener")
        self._callers: dict[object, Any] = {}
        if terminal is not None and config.option.verbose > 0:
            self._listeners.append(terminal)
        self._sent: list[pytest.TestReport] = []

    def send(self, rounds: Iterable[JobResult]) -> None:
        shown: dict[str, Output] = {}
        for test, each in (pair for result in rounds for pair in result.outputs.items()):
            if test not in shown or (each.traceback and not shown[test].traceback):
                shown[test] = each
        items = {item.nodeid: item for item in self._session.items}
        self._config.pluginmanager.register(self)
        for finding in self._report.findings + self._report.shared_failures:
            self._send(finding, items.get(finding.test), shown.get(finding.test, _NOTHING))
        output.leave_out_of_summary(self._config, self._sent)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        verdict = dict(getattr(report, "user_properties", ())).get(_VERDICT, "passed")
        if report.when != "call" or report.skipped or verdict == "passed":
            return None
        return report.outcome, "F" if report.failed else ".", str(verdict).upper()

    def _send(self, finding: Finding, item: pytest.Item | None, shown: Output) -> None:
        test, hooks = finding.test, (item or self._session).ihook
        location = item.location if item else (file_of(test), None, test)
        reports = [self._phase(finding, item, location, shown, when) for when in _PHASES]
        self._sent += reports
        self._call(hooks, "pytest_runtest_logstart", nodeid=test, location=location)
        for report in reports:
            self._call(hooks, "pytest_runtest_logreport", report=report)
            # Its lists feed -r and --durations, but a second row of dots would be noise.
            if self._terminal is not None and self._terminal not in self._listeners:
                internals.add_to_totals(self._terminal, _category(report), [report])
        self._call(hooks, "pytest_runtest_logfinish", nodeid=test, location=location)
        for category, message, file, line in shown.warnings:
            kind = type(category, (Warning,), {})
            warning = warnings.WarningMessage(kind(message), kind, file, line)
            given = {"warning_message": warning, "when": "runtest", "nodeid": test}
            with self._guarded():
                hooks.pytest_warning_recorded.call_historic(kwargs=given | {"location": None})
        if self._allure and item:
            with self._guarded():
                self._only_allure("protocol", partial(self._act, item, reports), item=item)

    def _phase(
        self,
        finding: Finding,
        item: pytest.Item | None,
        location: tuple[str, int | None, str],
        shown: Output,
        when: Literal["setup", "call", "teardown"],
    ) -> pytest.TestReport:
        so_far = _PHASES[: _PHASES.index(when) + 1]
        own = {"verdict": finding.verdict.value, "runs": finding.runs, "failures": finding.failures}
        seconds, now = finding.seconds if when == "call" else 0.0, time.time()
        report = pytest.TestReport(
            finding.test,
            location,
            dict.fromkeys(item.keywords if item else (), 1),
            "passed",
            None,
            when,
            [(title, body) for title, body in shown.sections if title.endswith(so_far)],
            seconds,
            now - seconds,
            now,
            [
                *self._report.properties.get(finding.test, ()),
                *((f"flakedetect.{name}", value) for name, value in own.items()),
            ],
        )
        for name, value in shown.attributes.items():
            vars(report).setdefault(name, value)
        # pytest-json-report looks for the output here, and not in the sections.
        streams = {t.split()[1]: body for t, body in report.sections if t.endswith(f" {when}")}
        streams.pop("log", None)
        vars(report)["_json_report_extra"] = {when: streams}
        if when == "call" and finding.verdict is not Verdict.PASSED:
            self._judge(report, finding, shown)
        return report

    def _judge(self, report: Any, finding: Finding, shown: Output) -> None:
        """The same outcomes as in the JUnit file."""
        verdict, attempts = finding.verdict, finding.failed_attempts
        summary, *lines = wording.account(self._report, finding)
        traceback = shown.traceback or next(
            (one.traceback for one in attempts if one.traceback), ""
        )
        story = text.printable("\n".join([summary, *lines, traceback]).rstrip())
        here = (report.location[0], (report.location[1] or 0) + 1)
        if verdict is Verdict.SKIPPED:
            given = isinstance(shown.reason, list) and tuple(shown.reason)
            report.outcome, report.longrepr = "skipped", given or (*here, "Skipped")
        elif verdict is Verdict.XFAILED:
            report.outcome, report.longrepr = "skipped", story
            report.wasxfail = shown.reason if isinstance(shown.reason, str) else ""
        elif self._report.quarantine_excuses(finding):
            report.outcome, report.longrepr = "skipped", story
            report.wasxfail = f"quarantined, {summary}"
        elif verdict is Verdict.BROKEN and self._report.is_new(finding.test) is False:
            report.outcome, report.longrepr = "skipped", story
            report.wasxfail = f"not new, {summary}"
        elif verdict is Verdict.BROKEN or finding.test in self._report.failing:
            report.outcome, report.longrepr = "failed", internals.failure_text(story, *here)
        elif verdict is Verdict.NOT_RUN:
            report.outcome, report.longrepr = "skipped", (*here, f"Skipped: {summary}")
        else:
            report.sections.append(("flakedetect", story))

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # another plugin's trouble must not cost the verdicts
            warning = f"a reporter failed, so its report may lack tests: {error!r}"
            if warning not in self._report.warnings:
                self._report.warnings.append(warning)

    def _caller(self, name: str, plugins: Sequence[object]) -> Any:
        manager = self._config.pluginmanager
        others = [plugin for plugin in manager.get_plugins() if plugin not in plugins]
        return manager.subset_hook_caller(name, others)

    def _call(self, hooks: Any, name: str, **arguments: object) -> None:
        """`hooks` leaves out the conftest.py files of other folders."""
        if not self._listeners:
            return
        present = (each.plugin for each in getattr(hooks, name).get_hookimpls())
        plugins = [plugin for plugin in present if plugin in self._listeners]
        key = (name, *map(id, plugins))
        if key not in self._callers:
            self._callers[key] = self._caller(name, plugins)
        with self._guarded():
            self._callers[key](**arguments)

    # Allure takes no reports. It wraps the running of a test, so we act that out for it alone.

    def _only_allure(self, step: str, inside: Callable[[], object], **arguments: object) -> None:
        caller = self._caller(f"pytest_runtest_{step}", [self._allure])
        arguments |= {"nextitem": None} if step in ("protocol", "teardown") else {}
        caller.call_extra([lambda: inside()], arguments)

    def _act(self, item: pytest.Item, reports: Sequence[pytest.TestReport]) -> None:
        for when, report in zip(_PHASES, reports, strict=True):
            self._only_allure(when, lambda: None, item=item)
            call = pytest.CallInfo.from_call(partial(_end_as, report), when)
            self._only_allure("makereport", partial(_same, report), item=item, call=call)
        if self._allure:
            self._allure.allure_logger.get_test(None).start -= round(reports[1].duration * 1000)


def _category(report: pytest.TestReport) -> str:
    if report.when != "call":
        return ""
    return "xfailed" if hasattr(report, "wasxfail") else report.outcome


def _same(report: pytest.TestReport) -> pytest.TestReport:
    return report


def _end_as(report: pytest.TestReport) -> None:
    if isinstance(report.longrepr, tuple):
        pytest.skip(report.longrepr[2].removeprefix("Skipped: "))
    if not report.passed:
        raise AssertionError(report.longreprtext.partition("\n")[0])
