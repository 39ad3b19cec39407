"""`flakedetect mcp`: the history, for a coding assistant."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

import click

from pytest_flakedetect.cli.project import db_option, find_project
from pytest_flakedetect.cli.scores import no_runs_in, project_boards
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.extras import needing
from pytest_flakedetect.team.scores import Filters, Scoreboard


@click.command()
@db_option
def mcp(db: str | None) -> None:
    """Serve the history to a coding assistant, over MCP on standard input and output."""
    if sys.version_info < (3, 11):
        raise InputError("The MCP SDK needs Python 3.11 or newer. Install the 'mcp' extra there.")
    with needing("mcp"):
        from pytest_flakedetect.team.assistant import make_server
    project = find_project()

    @contextlib.contextmanager
    def open_board(repo: str | None) -> Iterator[Scoreboard]:
        with project.history(db) as history:
            boards = project_boards(project, history, Filters(repo=repo))
            if not boards:
                raise InputError(no_runs_in(history.path))
            if boards[1:]:
                names = ", ".join(board.repo for board in boards)
                raise InputError(f"The history has several repositories. Give repo: {names}.")
            yield boards[0]

    make_server(open_board).run()
