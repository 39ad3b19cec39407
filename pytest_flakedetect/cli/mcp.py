"""`flakedetect mcp`: the history, for a coding assistant."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

import click

from pytest_flakedetect.cli.project import db_option, find_project
from pytest_flakedetect.cli.scores import no_runs_in, project_boards
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.extras import needing
from pytest_flakedetect.history import is_url
from pytest_flakedetect.team.scores import Filters, Scoreboard


@click.command()
@db_option
def mcp(db: str | None) -> None:
    """Serve the history, why, fix and verify to a coding assistant, over MCP on stdio."""
    if sys.version_info < (3, 11):
        raise InputError("The MCP SDK needs Python 3.11 or newer. Install the 'mcp' extra there.")
    with needing("mcp"):
        from pytest_flakedetect.team.assistant import make_server
        from pytest_flakedetect.team.experiments import add_experiments
    project = find_project()
    if db and not is_url(db):  # the commands start in the rootdir
        db = os.path.abspath(os.path.expanduser(db))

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

    server = make_server(open_board)
    add_experiments(server, project.root, db)
    server.run("stdio")
