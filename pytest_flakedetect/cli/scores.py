"""`flakedetect top` and `show`: which tests are worst, and all that is known of one."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from pytest_flakedetect import text
from pytest_flakedetect.cli.printing import echo_lines
from pytest_flakedetect.cli.project import (
    Command,
    Project,
    db_option,
    find_project,
    json_option,
    other_histories,
)
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, is_url
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.quarantine.policy import today
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.team import scoreboard
from pytest_flakedetect.team.plain import plain
from pytest_flakedetect.team.scores import (
    Filters,
    LocalProject,
    Scoreboard,
    Thresholds,
    ranked,
    scoreboards,
)
from pytest_flakedetect.team.scores.formulas import DAY
from pytest_flakedetect.team.scores.results import moment

ROWS_SHOWN = 20


def no_runs_in(path: str) -> str:
    missing = "" if is_url(path) or os.path.exists(path) else ": there is no such file"
    return (
        f"The history {path} has no runs yet{missing}. Fill it with pytest --flake-detect=20, "
        f"pytest --flake-record or flakedetect import. {other_histories(path)}"
    )


def now() -> float:
    """The time, moved to the day that FLAKEDETECT_TODAY names."""
    real = time.time()
    return real + (today() - moment(real).date()).days * DAY


def filter_options(command: Command) -> Command:
    """--days, --branch and --repo, the fields of `Filters`."""
    days = click.option(
        "--days", type=click.IntRange(1, 100_000), metavar="N", help="Only the last N days."
    )
    branch = click.option("--branch", metavar="NAME", help="Only this branch.")
    repo = click.option("--repo", metavar="NAME", help="Only this repository.")
    return days(branch(repo(command)))


def project_boards(project: Project, history: History, filters: Filters) -> list[Scoreboard]:
    """With the project's thresholds, checkout and date."""
    limits = Thresholds.from_settings(project.settings)
    return scoreboards(history, filters, limits, workspace=LocalProject(project.root), now=now())


@contextmanager
def _opened(db: str | None, filters: Filters) -> Iterator[tuple[str, list[Scoreboard]]]:
    project = find_project()
    with project.history(db) as history:
        yield history.path, project_boards(project, history, filters)


@click.command()
@click.option("--all", "include_clean", is_flag=True, help="Include tests that never failed.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"List this many. Default: {ROWS_SHOWN}, or every one with --all or --json.",
)
@filter_options
@db_option
@json_option
def top(
    include_clean: bool,
    limit: int | None,
    days: int | None,
    branch: str | None,
    repo: str | None,
    db: str | None,
    as_json: bool,
) -> None:
    """List the flakiest tests in the history, worst first."""
    limit = limit or (None if include_clean or as_json else ROWS_SHOWN)
    with _opened(db, Filters(days, branch, repo)) as (path, boards):
        # One more than is shown tells whether the list was cut.
        lists = [b.top(include_clean=include_clean, limit=limit and limit + 1) for b in boards]
        scores = ranked(score for found in lists for score in found)
        is_cut = limit is not None and len(scores) > limit
        notes = [
            line
            for board, found in zip(boards, lists, strict=True)
            for line in scoreboard.left_out(
                board.left_out([score.id for score in found[:limit]] if is_cut else None)
            )
        ]
    if as_json:
        click.echo(json.dumps(plain(scores[:limit])))
        echo_lines(notes, err=True)
        return
    runs = sum(board.runs for board in boards)
    if scores:
        echo_lines(scoreboard.table(scores[:limit], with_repo=len(boards) > 1))
    elif runs:
        echo_lines([Line(f"No flaky or failing test in {text.count(runs, 'run')}.")])
    elif boards:
        echo_lines([Line("No run matches. Widen --days or --branch.")])
    else:
        echo_lines([Line(no_runs_in(path))])
    if is_cut:
        echo_lines([Line(f"These are the worst {limit}. --limit lists more.")])
    echo_lines(notes)


@click.command()
@click.argument("test")
@filter_options
@db_option
@json_option
def show(
    test: str, days: int | None, branch: str | None, repo: str | None, db: str | None, as_json: bool
) -> None:
    """Show what the history knows of TEST: its id, or a unique part of it."""
    with _opened(db, Filters(days, branch, repo)) as (path, boards):
        if not boards:
            raise InputError(no_runs_in(path))
        known = dict.fromkeys(name for board in boards for name in board.tests)
        test = find_test(test, known, "in the history")
        board, *others = [board for board in boards if test in board.tests]
        if others:
            names = ", ".join(one.repo for one in (board, *others))
            raise InputError(f"{test} is in {names}. Choose one with --repo.")
        detail = board.detail(test)
    if as_json:
        click.echo(json.dumps(plain(detail), indent=2))
    else:
        echo_lines(scoreboard.closeup(detail))
