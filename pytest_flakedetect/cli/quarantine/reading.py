"""`flakedetect quarantine check` and `list`."""

from __future__ import annotations

from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import click

from pytest_flakedetect.cli.project import Command, db_option, json_option
from pytest_flakedetect.cli.quarantine.common import (
    marker_entry,
    print_json,
    repo_option,
    standings,
    survey_warnings,
    warn,
)
from pytest_flakedetect.quarantine import wording
from pytest_flakedetect.quarantine.policy import Assessment, Status, assess_all
from pytest_flakedetect.quarantine.survey import Survey, survey_projects
from pytest_flakedetect.team.plain import plain
from pytest_flakedetect.team.scoreboard import quarantine_age
from pytest_flakedetect.team.scores import LocalProject
from pytest_flakedetect.team.scores.results import QuarantineState, Standing
from pytest_flakedetect.text import count, inert_line

_STANDING_COLOURS = {"earned-release": "green", "replay-first": "yellow", "always-failing": "red"}


def survey_options(command: Command) -> Command:
    static = click.option(
        "--static",
        is_flag=True,
        help="Only read the source. Quick, but blind to computed dates.",
    )
    exclude = click.option(
        "--exclude",
        multiple=True,
        metavar="GLOB",
        help="Leave out these files or folders, named from the rootdir. Can be repeated.",
    )
    return static(exclude(json_option(command)))


@click.command()
@click.option(
    "--flake-expired",
    "expired",
    type=click.Choice(["fail", "warn"]),
    help="What a failed date check does. Default: the project's flake_expired setting.",
)
@survey_options
def check(expired: str | None, static: bool, exclude: tuple[str, ...], as_json: bool) -> None:
    """Fail if any quarantine in the project is expired or invalid. Runs no test."""
    surveys = list(survey_projects(Path.cwd(), collect=not static, exclude=exclude))
    today = surveys[0].policy.today
    assessments: list[Assessment] = []
    for survey in surveys:
        policy = replace(survey.policy, warn_only=expired == "warn") if expired else survey.policy
        assessments += (
            _from_top(one, survey, surveys) for one in assess_all(survey.markers, policy)
        )
    failures = wording.failure_count(assessments)
    warnings = survey_warnings(surveys)
    warn(warnings)
    if as_json:
        print_json(
            {
                "ok": not failures,
                "today": today.isoformat(),
                "quarantines": [_assessed_entry(one) for one in assessments],
                "warnings": warnings,
            }
        )
    else:
        for text, colour in wording.findings(assessments):
            click.secho(text, fg=colour)
        checked = f"{count(len(assessments), 'marker')} checked on {today}"
        summary = f"Failed: {failures} ({checked})." if failures else f"Passed: {checked}."
        click.secho(summary, fg="red" if failures else "green")
    if failures:
        raise SystemExit(1)


@click.command("list")
@survey_options
@db_option
@repo_option
def list_(
    static: bool, exclude: tuple[str, ...], db: str | None, repo: str | None, as_json: bool
) -> None:
    """Show what expires when, what has earned release, and what now always fails."""
    surveys = list(survey_projects(Path.cwd(), collect=not static, exclude=exclude))
    warn(survey_warnings(surveys))
    rows: list[tuple[Assessment, QuarantineState | None, Standing | None]] = []
    for survey in filter(lambda each: each.markers, surveys):
        assessments = assess_all(survey.markers, survey.policy)
        markers = [one.marker for one in assessments]
        workspace = LocalProject(survey.root, markers)
        states = [workspace.quarantine(one.tests[0], one) if one.tests else None for one in markers]
        shown = [_from_top(one, survey, surveys) for one in assessments]
        rows += zip(shown, states, standings(survey.root, markers, db, repo), strict=True)
    rows.sort(key=lambda row: row[0].marker.until or date.min)
    if as_json:
        print_json([_listed_entry(*row) for row in rows])
    elif not rows:
        click.echo(inert_line(f"No test is quarantined in {surveys[0].root}."))
    else:
        for row in rows:
            _print_listed(*row)


def _from_top(one: Assessment, survey: Survey, surveys: list[Survey]) -> Assessment:
    return replace(one, marker=one.marker.seen_from(survey.root, surveys[0].root))


def _print_listed(
    assessment: Assessment, state: QuarantineState | None, standing: Standing | None
) -> None:
    marker, left = assessment.marker, assessment.days_left
    when = "" if left is None else f"{count(abs(left), 'day')} {'overdue' if left < 0 else 'left'}"
    notes = [f"{marker.path}:{marker.line}", *wording.details(marker)]
    if marker.raises or marker.match:
        notes.append(f"for {wording.covered(marker)}")
    if not marker.run:
        notes.append("not run")
    if marker.conditional:
        notes.append("conditional")
    if state and state.since:
        notes.append(quarantine_age(state))
    if assessment.status in (Status.INVALID, Status.TOO_FAR, Status.UNKNOWN):
        notes.append(assessment.message)
    first, *others = marker.tests or ("(no known test)",)
    lead = f"{marker.until or 'no date'!s:<10}  {'last day' if left == 0 else when:<16}  "
    colour = "red" if assessment.fails else None if assessment.status is Status.ACTIVE else "yellow"
    click.secho(lead + inert_line(first), fg=colour)
    for text in (*others, "  " + ", ".join(notes)):
        click.echo(" " * len(lead) + inert_line(text))
    if standing and standing.state in _STANDING_COLOURS:
        verdict = inert_line(f"{'':{len(lead)}}  {standing.message}")
        click.secho(verdict, fg=_STANDING_COLOURS[standing.state])


def _assessed_entry(assessment: Assessment) -> dict[str, Any]:
    return marker_entry(assessment.marker) | {
        "status": assessment.status.value,
        "days_left": assessment.days_left,
        "fails": assessment.fails,
        "message": assessment.message,
    }


def _listed_entry(
    assessment: Assessment, state: QuarantineState | None, standing: Standing | None
) -> dict[str, Any]:
    return _assessed_entry(assessment) | {
        "since": plain(state and state.since),
        "renewals": state.renewals if state else 0,
        "standing": plain(standing),
    }
