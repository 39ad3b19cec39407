"""`flakedetect quarantine add` and `remove`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pytest_flakedetect.checkout.vcs.provenance import Checkout
from pytest_flakedetect.cli.last_run import last_run, requests_for
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.quarantine.common import (
    date_options,
    dry_run_option,
    last_day,
    marker_entry,
    print_json,
    print_marker,
    repo_option,
    warn,
)
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Verdict
from pytest_flakedetect.notes import Unmarkable
from pytest_flakedetect.quarantine import batch, changes
from pytest_flakedetect.quarantine.marker import exception_names, pattern_text
from pytest_flakedetect.quarantine.seen import failures_seen, kinds_of
from pytest_flakedetect.team.scores import Filters, LocalProject, Scoreboard
from pytest_flakedetect.text import count, inert_line, some


def _as_text(context: click.Context, option: click.Parameter, typed: str | None) -> str | None:
    """Under an ASCII locale, Python leaves the other bytes of an argument undecoded."""
    return typed and typed.encode(errors="surrogateescape").decode(errors="replace")


@click.command()
@click.argument("test", required=False)
@click.option(
    "--all-flaky",
    is_flag=True,
    help="In place of TEST: what the last run found flaky, with owners from CODEOWNERS.",
)
@dry_run_option
@date_options
@click.option(
    "--raises",
    multiple=True,
    metavar="NAME",
    help="Excuse only this exception. Can be repeated. Default: those that the history has seen.",
)
@click.option(
    "--match", metavar="REGEX", callback=_as_text, help="Excuse only a message that has this in it."
)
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
    try:
        terms["raises"] = exception_names(terms["raises"] or None)
        pattern_text(terms["match"])
    except ValueError as error:
        raise InputError(f"A marker cannot have {error}.") from None
    request = changes.Request(until=last_day(until, terms["days"]), **terms)
    if test is None:
        add_all_flaky(request, db, repo, dry_run, as_json)
        return
    target = changes.resolve(test, Path.cwd())
    change = changes.add(
        target, request, dry_run, () if request.raises else _seen(target, db, repo)
    )
    if change.action == "added" and not any(one.raises or one.match for one in change.markers):
        change.warnings.append(
            "the history does not tell how it fails, so the marker excuses every failure. "
            "Narrow it with --raises NAME."
        )
    _print_change(change, as_json, dry_run)


def _seen(target: changes.Target, db: str | None, repo: str | None) -> tuple[str, ...]:
    root = target.survey.root
    try:
        with find_project(root).history(db) as history:
            if not history.repos():
                return ()
            board = Scoreboard(history, Filters(repo=repo), workspace=LocalProject(root))
            provenance = Checkout(str(root), outputs=[history.path]).provenance(
                {}, board.scope.repo
            )
            tests = filter(board.has_news_of, filter(target.includes, board.tests))
            diagnoses = {test: board.diagnosis(test) for test in tests}
            # Of a class or a file, the tests that are known to be flaky tell best.
            diagnoses = {test: each for test, each in diagnoses.items() if each} or diagnoses
            return kinds_of(
                failure
                for test, diagnosis in diagnoses.items()
                for failure in failures_seen(history, provenance, test, diagnosis)
            )
    except InputError as error:  # a marker is of use without the history
        warn([str(error)])
        return ()


def add_all_flaky(
    terms: changes.Request, db: str | None, repo: str | None, dry_run: bool, as_json: bool
) -> None:
    project = find_project()
    with project.history(db) as history:
        run = last_run(history, repo)
    flaky = run.with_verdict(Verdict.FLAKY)
    markable = [finding for finding in flaky if Unmarkable() not in finding.notes]
    requests = requests_for(markable, terms, project.root)
    for finding in markable:
        raises = terms.raises or kinds_of(finding.failed_attempts)
        requests[finding.test] = replace(requests[finding.test], raises=raises)
    done = batch.add_all(requests, project.root, dry_run)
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
    warn(warnings)
    if as_json:
        fields = {
            "action": "added",
            "dry_run": dry_run,
            "markers": list(map(marker_entry, done.markers)),
        }
        others = {"already_marked": done.already, "not_marked": done.refused}
        print_json(fields | others | {"warnings": warnings})
        return
    click.echo(inert_line(f"{run.name} found {count(len(flaky), 'flaky test')}."))
    for marker in done.markers:
        owner = f", owner {marker.owner}" if marker.owner else ""
        print_marker("added", marker.tests[0], marker, dry_run, owner)
    for test in done.already:
        click.echo(inert_line(f"{test} has a marker already, which stays as it is."))


@click.command()
@click.argument("test")
@json_option
def remove(test: str, as_json: bool) -> None:
    """Delete the markers of TEST, and of its cases or methods, from its source."""
    _print_change(changes.remove(test, Path.cwd()), as_json)


def _print_change(change: changes.MarkerEdit, as_json: bool, dry_run: bool = False) -> None:
    warn(change.warnings)
    if as_json:
        markers = [marker_entry(marker) for marker in change.markers]
        print_json(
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
        print_marker(change.action, test, marker, dry_run)
