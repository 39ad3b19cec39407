"""A report as one HTML page, which needs no other file and can reach none."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.factors import FACTORS, known
from pytest_flakedetect.factors.base import Factor
from pytest_flakedetect.model import Finding, sentences
from pytest_flakedetect.reports import wording
from pytest_flakedetect.team import scoreboard
from pytest_flakedetect.team.dashboard import summary
from pytest_flakedetect.team.dashboard.content import Dashboard
from pytest_flakedetect.team.dashboard.states import NO_FAILURE, State
from pytest_flakedetect.team.scores.results import Day, Owner, Score

if TYPE_CHECKING:
    from jinja2 import Environment

CHART_LINES = 4
NOTES_SHOWN = 100  # of each list that grows with the history
VICTIMS_SHOWN = 6


class Served(NamedTuple):
    """The page comes from the team's server, which has no checkout."""

    all_repos: str | None  # the address of the list, where there are several


def to_html(dashboard: Dashboard, served: Served | None = None, history: str = "") -> str:
    """`history` says which one was read and how to choose another, for a page that is empty."""
    unresolved = set(dashboard.unresolved)
    pairs = zip(dashboard.tests, dashboard.states, strict=True)
    return _render(
        "page.html",
        ("frame.js", "address.js", "table.js", "detail.js"),
        **vars(dashboard),
        served=served,
        history=history,
        rows=[_row(score, state, score.id in unresolved) for score, state in pairs],
        ranks={score.id: rank for rank, score in enumerate(dashboard.tests)},
        victims_with={test: one.victims for one in dashboard.polluters for test in one.victims},
        step=_axis_step(dashboard.trend.days),
    )


def notice_html(heading: str, words: str, links: Mapping[str, str]) -> str:
    """A page of the server's that is no dashboard. `links` maps labels to addresses."""
    return _render("notice.html", ("frame.js",), heading=heading, words=words, links=links)


def _render(template: str, scripts: Sequence[str], **values: Any) -> str:
    style, script = _asset("style.css"), "\n".join(map(_asset, scripts))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    page = _templates().get_template(template)
    return page.render(values, style=style, script=script, policy=policy)


def _row(score: Score, state: State, is_unresolved: bool) -> dict[str, Any]:
    """What the script needs to list a test, and to head its detail."""
    row = {
        "id": score.id,
        "state": state.state,
        "summary": state.summary,
        "quarantine": state.quarantine,
        "failed": score.status != "clean" or state.state != NO_FAILURE,
        "unresolved": is_unresolved,
        "resolved": score.status == "flaky" and not is_unresolved,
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
        "advice": state.advice,
        "strip": score.strip,
        "cause": score.cause,
        "culprits": state.diagnosis and " ".join(state.diagnosis.culprits[:4]),
        "owner": state.owner and state.owner.name,
        # CODEOWNERS may name several, but an author's name has spaces too.
        "owners": state.owner and list(map(text.printable, _owners(state.owner))),
    }
    return {name: _printable(value) for name, value in row.items() if value is not None}


def _owners(owner: Owner) -> list[str]:
    return owner.name.split() if owner.source == "CODEOWNERS" else [owner.name]


def _factor(finding: Finding) -> Factor | None:
    by_cause = FACTORS.get(finding.cause) if finding.cause else None
    return next((factor for factor, _ in known(finding.conditions)), by_cause)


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
        factor=_factor,
        headline=wording.headline,
        printable=text.printable,
        durations=scoreboard.durations,
        age=scoreboard.quarantine_age,
        expiry=summary.expiry,
    )
    templates.globals.update(
        CHART_LINES=CHART_LINES, NOTES_SHOWN=NOTES_SHOWN, VICTIMS_SHOWN=VICTIMS_SHOWN
    )
    return templates
