"""`flakedetect quarantine`: check, list, add and remove."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import click

from pytest_flakedetect.cli.last_run import last_run, requests_for
from pytest_flakedetect.cli.project import Command, db_option, find_project, json_option
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Verdict
from pytest_flakedetect.notes import Unmarkable
from pytest_flakedetect.quarantine import batch, changes, wording
from pytest_flakedetect.quarantine.marker import Marker, parse_date
from pytest_flakedetect.quarantine.policy import Assessment, Status, assess_all
from pytest_flakedetect.quarantine.survey import Survey, survey_project
from pytest_flakedetect.team.plain import plain
from pytest_flakedetect.team.scoreboard import quarantine_age
from pytest_flakedetect.team.scores import Filters, LocalProject, Scoreboard, Thresholds
from pytest_flakedetect.team.scores.results import QuarantineState, Standing
from pytest_flakedetect.text import count, inert_line, some

ERRORS_SHOWN = 5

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


repo_option = click.option(
    "--repo", metavar="NAME", help="This project's name, if the history has several."
)


def _as_text(context: click.Context, option: click.Parameter, typed: str | None) -> str | None:
    """Under an ASCII locale, Python leaves the other bytes of an argument undecoded."""
    return typed and typed.encode(errors="surrogateescape").decode(errors="replace")


@click.group()
def quarantine() -> None:
    """Excuse flaky tests until a date, and hold the project to it."""


@quarantine.command()
@click.option(
    "--flake-expired",
    "expired",
    type=click.Choice(["fail", "warn"]),
    help="What a failed date check does. Default: the project's flake_expired setting.",
)
@survey_options
def check(expired: str | None, static: bool, exclude: tuple[str, ...], as_json: bool) -> None:
    """Fail if any quarantine in the project is expired or invalid. Runs no test."""
    survey = survey_project(Path.cwd(), collect=not static, exclude=exclude)
    policy = replace(survey.policy, warn_only=expired == "warn") if expired else survey.policy
    assessments = assess_all(survey.markers, policy)
    failures = wording.failure_count(assessments)
    warnings = _warnings(survey)
    _warn(warnings)
    if as_json:
        _print_json(
            {
                "ok": not failures,
                "today": policy.today.isoformat(),
                "quarantines": [_assessed_entry(one) for one in assessments],
                "warnings": warnings,
            }
        )
    else:
        for text, colour in wording.findings(assessments):
            click.secho(text, fg=colour)
        checked = f"{count(len(assessments), 'marker')} checked on {policy.today}"
        summary = f"Failed: {failures} ({checked})." if failures else f"Passed: {checked}."
        click.secho(summary, fg="red" if failures else "green")
    if failures:
        raise SystemExit(1)


@quarantine.command("list")
@survey_options
@db_option
@repo_option
def list_(
    static: bool, exclude: tuple[str, ...], db: str | None, repo: str | None, as_json: bool
) -> None:
    """Show what expires when, what has earned release, and what now always fails."""
    survey = survey_project(Path.cwd(), collect=not static, exclude=exclude)
    assessments = assess_all(survey.markers, survey.policy)
    _warn(_warnings(survey))
    markers = [one.marker for one in assessments]
    workspace = LocalProject(survey.root, markers)
    states = [workspace.quarantine(one.tests[0], one) if one.tests else None for one in markers]
    rows = zip(assessments, states, _standings(markers, workspace, db, repo), strict=True)
    if as_json:
        _print_json([_listed_entry(*row) for row in rows])
    elif not assessments:
        click.echo(inert_line(f"No test is quarantined in {survey.root}."))
    else:
        for row in rows:
            _print_listed(*row)


def _standings(
    markers: list[Marker], workspace: LocalProject, db: str | None, repo: str | None
) -> list[Standing | None]:
    try:
        project = find_project()
        limits = Thresholds.from_settings(project.settings)
        with project.history(db) as history:
            board = Scoreboard(history, Filters(repo=repo), limits, workspace=workspace)
            return [board.marker_standing(marker) for marker in markers]
    except InputError as error:  # the list is of use without the history
        _warn([f"cannot tell what has earned release. {error}"])
        return [None] * len(markers)


@quarantine.command()
@click.argument("test", required=False)
@click.option(
    "--all-flaky",
    is_flag=True,
    help="In place of TEST: what the last run found flaky, with owners from CODEOWNERS.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be marked, and change no file.")
@click.option(
    "--days",
    type=click.IntRange(min=0),
    metavar="N",
    help="End this many days after today. Default: 14, or the project's limit if lower.",
)
@click.option("--until", metavar="YYYY-MM-DD", help="The last day, in place of --days.")
@click.option("--reason", callback=_as_text, help="Why it is flaky.")
@click.option("--owner", callback=_as_text, help="Who will fix it.")
@click.option("--issue", callback=_as_text, help="The ticket that tracks it.")
@click.option("--run/--no-run", default=None, help="Whether the test still runs. Default: it does.")
@db_option
@repo_option
@json_option
def add(
    test: str | None,
    all_flaky: bool,
    dry_run: bool,
    until: str | None,
    db: str | None,
    repo: str | None,
    as_json: bool,
    **terms: Any,
) -> None:
    """Write a marker for TEST into its source, or renew the one that it has.

    TEST is the node id of a test, one parameter case, a class or a file, or a test's unique name.
    """
    if all_flaky == (test is not None):
        raise InputError("Give either TEST or --all-flaky.")
    if until is not None and terms["days"] is not None:
        raise InputError("Give --days or --until, not both.")
    request = changes.Request(until=None if until is None else _date(until), **terms)
    if test is None:
        add_all_flaky(request, db, repo, dry_run, as_json)
    else:
        _print_change(changes.add(test, request, Path.cwd(), dry_run), as_json, dry_run)


def add_all_flaky(
    terms: changes.Request, db: str | None, repo: str | None, dry_run: bool, as_json: bool
) -> None:
    project = find_project()
    with project.history(db) as history:
        run = last_run(history, repo)
    flaky = run.with_verdict(Verdict.FLAKY)
    markable = [finding for finding in flaky if Unmarkable() not in finding.notes]
    done = batch.add_all(requests_for(markable, terms, project.root), project.root, dry_run)
    for finding in flaky:
        if Unmarkable() in finding.notes:
            done.refused[finding.test] = f"No decorator reaches it. {changes.BY_HOOK}"
    refusals = [f"{test} gets no marker. {why}" for test, why in done.refused.items()]
    if refusals and not done.markers and not done.already:
        raise InputError("\n".join(refusals))
    warnings = [*run.warnings, *done.warnings, *refusals]
    if broken := run.with_verdict(Verdict.BROKEN):
        names = some([finding.test for finding in broken])
        warnings.append(f"a broken test never passed, so it is not marked and still fails: {names}")
    _warn(warnings)
    if as_json:
        fields = {"action": "added", "dry_run": dry_run, "markers": list(map(_entry, done.markers))}
        others = {"already_marked": done.already, "not_marked": done.refused}
        _print_json(fields | others | {"warnings": warnings})
        return
    click.echo(inert_line(f"{run.name} found {count(len(flaky), 'flaky test')}."))
    for marker in done.markers:
        owner = f", owner {marker.owner}" if marker.owner else ""
        _print_marker("added", marker.tests[0], marker, dry_run, owner)
    for test in done.already:
        click.echo(inert_line(f"{test} has a marker already, which stays as it is."))


@quarantine.command()
@click.argument("test")
@json_option
def remove(test: str, as_json: bool) -> None:
    """Delete the markers of TEST, and of its cases or methods, from its source."""
    _print_change(changes.remove(test, Path.cwd()), as_json)


def _date(text: str) -> date:
    try:
        return parse_date(text)
    except ValueError:
        raise InputError(f"--until={text!r} is not a date. Write it as YYYY-MM-DD.") from None


def _warnings(survey: Survey) -> list[str]:
    warnings = [
        f"only the source was read where pytest cannot collect {error}"
        for error in survey.errors[:ERRORS_SHOWN]
    ]
    if len(survey.errors) > ERRORS_SHOWN:
        warnings.append(f"and {count(len(survey.errors) - ERRORS_SHOWN, 'more collection error')}")
    return warnings + [
        f"{marker.path}:{marker.line}: there is no test {marker.tests[0]}. Correct the marker, "
        "or remove it."
        for marker in survey.markers
        if marker.matches_nothing
    ]


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.secho(f"Warning: {inert_line(warning)}", fg="yellow", err=True)


def _print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def _print_listed(
    assessment: Assessment, state: QuarantineState | None, standing: Standing | None
) -> None:
    marker, left = assessment.marker, assessment.days_left
    when = "" if left is None else f"{count(abs(left), 'day')} {'overdue' if left < 0 else 'left'}"
    notes = [f"{marker.path}:{marker.line}", *wording.details(marker)]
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


def _print_change(change: changes.MarkerEdit, as_json: bool, dry_run: bool = False) -> None:
    _warn(change.warnings)
    if as_json:
        markers = [_entry(marker) for marker in change.markers]
        _print_json(
            {
                "action": change.action,
                "dry_run": dry_run,
                "id": change.test,
                "markers": markers,
                "warnings": change.warnings,
            }
        )
        return
    for marker in change.markers:
        test = marker.tests[0] if marker.tests and "[" not in change.test else change.test
        _print_marker(change.action, test, marker, dry_run)


def _print_marker(action: str, test: str, marker: Marker, dry_run: bool, more: str = "") -> None:
    verb = {
        "added": "Would quarantine" if dry_run else "Quarantined",
        "renewed": f"{'Would renew' if dry_run else 'Renewed'} the quarantine of",
        "removed": "Removed the quarantine of",
    }[action]
    until = "" if action == "removed" else f" until {marker.until}"
    click.echo(inert_line(f"{verb} {test}{until}{more} ({marker.path}:{marker.line})."))


def _entry(marker: Marker) -> dict[str, Any]:
    return {
        "id": marker.tests[0] if marker.tests else None,
        "tests": list(marker.tests),
        "path": marker.path,
        "line": marker.line,
        "until": marker.until and marker.until.isoformat(),
        "reason": marker.reason,
        "owner": marker.owner,
        "issue": marker.issue,
        "run": marker.run,
        "conditional": marker.conditional,
    }


def _assessed_entry(assessment: Assessment) -> dict[str, Any]:
    return _entry(assessment.marker) | {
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
