"""`flakedetect push`: send results to the team's server."""

from __future__ import annotations

import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import click

from pytest_flakedetect import extras, text
from pytest_flakedetect.cli.imports import read_reports, report_origin
from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import (
    Project,
    db_option,
    find_project,
    json_option,
    other_histories,
)
from pytest_flakedetect.cli.scores import now, project_boards
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, default_path, is_url
from pytest_flakedetect.model import Provenance
from pytest_flakedetect.team.importers.sources import Reader, Refused
from pytest_flakedetect.team.scores import Filters, Triage
from pytest_flakedetect.team.scores.board import chosen_repos
from pytest_flakedetect.team.scores.formulas import DAY
from pytest_flakedetect.team.server.protocol import KEY_VARIABLE

if TYPE_CHECKING:
    from pytest_flakedetect.team.http import Service
    from pytest_flakedetect.team.push import Parcel

_REASONS = {
    "unfinished": "that did not finish",
    "outage": "in which most tests failed, as in an outage",
    "code-changed": "during which the code changed",
    "no-commit": "with no commit",
}


@dataclass
class PushTotals:
    sent: int = 0
    recorded: int = 0
    findings: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # runs, by reason
    errors: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        old = self.sent - self.recorded
        yield f"Sent {text.count(self.sent, 'result')}: {self.recorded} new, {old} already there."
        if self.findings:
            yield f"Sent {text.count(self.findings, 'finding')}, with causes and replays."
        for reason, runs in self.left_out.items():
            yield f"Left out {text.count(runs, 'run')} {_REASONS.get(reason, reason)}."


@click.command()
@click.argument("files", nargs=-1)
@click.option("--url", envvar="FLAKEDETECT_URL", required=True, help="The server's address.")
@click.option("--repo", metavar="NAME", help="Default: from CI, or the git remote.")
@click.option("--commit", metavar="SHA", help="For reports that name none. Default: from CI.")
@click.option("--branch", metavar="NAME", help="For reports. Default: from CI.")
@click.option("--run", metavar="ID", help="For reports: the CI run. Default: from CI.")
@click.option("--env", metavar="LABEL", help="For reports: compare only within this environment.")
@click.option(
    "--pytest-reruns/--no-pytest-reruns", default=True, help="For reports: as for `import`."
)
@click.option(
    "--days", type=click.IntRange(1, 100_000), metavar="N", help="Only the last N days' runs."
)
@click.option(
    "--retries",
    type=click.IntRange(0, 8),
    default=4,
    metavar="N",
    help="For each request, after 1, 2, 4... seconds. Default: 4.",
)
@db_option
@json_option
def push(
    files: tuple[str, ...],
    url: str,
    repo: str | None,
    pytest_reruns: bool,
    days: int | None,
    retries: int,
    db: str | None,
    as_json: bool,
    **given: str | None,
) -> None:
    """Send the local history's runs, or reports, to `flakedetect serve`.

    FILES are JUnit XML or `go test -json` reports, as for `import`. The key is in INGEST_API_KEY.
    """
    with extras.needing("push"):
        from pytest_flakedetect.team import http
        from pytest_flakedetect.team.push import connect
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()):
        raise InputError(f"{KEY_VARIABLE} is not set. Set it to the key that the server has.")
    if files and days:
        raise InputError("--days chooses among local runs. Leave it out when pushing reports.")
    if not files and (unused := [f"--{name}" for name, value in given.items() if value]):
        raise InputError(
            f"Local runs are sent as they were recorded. Leave out {', '.join(unused)}, "
            "or name the reports to push."
        )
    tally = PushTotals()
    if files:
        origin = report_origin(find_project(), None, repo, given["env"] or "", given)
        parcels = _reports(files, origin, pytest_reruns, tally)
    else:
        parcels = _local_runs(db, repo, now() - days * DAY if days else 0, tally)
    with connect(url, key, http.Patience(tries=retries + 1, max_wait=120, say=say)) as server:
        try:
            _send_all(server, parcels, tally)
        except http.ServiceError as error:
            tally.errors.append(f"{error} Pushing again adds only what is missing.")
        if not (files or tally.errors):
            _send_checkout(server, db, repo)
    if as_json:
        click.echo(json.dumps(vars(tally)))
    elif tally.sent or not tally.errors:
        click.echo("\n".join(tally.lines()))
    if tally.errors:
        raise InputError("\n".join(tally.errors))


def _send_all(server: Service, parcels: Iterable[Parcel], tally: PushTotals) -> None:
    from pytest_flakedetect.team.push import send, send_findings

    for parcel in parcels:
        for sent, recorded in send(server, parcel):
            tally.sent += sent
            tally.recorded += recorded
        for sent, _ in send_findings(server, parcel):
            tally.findings += sent


def _send_checkout(server: Service, db: str | None, repo: str | None) -> None:
    """The results are safe by now, so trouble here is only a warning."""
    from pytest_flakedetect.team.push import send_checkout
    from pytest_flakedetect.team.server.snapshot import take

    project = find_project()
    try:
        with _local_history(project, db) as history:
            chosen = repo if history.repos()[1:] else None
            for board in project_boards(project, history, Filters(repo=chosen)):
                if seen := take(Triage(board), repo or board.scope.repo):
                    send_checkout(server, seen)
    except InputError as error:
        say(f"warning: the server was not told of the quarantines, patches and owners. {error}")


def _local_history(project: Project, db: str | None) -> History:
    # pytest does the same, and the team's database would be sent to itself.
    return project.history(default_path(project.root) if is_url(project.history_path(db)) else db)


def _reports(
    files: tuple[str, ...], origin: Provenance, pytest_reruns: bool, tally: PushTotals
) -> Iterator[Parcel]:
    from pytest_flakedetect.team.push import report_parcel

    for report in read_reports(Reader(find_project().root, pytest_reruns=pytest_reruns), files):
        if isinstance(report, Refused):
            tally.errors.append(text.one_line(f"Not sent: {report.name}: {report.cause}", 1000))
        elif commit := report.commit or origin.commit:
            yield report_parcel(report, replace(origin, commit=commit), time.time())
        else:
            name = text.one_line(report.name)
            tally.errors.append(f"Not sent: {name}: its commit is not known. Give --commit SHA.")


def _local_runs(
    db: str | None, repo: str | None, since: float, tally: PushTotals
) -> Iterator[Parcel]:
    from pytest_flakedetect.team.push import local_parcels

    with _local_history(find_project(), db) as history:
        known = history.repos()
        if not known:
            raise InputError(
                f"The history {history.path} has no runs to push. Record one with "
                "pytest --flake-record, or name reports: flakedetect push --url URL FILE... "
                + other_histories(history.path)
            )
        # Among several repositories --repo chooses, so that they never mix. It renames a lone one.
        for name in known if len(known) == 1 else chosen_repos(history, repo):
            for parcel in local_parcels(history, name, since, tally.left_out):
                yield parcel._replace(provenance=replace(parcel.provenance, repo=repo or name))
