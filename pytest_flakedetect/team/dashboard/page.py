"""A report as one HTML page, which needs no other file and can reach none."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_flakedetect import factors, text
from pytest_flakedetect.model import sentences
from pytest_flakedetect.reports import wording
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.team import scoreboard
from pytest_flakedetect.team.dashboard import picture, summary
from pytest_flakedetect.team.dashboard.content import PERIODS, Dashboard, branch_choices
from pytest_flakedetect.team.dashboard.rows import rows_of
from pytest_flakedetect.team.scores import faults, states
from pytest_flakedetect.team.scores.results import Day, SeenAt

if TYPE_CHECKING:
    from jinja2 import Environment

CHART_LINES = 4
NOTES_SHOWN = 100  # of each list that grows with the history
CAUSES_SHOWN = VICTIMS_SHOWN = 6


class Served(NamedTuple):
    """The page comes from the team's server."""

    has_other_repos: bool
    pushed: SeenAt | None  # when it last heard what a checkout holds


class Choice(NamedTuple):
    value: str | int  # empty for the default
    label: str
    command: str | None = None  # that makes the report, should the file not hold it


def to_html(
    dashboard: Dashboard,
    others: Iterable[Dashboard] = (),
    served: Served | None = None,
    history: str = "",
) -> str:
    """`others` are the branches and periods that a file offers besides.

    `history` says which one was read and how to choose another, for a page that is empty.
    """
    return _render(
        "page.html",
        ("frame.js", "address.js", "views.js", "table.js", "detail.js"),
        repo=dashboard.repo,
        branch=dashboard.branch,
        days=dashboard.days,
        served=served,
        branch_choices=_branches(dashboard, served),
        period_choices=_periods(dashboard, served),
        content=_view(dashboard, served, history),
        others=[(each, _view(each, served, history)) for each in others],
    )


def notice_html(
    heading: str, words: str, links: Mapping[str, str], asks_which: bool = False
) -> str:
    """A page of the server's that is no dashboard. `links` maps labels to addresses."""
    values = {"heading": heading, "words": words, "links": links, "asks_which": asks_which}
    return _render("notice.html", ("frame.js", "notice.js"), **values)


def _view(dashboard: Dashboard, served: Served | None, history: str) -> str:
    view = _templates().get_template("view.html")
    return view.render(
        vars(dashboard),
        served=served,
        history=history,
        rows=rows_of(dashboard),
        ranks={score.id: rank for rank, score in enumerate(dashboard.tests)},
        peers={test: one.tests for one in dashboard.causes for test in one.tests},
        first_drawn=_first_with_a_picture(dashboard),
        step=_axis_step(dashboard.trend.days),
    )


def _first_with_a_picture(dashboard: Dashboard) -> int:
    """Which row of the causes is open at first."""
    found = {one.id: one.diagnosis for one in dashboard.states}
    for number, one in enumerate(dashboard.causes[:CAUSES_SHOWN]):
        finding = found.get(one.tests[0]) if one.tests else None
        if finding and (faults.race_in(finding) or (finding.where and picture.chain(finding))):
            return number
    return 0


def _branches(dashboard: Dashboard, served: Served | None) -> list[Choice]:
    def choice(name: str | None) -> Choice:
        words = ["flakedetect", "report", "--html", "report.html", f"--branch={name}"]
        label = summary.branch_label(name or dashboard.default_branch)
        return Choice(name or "", label, shell_line(words) if name and not served else None)

    if dashboard.branch and not served:
        return [choice(dashboard.branch)]
    return list(map(choice, dict.fromkeys([None, *branch_choices(dashboard), dashboard.branch])))


def _periods(dashboard: Dashboard, served: Served | None) -> list[Choice]:
    is_fixed = dashboard.days and not served
    periods = [dashboard.days] if is_fixed else [None, *PERIODS, dashboard.days]
    return [
        Choice(days or "", f"Last {text.count(days, 'day')}" if days else "Whole history")
        for days in dict.fromkeys(periods)
    ]


def _render(template: str, scripts: Sequence[str], **values: Any) -> str:
    style, script = _asset("style.css"), "\n".join(map(_asset, scripts))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    page = _templates().get_template(template)
    return page.render(values, style=style, script=script, policy=policy)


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
        factors=factors.known,
        race=faults.race_in,
        chain=picture.chain,
        cost=scoreboard.cost,
        other_branches=scoreboard.other_branches,
        printable=text.printable,
        durations=scoreboard.durations,
        age=scoreboard.quarantine_age,
        expiry=summary.expiry,
    )
    templates.globals.update(
        CHART_LINES=CHART_LINES,
        CAUSES_SHOWN=CAUSES_SHOWN,
        OPEN=states.OPEN,
        NOTES_SHOWN=NOTES_SHOWN,
        VICTIMS_SHOWN=VICTIMS_SHOWN,
    )
    return templates
