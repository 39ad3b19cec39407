"""Reduce pytest's phase reports to one execution, and say where a failure came from."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable
from functools import partial
from types import TracebackType
from typing import Any

import pytest

from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.invocation import learn_secrets
from pytest_flakedetect.model import Execution, Failure, Outcome
from pytest_flakedetect.paths import is_installed
from pytest_flakedetect.redaction import MOST_WORTH_READING, learn_environment, learn_later, redact

# A report attribute made of plain values, so that xdist carries it to its controller.
ORIGIN = "flakedetect_origin"
MESSAGE_LIMIT = 2_000
TRACEBACK_LIMIT = 20_000


class FailureOrigins:
    """A plugin that notes each exception's type, place and fixture on its report."""

    NAME = "flakedetect-origins"

    def __init__(self, config: pytest.Config) -> None:
        self._root = os.path.join(config.rootpath, "")
        learn_later(partial(learn_secrets, config))

    @classmethod
    def install(cls, config: pytest.Config) -> None:
        if not config.pluginmanager.has_plugin(cls.NAME):
            config.pluginmanager.register(cls(config), cls.NAME)

    # Innermost, so that other wrappers already see the note.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self.note(report, call)
        return report

    def note(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        if call.excinfo is not None and report.failed:
            setattr(report, ORIGIN, self.origin(call.excinfo.value, call.when))

    def origin(self, error: BaseException, phase: str) -> dict[str, Any]:
        learn_environment()  # now, before a fixture takes its variables away again
        leaves = _leaves(error)
        fixtures = [_shared_fixture(tracebacks) for _, tracebacks in leaves]
        # A parametrised fixture's old value is torn down in the next test's setup.
        shared = next(filter(None, fixtures), None) if phase != "call" else None
        first, tracebacks = leaves[fixtures.index(shared) if shared else 0]
        if example := _failed_example(first):
            return self._example_origin(example)
        return {
            "kind": type(first).__name__,
            "bases": " ".join(base.__name__ for base in type(first).__mro__[1:-1]),
            "location": self._location(tracebacks[-1]),
            "message": _message(first),
            "shared_fixture": shared,
        }

    def _example_origin(self, failure: Any) -> dict[str, Any]:
        test, example = failure.test, failure.example
        path = os.path.abspath(test.filename or test.name)
        inside = path.startswith(self._root)
        place = path[len(self._root) :].replace(os.sep, "/") if inside else os.path.basename(path)
        if test.lineno is not None:
            place += f":{test.lineno + example.lineno + 1}"
        if hasattr(failure, "got"):
            ending = f"gave {_flat(failure.got)}, expected {_flat(example.want)}"
        else:
            ending = f"raised {_message(failure.exc_info[1])}"
        kind = type(failure).__name__
        message = clip(f"{kind}: {_flat(example.source)} {ending}", MESSAGE_LIMIT)
        return {"kind": kind, "location": place, "message": message, "shared_fixture": None}

    def _location(self, traceback: TracebackType | None) -> str:
        inside = outside = ""
        while traceback is not None:
            path = traceback.tb_frame.f_code.co_filename
            outside = f"{os.path.basename(path)}:{traceback.tb_lineno}"
            if path.startswith(self._root) and not is_installed(path):
                inside = f"{path[len(self._root) :].replace(os.sep, '/')}:{traceback.tb_lineno}"
            traceback = traceback.tb_next
        return inside or outside


def _failed_example(error: BaseException) -> BaseException | None:
    """The first failure of a doctest, whose traceback holds nothing of the project."""
    if type(error).__name__ == "MultipleDoctestFailures":
        error = vars(error)["failures"][0]
    return error if type(error).__module__ == "doctest" and hasattr(error, "example") else None


def _flat(text: str) -> str:
    return " ".join(text.split()) or "nothing"


def _leaves(error: BaseException) -> list[tuple[BaseException, list[TracebackType | None]]]:
    """Each exception inside any groups, with the tracebacks that lead down to it."""
    is_group = any(cls.__name__ == "BaseExceptionGroup" for cls in type(error).__mro__)
    if not is_group:
        return [(error, [error.__traceback__])]
    return [
        (leaf, [error.__traceback__, *tracebacks])
        for member in getattr(error, "exceptions", ())
        for leaf, tracebacks in _leaves(member)
    ]


def _shared_fixture(tracebacks: list[TracebackType | None]) -> str | None:
    # pytest has no hook for a failed finalizer, but FixtureDef.finish is on its traceback.
    fixture = None
    for traceback in tracebacks:
        while traceback is not None:
            frame = traceback.tb_frame
            owner = frame.f_locals.get("self") if frame.f_code.co_name == "finish" else None
            if type(owner).__name__ == "FixtureDef":
                fixture = owner
            traceback = traceback.tb_next
    return fixture and internals.shared_fixture_name(fixture)


def _message(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "<str() failed>"
    name = type(error).__name__
    return clip(f"{name}: {text}" if text else name, MESSAGE_LIMIT)


def clip(text: str, limit: int) -> str:
    """Without secrets, and then without its middle if it is too long."""
    unread = max(0, len(text) - MOST_WORTH_READING)
    return _cut(redact(_cut(text, MOST_WORTH_READING)), limit, unread)


def _cut(text: str, limit: int, cut_before: int = 0) -> str:
    if len(text) <= limit:
        return text
    count = len(text) - limit + cut_before
    return f"{text[: limit // 2]}\n[{count} characters cut]\n{text[-limit // 2 :]}"


def shared_fixture_of(report: pytest.TestReport) -> str | None:
    """The shared fixture whose teardown failed in this report. Needs `FailureOrigins`."""
    fixture: str | None = getattr(report, ORIGIN, {}).get("shared_fixture")
    return fixture


def failure_of(report: pytest.TestReport, *, with_traceback: bool = True) -> Failure:
    origin = getattr(report, ORIGIN, None)
    if origin is None:  # no exception: a strict xfail that passed, or a crashed xdist worker
        path, line, _ = report.location
        origin = {
            "kind": "Failed",
            "location": path if line is None else f"{path}:{line + 1}",
            "message": clip(report.longreprtext.strip(), MESSAGE_LIMIT),
        }
    traceback = ""
    if with_traceback:
        parts = [clip(report.longreprtext, TRACEBACK_LIMIT)]
        parts += [
            f"{f' {title} ':-^72}\n{clip(text, TRACEBACK_LIMIT // 4).rstrip()}"
            for title, text in report.sections
        ]
        traceback = "\n".join(parts)
    return Failure(phase=report.when or "call", traceback=traceback, **origin)


def is_subtest(report: pytest.TestReport) -> bool:
    return type(report).__name__.lower() == "subtestreport"


def reduce_reports(
    reports: Iterable[pytest.TestReport],
) -> tuple[Outcome, float, pytest.TestReport | None]:
    """The outcome and duration of one execution, and the report of its first failure."""
    outcome = Outcome.PASSED
    seconds = 0.0
    failed = None
    for report in reports:
        subtest = is_subtest(report)
        if not subtest:
            seconds += report.duration
        word: str = report.outcome
        if word == "passed":
            continue
        if word != "skipped":  # "failed", or a retry plugin's "rerun"
            failed = failed or report
        elif not subtest:
            outcome = Outcome.XFAILED if hasattr(report, "wasxfail") else Outcome.SKIPPED
    # A frozen clock can make pytest's own durations absurd.
    return (Outcome.FAILED if failed else outcome), seconds if 0 <= seconds < 1e6 else 0.0, failed


def execution_of(test: str, reports: Iterable[pytest.TestReport]) -> Execution:
    outcome, seconds, failed = reduce_reports(reports)
    return Execution(test, outcome, seconds, failure_of(failed) if failed else None)
