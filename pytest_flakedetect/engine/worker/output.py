"""What reporters show of an execution beside its outcome."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from json import dumps
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_flakedetect.engine.messages import Output
from pytest_flakedetect.engine.outcomes import MESSAGE_LIMIT, TRACEBACK_LIMIT, clip
from pytest_flakedetect.redaction import learn_environment, redact_within

MOST_WARNINGS = 20
_PYTESTS_OWN = {
    *("nodeid", "location", "keywords", "outcome", "longrepr", "when", "user_properties"),
    *("sections", "duration", "start", "stop", "wasxfail"),
}


def output_of(
    reports: Sequence[pytest.TestReport],
    warnings: Sequence[WarningMessage],
    failed: pytest.TestReport | None,
) -> Output:
    reason: list[Any] | str | None = None
    attributes: dict[str, Any] = {}
    for report in sorted(reports, key=lambda report: report.when == "call"):
        attributes |= _added_by_plugins(report)
        if report.skipped:
            place = list(report.longrepr) if isinstance(report.longrepr, tuple) else None
            reason = redact_within(getattr(report, "wasxfail", place))
    distinct = dict.fromkeys(
        (one.category.__name__, clip(str(one.message), MESSAGE_LIMIT), one.filename, one.lineno)
        for one in warnings
    )
    sections = reports[-1].sections if reports else ()
    if sections:  # a fixture may have set a variable
        learn_environment()
    return Output(
        [(title, clip(text, TRACEBACK_LIMIT)) for title, text in sections],
        list(distinct)[:MOST_WARNINGS],
        reason,
        clip(failed.longreprtext, TRACEBACK_LIMIT) if failed else "",
        attributes,
    )


def _added_by_plugins(report: pytest.TestReport) -> dict[str, Any]:
    added = {}
    for name in vars(report).keys() - _PYTESTS_OWN:
        if not name.startswith(("_", "flakedetect")):
            with contextlib.suppress(TypeError, ValueError):  # it cannot leave this process
                dumps(vars(report)[name])
                added[name] = redact_within(vars(report)[name])
    return added
