"""A report as one HTML page, which needs no other file and can reach none."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import count
from typing import TYPE_CHECKING, Any

from pytest_flakedetect import text
from pytest_flakedetect.reports import scoreboard, wording
from pytest_flakedetect.reports.dashboard import summary
from pytest_flakedetect.reports.dashboard.content import Dashboard
from pytest_flakedetect.reports.notes import command, sentences
from pytest_flakedetect.scores.results import Day, Detail, Score

if TYPE_CHECKING:
    from jinja2 import Environment

CHART_LINES = 4
NOTES_SHOWN = 100  # of each list that grows with the history


def to_html(dashboard: Dashboard) -> str:
    details = {one.score.id: one for one in dashboard.details}
    unresolved = set(dashboard.unresolved)
    style, script = _asset("style.css"), _asset("script.js")
    return (
        _templates()
        .get_template("page.html")
        .render(
            vars(dashboard),
            style=style,
            script=script,
            policy=(
                f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
                "base-uri 'none'; form-action 'none'"
            ),
            rows=[_row(one, details.get(one.id), one.id in unresolved) for one in dashboard.tests],
            ranks={score.id: rank for rank, score in enumerate(dashboard.tests)},
            detail_of=details,
            step=_axis_step(dashboard.trend.days),
        )
    )


def _row(score: Score, detail: Detail | None, is_unresolved: bool) -> dict[str, Any]:
    """What the script needs to list a test, and to head its detail."""
    row = {
        "id": score.id,
        "state": "always failing" if score.always_failing else score.life or score.status,
        "quarantined": score.quarantined,
        "failed": score.status != "clean",
        "unresolved": is_unresolved,
        "flagged": score.flagged,
        "score": round(score.score, 4),
        "commits": [score.flaky_commits, score.commits],
        "flipRate": round(score.flip_rate, 4),
        "flips": score.flips,
        "failureRate": round(score.failure_rate, 5),
        "interval": [round(end, 5) for end in score.failure_rate_interval],
        "runs": [score.failures, score.runs],
        "inRounds": score.basis == "rounds",
        "priority": score.priority,
        "urgency": score.urgency,
        "advice": score.recommendation,
        "strip": score.strip,
        "cause": score.cause,
        "replay": command(score.replay),
        "owner": detail.owner.name if detail and detail.owner else None,
    }
    return {name: _printable(value) for name, value in row.items() if value is not None}


def _axis_step(days: Sequence[Day]) -> int:
    """The least round number of tests between the chart's lines that leaves room for each bar."""
    most = max((day.flaky for day in days), default=0)
    steps = (digit * 10**power for power in count() for digit in (1, 2, 3, 4, 5, 6, 8))
    return int(next(step for step in steps if step * CHART_LINES >= most))


def _printable(value: object) -> object:
    # Markup is a subclass of str, and must pass untouched.
    return text.printable(value) if type(value) is str else value


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


@cache
def _templates() -> Environment:
    import jinja2  # slow to import, and only this format needs it

    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters.update(
        sentences=sentences,
        counted=text.count,
        one_line=text.one_line,
        cause=wording.cause_sentence,
        age=scoreboard.quarantine_age,
        expiry=summary.expiry,
    )
    templates.globals.update(CHART_LINES=CHART_LINES, NOTES_SHOWN=NOTES_SHOWN)
    return templates
