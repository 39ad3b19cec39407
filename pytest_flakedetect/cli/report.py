"""`flakedetect report`: the history as a page, as Markdown or as JSON."""

from __future__ import annotations

import json
import os

import click

from pytest_flakedetect import text
from pytest_flakedetect.cli.printing import say, write_text
from pytest_flakedetect.cli.project import db_option, find_project, json_option, other_histories
from pytest_flakedetect.cli.scores import filter_options, no_runs_in, project_board
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history.database import HistoryError
from pytest_flakedetect.team.dashboard import (
    describe,
    other_views,
    summary,
    to_html,
    to_json,
    to_markdown,
)
from pytest_flakedetect.team.scores import Filters, Scoreboard


@click.command()
@click.option("--html", metavar="FILE", help="Write one self-contained page to this file.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for an issue or a job summary.")
@json_option
@click.option(
    "--preview", is_flag=True, help="Do not make this the report that the next one compares with."
)
@filter_options
@db_option
def report(
    html: str | None,
    markdown: bool,
    as_json: bool,
    preview: bool,
    days: int | None,
    branch: str | None,
    repo: str | None,
    db: str | None,
) -> None:
    """Report the causes, the worst tests, the trend, the quarantines and the fixes."""
    if markdown and as_json:
        raise InputError("--markdown and --json both print. Give one of them.")
    if not (html or markdown or as_json):
        raise InputError("Choose a format: --html FILE, --markdown or --json.")
    project = find_project()
    with project.history(db) as history:
        if html and os.path.realpath(os.path.expanduser(html)) == os.path.realpath(history.path):
            raise InputError(f"{html} is the history itself. Give --html another path.")
        board = project_board(project, history, Filters(days, branch, repo))
        dashboard = describe(board)
        if html:
            source = f"This report read {history.path}. {other_histories(history.path)}"
            write_text(html, to_html(dashboard, other_views(board, dashboard), history=source))
        if not board.repo and (as_json or markdown):
            say(no_runs_in(history.path))
        if as_json:
            click.echo(json.dumps(to_json(dashboard)))
        elif markdown:
            click.echo(text.inert(to_markdown(dashboard)), nl=False)
        else:
            click.echo(text.inert(summary.headline(dashboard, no_runs_in(history.path))))
            if board.runs:
                click.echo(summary.change_sentence(dashboard.trend.change))
            click.echo(text.inert(f"Wrote {html}"))
        if board.runs and not preview:
            _remember(board)


def _remember(board: Scoreboard) -> None:
    try:
        board.note_report()
    except HistoryError as error:
        say(f"the next report cannot compare with this one. {error}")
