"""`flakedetect top` and `show`: which tests are worst, and all that is known of one."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.top import top_of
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
from pytest_flakedetect.history.evidence import Scope
from pytest_flakedetect.history.scope import only_scope, scopes
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.quarantine.policy import Policy, today
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.team import scoreboard
from pytest_flakedetect.team.plain import with_state
from pytest_flakedetect.team.scores import (
    Filters,
    LocalProject,
    Scoreboard,
    Thresholds,
    Triage,
    ranked,
)
from pytest_flakedetect.team.scores.formulas import DAY
from pytest_flakedetect.team.scores.results import moment
from pytest_flakedetect.team.scores.triage import Problem

ROWS_SHOWN = 20


def no_runs_in(path: str) -> str:
    missing = "" if is_url(path) or os.path.exists(path) else ": there is no such file"
    return (
        f"The history {path} has no runs yet{missing}. Fill it with pytest --flake-detect=20, "
        f"pytest --flake-record or flakedetect import. {other_histories(path)}"
    )


def no_run_counts(path: str, filters: Filters) -> str:
    if filters.days or filters.branch:
        return "No run matches. Widen --days or --branch."
    return (
        f"The history {path} has no run of this project and branch. Try pytest --flake-detect=20."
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
    branch = click.option(
        "--branch",
        metavar="NAME",
        help="Only this branch, or '*' for all. Default: the current one and its base.",
    )
    repo = click.option(
        "--repo", metavar="NAME", help="Only this repository, or REPO:FOLDER for one of its roots."
    )
    return days(branch(repo(command)))


def project_boards(
    project: Project, history: History, filters: Filters, typed_in: Path | None = None
) -> list[Scoreboard]:
    """One for each repository or pytest root that is meant; none for an empty history.

    Their commands work in the folder `typed_in`, which is each one's rootdir by default.
    """
    found = scopes(history, filters.repo, project.root)
    return [_board(project, history, filters, scope, typed_in) for scope in found]


def project_board(project: Project, history: History, filters: Filters) -> Scoreboard:
    """Raises `InputError` where several are meant."""
    return _board(project, history, filters, only_scope(history, filters.repo, project.root))


def _board(
    project: Project, history: History, filters: Filters, scope: Scope, typed_in: Path | None = None
) -> Scoreboard:
    """With the settings, checkout and date of the project that the runs belong to."""
    if scope.projects and scope.source:
        folder = top_of(project.root) / scope.projects[0]
        if folder != project.root and folder.is_dir():
            project = find_project(folder)
    limits = Thresholds.from_settings(project.settings)
    policy = Policy.from_settings(today(), project.settings)
    way = relative_path(project.root, typed_in or project.root).replace(os.sep, "/")
    workspace = LocalProject(project.root, policy=policy, way_there=way)
    return Scoreboard(history, filters, limits, workspace=workspace, now=now(), scope=scope)


@contextmanager
def _opened(db: str | None, filters: Filters) -> Iterator[tuple[str, list[Scoreboard]]]:
    project = find_project()
    with project.history(db) as history:
        yield history.path, project_boards(project, history, filters, Path.cwd())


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
        triages = {board.repo: Triage(board) for board in boards}
        listed = [(one, triages[one.repo].state(one.id)) for one in scores[:limit]]
        problems = [] if as_json else [one for each in triages.values() for one in each.problems]
        notes = [
            line
            for board, found in zip(boards, lists, strict=True)
            for line in scoreboard.left_out(
                board.left_out([score.id for score in found[:limit]] if is_cut else None)
            )
        ]
    if as_json:
        click.echo(json.dumps([with_state(*pair) for pair in listed]))
        echo_lines(notes, err=True)
        return
    runs = sum(board.runs for board in boards)
    if scores:
        echo_lines(scoreboard.table(listed, with_repo=len(boards) > 1))
    elif runs:
        echo_lines([Line(f"No flaky or failing test in {text.count(runs, 'run')}.")])
    elif not problems:
        echo_lines(
            [Line(no_run_counts(path, Filters(days, branch, repo)) if boards else no_runs_in(path))]
        )
    if is_cut:
        echo_lines([Line(f"These are the worst {limit}. --limit lists more.")])
    echo_lines([*scoreboard.fix_first(sorted(problems, key=Problem.rank)), *notes])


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
        known = [(name, board) for board in boards for name in board.tests]
        ours = [(name, board) for name, board in known if test in name and board.has_news_of(name)]
        is_exact = any(name == test for name, _ in known)
        test = test if is_exact else find_test(test, dict(ours or known), "in the history")
        having = [board for name, board in ours if name == test]
        board, *others = having or [board for name, board in known if name == test][:1]
        if others:
            names = ", ".join(one.repo for one in (board, *others))
            raise InputError(f"{test} is in {names}. Choose one with --repo.")
        detail, state = board.detail(test), Triage(board).state(test)
    if as_json:
        click.echo(json.dumps(with_state(detail, state), indent=2))
    else:
        echo_lines(scoreboard.closeup(detail, state))
