"""`flakedetect azure import`: fill the history from Azure DevOps test runs."""

from __future__ import annotations

import json
import time
from contextlib import closing
from dataclasses import asdict

import click

from pytest_flakedetect import extras, text
from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.services import DAYS, LOCK_PATIENCE_SECONDS, max_wait_option, resumable
from pytest_flakedetect.team.importers.nodeids import NodeIds


@click.group()
def azure() -> None:
    """Import test results from Azure DevOps."""


@azure.command("import")
@click.option("--org", envvar="ADO_ORG", metavar="NAME", help="Default: ADO_ORG.")
@click.option("--project", envvar="ADO_PROJECT", metavar="NAME", help="Default: ADO_PROJECT.")
@click.option("--url", envvar="ADO_URL", metavar="URL", help="Default: ADO_URL, or dev.azure.com.")
@click.option("--days", type=DAYS, default=14, metavar="N", help="The last N days. Default: 14.")
@click.option("--repo", metavar="NAME", help="Store under this name. Default: each build's own.")
@click.option(
    "--api-version",
    envvar="ADO_API_VERSION",
    metavar="N.N",
    help="Default: ADO_API_VERSION, else 7.1 or what an older server offers.",
)
@max_wait_option
@db_option
@json_option
def import_runs(
    org: str | None,
    project: str | None,
    url: str | None,
    days: int,
    repo: str | None,
    api_version: str | None,
    max_wait: int,
    db: str | None,
    as_json: bool,
) -> None:
    """Add a project's automated test runs to the history. The token is in ADO_PAT."""
    with extras.needing("azure"):
        from pytest_flakedetect.team.azure import Azure, Importer
        from pytest_flakedetect.team.http import Patience

    patience = Patience(max_wait=max_wait, say=say)
    api = Azure.from_environment(org, project, url, version=api_version, patience=patience)
    checkout = find_project()
    with closing(api.service), checkout.history(db) as history:
        history.wait_for_locks(LOCK_PATIENCE_SECONDS)
        importer = Importer(api, history, NodeIds(checkout.root), repo)
        with resumable(lambda: importer.done.runs):
            done = importer.run(days, time.time())
    if done.without_commit:
        done.warnings.append(
            f"No commit is known for {text.count(done.without_commit, 'test run')} without a "
            "build: stored, but left out of the commit score."
        )
    if as_json:
        click.echo(json.dumps(asdict(done)))
    else:
        click.echo(
            f"Added {text.count(done.runs, 'test run')} of the last {text.count(days, 'day')}: "
            f"{done.passed} passed, {done.failed} failed, {done.skipped} skipped. "
            f"Already in the history: {done.already_there}. Still running: {done.unfinished}."
        )
    for warning in done.warnings:
        say(warning)
