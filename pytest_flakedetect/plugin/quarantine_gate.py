"""Apply the markers that a run has met: skip, excuse, list, and fail on the date."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Generator, Iterator
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_flakedetect.engine.outcomes import (
    FailureOrigins,
    failure_of,
    reduce_reports,
    shared_fixture_of,
)
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Outcome
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.plugin.names import DETECT_PLUGIN
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.quarantine import wording
from pytest_flakedetect.quarantine.marker import Marker, Quarantine
from pytest_flakedetect.quarantine.policy import Assessment, Policy, assess, assess_all
from pytest_flakedetect.text import inert_line, printable

if TYPE_CHECKING:
    from pytest_flakedetect.plugin.quarantine_items import MarkerReader

# Report attributes, of plain values so that xdist carries them to its controller.
EXCUSED = "flakedetect_excused"
TRUE_FAILURE = "flakedetect_failure"
_JUNIT_CLASS = "flakedetect.quarantine"
_ASKED = "FLAKEDETECT_ASKED"


class QuarantineGate:
    def __init__(self, config: pytest.Config, role: str, today: date, worker_key: str) -> None:
        self._config = config
        self._role = role
        self._worker_key = worker_key
        self._policy = Policy(
            today,
            setting(config, "flake_quarantine_max_days"),
            setting(config, "flake_quarantine_require"),
            warn_only=setting(config, "flake_expired") == "warn",
        )
        self._gating = role in ("ordinary", "detect") and not hasattr(config, "workerinput")
        self._markers: dict[Marker, None] = {}
        self.assessments: list[Assessment] = []
        self._in_force: dict[pytest.Item, Quarantine] = {}
        self.active: dict[str, Quarantine] = {}

    @property
    def failed(self) -> bool:
        return self._gating and any(one.fails for one in self.assessments)

    def collected(self, reader: MarkerReader, items: list[pytest.Item]) -> None:
        chosen: dict[str, Marker] = {}
        asked = _asked_about(self._config, items) if self._role in ("detect", "round") else []
        if detection := self._config.pluginmanager.get_plugin(DETECT_PLUGIN):
            # A round that collects only some files gets none of our options.
            detection.invocation.environment[_ASKED] = json.dumps(asked)
        for item, carried in reader.carried.items():
            for _, marker, selected, holds in carried:
                terms = marker.terms()
                if terms and selected and holds and assess(marker, self._policy).in_force:
                    chosen[item.nodeid] = marker
                    self._apply(item, terms, item.nodeid in asked)
                    break
        self._note(reader.markers(), chosen)
        if self._role != "ordinary":
            return
        name = f"{self._worker_key}-excuser"
        if self._in_force and not self._config.pluginmanager.has_plugin(name):
            self._config.pluginmanager.register(Excuser(self._config, self._in_force), name)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[self._worker_key] = {
                "markers": [marker.to_plain() for marker in self._markers],
                "chosen": {test: marker.to_plain() for test, marker in chosen.items()},
            }

    def heard_from_worker(self, found: dict[str, Any]) -> None:
        chosen = {test: Marker.from_plain(plain) for test, plain in found["chosen"].items()}
        self._note([Marker.from_plain(plain) for plain in found["markers"]], chosen)

    def _apply(self, item: pytest.Item, terms: Quarantine, asked: bool) -> None:
        # Asking about a test means running it, even if its quarantine says not to.
        if not (terms.run or asked or self._role == "replay") and item not in self._in_force:
            item.add_marker(pytest.mark.skip(reason=_why(terms)))
        self._in_force[item] = terms

    def _note(self, markers: list[Marker], chosen: dict[str, Marker]) -> None:
        self._markers |= dict.fromkeys(markers)
        self.assessments = assess_all(self._markers, self._policy)
        self.active |= {test: terms for test, marker in chosen.items() if (terms := marker.terms())}

    # Last, so that it has the final word on the exit code, and finds the JUnit file written.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        green = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        if self.failed and session.exitstatus in green:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self.failed and not session.shouldfail:
            # pytest prints this just above its last line, which may well say "passed".
            session.shouldfail = f"the run fails: {wording.failure_count(self.assessments)}"
        if self.failed and getattr(self._config.option, "xmlpath", None):
            self._add_to_junit()

    def _add_to_junit(self) -> None:
        """A case for each marker, since a failure on its test would make that look flaky."""
        from xml.etree.ElementTree import ParseError, SubElement

        from pytest_flakedetect.plugin.options import junit_path
        from pytest_flakedetect.reports import junit

        path = str(junit_path(self._config))  # it may be /dev/null, and not read back
        with contextlib.suppress(OSError, ParseError), junit.editing(path, None) as suite:
            for one in (one for one in self.assessments if one.fails):
                lines = [printable(line) for line, _ in wording.findings([one])]
                case = SubElement(
                    suite, "testcase", classname=_JUNIT_CLASS, name=lines[0], time="0"
                )
                message = printable(f"{one.marker.path}:{one.marker.line}: {one.message}")
                failure = SubElement(case, "failure", type="quarantine", message=message)
                failure.text = "\n".join(lines)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._gating:
            return
        lines = list(self._outcomes(terminalreporter.stats)) if self._role == "ordinary" else []
        lines += wording.findings(self.assessments)
        if lines:
            terminalreporter.section("quarantine", red=self.failed, yellow=not self.failed)
        for text, colour in lines:
            terminalreporter.line(text, **({colour: True} if colour else {}))

    def _outcomes(self, stats: dict[str, list[Any]]) -> Iterator[tuple[str, str | None]]:
        # From the terminal's own lists, so that an xdist controller needs no hook per test.
        reports = defaultdict(list)
        for report in (report for group in stats.values() for report in group):
            if isinstance(report, pytest.TestReport) and report.nodeid in self.active:
                reports[report.nodeid].append(report)
        for test in sorted(reports):
            terms = self.active[test]
            word, notes = _true_outcome(reports[test], terms)
            about = ", ".join([f"until {terms.until}", *wording.details(terms)])
            colour = "yellow" if word == "failed" else None
            yield inert_line(f"{word:<7} {test}  ({about})"), colour
            yield from ((f"  {inert_line(note)}", None) for note in notes)


def _asked_about(config: pytest.Config, items: list[pytest.Item]) -> list[str]:
    """The ids that `why` or `verify` was given."""
    if path := config.option.flake_serve:
        names = json.loads(Path(path).read_bytes())["asked"]
    elif name := config.option.flake_why:
        names = [name]
    else:
        return list(json.loads(os.environ.get(_ASKED, "[]")))
    known, tests = [item.nodeid for item in items], []
    for name in names:
        with contextlib.suppress(InputError):  # the detection says what is wrong with it
            tests.append(find_test(name, known, ""))
    return tests


def _true_outcome(reports: list[pytest.TestReport], terms: Quarantine) -> tuple[str, list[str]]:
    notes = []
    for report in sorted(reports, key=lambda report: report.when == "teardown"):
        if failure := getattr(report, TRUE_FAILURE, None):
            message = failure["message"].partition("\n")[0][:200]
            notes.append(f"excused in {failure['phase']}: {message}  ({failure['location']})")
        elif report.failed:
            notes.append(f"not excused: {_why_not_excused(report, terms)}")
    if notes:
        return "failed", list(dict.fromkeys(notes))
    outcome = reduce_reports(reports)[0]
    return "not run" if outcome is Outcome.SKIPPED and not terms.run else outcome.name.lower(), []


def _why_not_excused(report: pytest.TestReport, terms: Quarantine) -> str:
    if fixture := shared_fixture_of(report):
        return f"the teardown of the shared fixture {fixture} failed"
    if terms.excuse.covers(failure := failure_of(report, with_traceback=False)):
        return "see the failure above"
    message = failure.message.partition("\n")[0][:200]
    return f"{message}  (the marker covers only {wording.covered(terms.excuse)})"


def _why(terms: Quarantine) -> str:
    reason = f": {terms.reason}" if terms.reason else ""
    return inert_line(f"quarantined until {terms.until}{reason}")


class Excuser:
    """Turns a quarantined test's failures into expected ones, which every reporter knows."""

    def __init__(self, config: pytest.Config, in_force: dict[pytest.Item, Quarantine]) -> None:
        self._in_force = in_force
        FailureOrigins.install(config)

    # Outermost, to see the report after xfail and other plugins have had their say.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        terms = self._in_force.get(item)
        if not terms or not report.failed or shared_fixture_of(report):
            return report
        if terms.excuse.covers(failure := failure_of(report)):
            setattr(report, TRUE_FAILURE, dataclasses.asdict(failure))
            setattr(report, EXCUSED, True)
            report.outcome = "skipped"
            report.wasxfail = _why(terms)
        return report
