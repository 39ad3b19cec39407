"""`flakedetect prune`: keep the history small."""

from __future__ import annotations

import json
import os

import click

from pytest_flakedetect import text
from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.scores import no_runs_in, now
from pytest_flakedetect.history import prune as pruning
from pytest_flakedetect.team.scores.board import chosen_repos
from pytest_flakedetect.team.scores.formulas import DAY


@click.command()
@click.option(
    "--days",
    type=click.IntRange(0, 100_000),
    default=90,
    metavar="N",
    help="Keep the runs of the last N days. Default: 90.",
)
@click.option("--repo", metavar="NAME", help="Only this repository.")
@click.option("--dry-run", is_flag=True, help="Count, and remove nothing.")
@db_option
@json_option
def prune(days: int, repo: str | None, dry_run: bool, db: str | None, as_json: bool) -> None:
    """Remove old runs from the history, and give their space back."""
    with find_project().history(db) as history:
        chosen_repos(history, repo)  # refuses an unknown name
        if not history.runs():
            say(no_runs_in(history.path))
        before = _size(history.path)
        act = pruning.count_runs if dry_run else pruning.prune
        counts = act(history, now() - days * DAY, repo)
        after = _size(history.path)
    if as_json:
        sizes = {"bytes_before": before, "bytes_after": after}
        click.echo(json.dumps(counts._asdict() | sizes | {"dry_run": dry_run}))
        return
    old = f"{text.count(counts.removed, 'run')} older than {text.count(days, 'day')}"
    if dry_run:
        click.echo(f"Would remove {old}, and keep {counts.kept}.")
        return
    shrunk = f" The file went from {before // 1024:,} to {after // 1024:,} KiB."
    click.echo(f"Removed {old}, and kept {counts.kept}.{shrunk if after < before else ''}")


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0
