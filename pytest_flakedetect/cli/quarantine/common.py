"""The options, queries and words that the quarantine commands share."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import click

from pytest_flakedetect.cli.project import Command, find_project
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.quarantine import wording
from pytest_flakedetect.quarantine.marker import Marker, parse_date
from pytest_flakedetect.quarantine.survey import Survey
from pytest_flakedetect.team.scores import Filters, LocalProject, Scoreboard, Thresholds
from pytest_flakedetect.team.scores.results import Standing
from pytest_flakedetect.text import count, inert_line

ERRORS_SHOWN = 5

repo_option = click.option(
    "--repo", metavar="NAME", help="This project's name, if the history has several."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say what would be done, and change no file."
)


def date_options(command: Command) -> Command:
    days = click.option(
        "--days",
        type=click.IntRange(min=0),
        metavar="N",
        help="End this many days after today. Default: 14, or the project's limit if lower.",
    )
    until = click.option("--until", metavar="YYYY-MM-DD", help="The last day, in place of --days.")
    return days(until(command))


def last_day(until: str | None, days: int | None) -> date | None:
    if until is not None and days is not None:
        raise InputError("Give --days or --until, not both.")
    try:
        return None if until is None else parse_date(until)
    except ValueError:
        raise InputError(f"--until={until!r} is not a date. Write it as YYYY-MM-DD.") from None


def standings(
    root: Path, markers: Sequence[Marker], db: str | None, repo: str | None
) -> list[Standing | None]:
    """What the history of this pytest root says of each of its markers."""
    try:
        project = find_project(root)
        limits, workspace = Thresholds.from_settings(project.settings), LocalProject(root, markers)
        with project.history(db) as history:
            board = Scoreboard(history, Filters(repo=repo), limits, workspace=workspace)
            return [board.marker_standing(marker) for marker in markers]
    except InputError as error:  # the markers are of use without the history
        warn([f"cannot tell what has earned release. {error}"])
        return [None] * len(markers)


def survey_warnings(surveys: Sequence[Survey]) -> list[str]:
    errors = [error for survey in surveys for error in survey.errors]
    warnings = [
        f"only the source was read where pytest cannot collect {error}"
        for error in errors[:ERRORS_SHOWN]
    ]
    if len(errors) > ERRORS_SHOWN:
        warnings.append(f"and {count(len(errors) - ERRORS_SHOWN, 'more collection error')}")
    markers = (m.seen_from(each.root, surveys[0].root) for each in surveys for m in each.markers)
    return warnings + [
        f"{marker.path}:{marker.line}: there is no test {marker.tests[0]}. Correct the marker, "
        "or remove it."
        for marker in markers
        if marker.matches_nothing
    ]


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.secho(f"Warning: {inert_line(warning)}", fg="yellow", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_marker(action: str, test: str, marker: Marker, dry_run: bool, more: str = "") -> None:
    verb = {
        "added": "Would quarantine" if dry_run else "Quarantined",
        "renewed": f"{'Would renew' if dry_run else 'Renewed'} the quarantine of",
        "removed": "Removed the quarantine of",
        "released": "Would release" if dry_run else "Released",
    }[action]
    until = f" until {marker.until}" if action in ("added", "renewed") else ""
    if action == "added" and (marker.raises or marker.match):
        more += f", for {wording.covered(marker)}"
    click.echo(inert_line(f"{verb} {test}{until}{more} ({marker.path}:{marker.line})."))


def marker_entry(marker: Marker) -> dict[str, Any]:
    return {
        "id": marker.tests[0] if marker.tests else None,
        "tests": list(marker.tests),
        "path": marker.path,
        "line": marker.line,
        "until": marker.until and marker.until.isoformat(),
        "raises": list(marker.raises),
        "match": marker.match,
        "reason": marker.reason,
        "owner": marker.owner,
        "issue": marker.issue,
        "run": marker.run,
        "conditional": marker.conditional,
    }
