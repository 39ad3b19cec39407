"""`flakedetect sync`: share the history through a git remote."""

from __future__ import annotations

import json
from dataclasses import asdict

import click

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.history_ref import HistoryRef
from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.services import LOCK_PATIENCE_SECONDS
from pytest_flakedetect.team import sync as syncing


@click.command()
@click.option("--remote", default="origin", show_default=True, metavar="NAME", help="A git remote.")
@click.option("--read-only", is_flag=True, help="Take the remote's runs, and send none.")
@db_option
@json_option
def sync(remote: str, read_only: bool, db: str | None, as_json: bool) -> None:
    """Merge this history with the one under a git remote's refs/flakedetect/history.

    A remote that cannot be reached or refuses the push gives a warning, and exit code 0.
    """
    project = find_project()
    ref = HistoryRef(str(project.root), remote)
    with project.history(db) as history:
        history.wait_for_locks(LOCK_PATIENCE_SECONDS)
        done = syncing.sync(history, ref, read_only)
    click.echo(json.dumps(asdict(done)) if as_json else text.inert(done.summary))
    for warning in done.warnings:
        say(f"warning: {warning}")
