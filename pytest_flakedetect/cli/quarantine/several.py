"""`flakedetect quarantine renew` and `release`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from pytest_flakedetect.cli.project import Command, db_option, json_option
from pytest_flakedetect.cli.quarantine.common import (
    date_options,
    dry_run_option,
    last_day,
    marker_entry,
    print_json,
    print_marker,
    repo_option,
    standings,
    survey_warnings,
    warn,
)
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.quarantine import changes, several
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.quarantine.several import Chosen, Edits
from pytest_flakedetect.quarantine.survey import survey_projects
from pytest_flakedetect.text import inert_line, some


def choice_options(command: Command) -> Command:
    tests = click.argument("tests", nargs=-1)
    every = click.option("--all", "every", is_flag=True, help="In place of TESTS: every marker.")
    owner = click.option("--owner", metavar="NAME", help="Only the markers with this owner.")
    return tests(every(owner(dry_run_option(json_option(command)))))


@click.command()
@choice_options
@date_options
def renew(
    tests: tuple[str, ...],
    every: bool,
    owner: str | None,
    dry_run: bool,
    as_json: bool,
    days: int | None,
    until: str | None,
) -> None:
    """Give the markers of TESTS a new date. Their other arguments stay."""
    request = changes.Request(days, last_day(until, days))
    choice = _Choice(tests, every, owner)
    edits = several.renew(choice.markers, request)
    choice.carry_out("renewed", edits, dry_run, as_json)
    if edits.refused:  # they go on expiring
        raise SystemExit(1)


@click.command()
@choice_options
@click.option("--force", is_flag=True, help="With --all or --owner: also those that are not ready.")
@db_option
@repo_option
def release(
    tests: tuple[str, ...],
    every: bool,
    owner: str | None,
    dry_run: bool,
    as_json: bool,
    force: bool,
    db: str | None,
    repo: str | None,
) -> None:
    """Delete the markers of TESTS. With --all or --owner, of those that have earned release."""
    choice = _Choice(tests, every, owner)
    waiting = [] if tests or force else _not_ready(choice.markers, db, repo)
    # One piece of source may make several markers, and then all must be ready.
    places = {(one.file, one.marker.place) for one, _ in waiting}
    edits = several.release([c for c in choice.markers if (c.file, c.marker.place) not in places])
    kept = {choice.name_of(one): why for one, why in waiting}
    choice.carry_out("released", edits, dry_run, as_json, kept=kept)
    if kept and not as_json:
        for test, why in kept.items():
            click.echo(inert_line(f"Kept {test}: {why}."))
        click.echo("To release one of those too, name it, or add --force.")


def _not_ready(
    chosen: Sequence[Chosen], db: str | None, repo: str | None
) -> list[tuple[Chosen, str]]:
    waiting = []
    for root, of_root in groupby(chosen, lambda one: one.survey.root):
        own = list(of_root)
        known = standings(root, [one.marker for one in own], db, repo)
        waiting += [
            (one, standing.message if standing else "the history cannot be read")
            for one, standing in zip(own, known, strict=True)
            if not standing or standing.state != "earned-release"
        ]
    return waiting


class _Choice:
    """The markers that the arguments mean."""

    def __init__(self, tests: Sequence[str], every: bool, owner: str | None) -> None:
        if (tests and every) or not (tests or every or owner):
            raise InputError("Name the tests, or give --all or --owner NAME.")
        self._by_name = bool(tests)
        if tests:
            self.markers, self._warnings = several.named(tests, Path.cwd())
            roots = {one.survey.root for one in self.markers}
            self._top = roots.pop() if len(roots) == 1 else Path.cwd()
        else:
            surveys = list(survey_projects(Path.cwd()))
            self.markers = [Chosen(each, marker) for each in surveys for marker in each.markers]
            self._top, self._warnings = surveys[0].root, survey_warnings(surveys)
        if owner is not None:
            owners = sorted({one.marker.owner for one in self.markers if one.marker.owner})
            self.markers = [one for one in self.markers if several.is_owned_by(one.marker, owner)]
            if owners and not self.markers:
                self._warnings.append(
                    f"no marker has the owner {owner!r}, only {some(owners, 10)}."
                )

    def _shown(self, one: Chosen) -> Marker:
        return one.marker.seen_from(one.survey.root, self._top)

    def name_of(self, one: Chosen) -> str:
        marker = self._shown(one)
        return marker.tests[0] if marker.tests else f"{marker.path}:{marker.line}"

    def carry_out(
        self, action: str, edits: Edits, dry_run: bool, as_json: bool, **more: Any
    ) -> None:
        refusals = [f"{self.name_of(one)} is not {action}. {why}" for one, why in edits.refused]
        if refusals and (self._by_name or (action == "renewed" and not edits.done)):
            raise InputError("\n".join([*refusals, "Nothing was changed."]))
        if not dry_run:
            edits.write()
        warn(warnings := [*self._warnings, *refusals])
        markers = list(map(self._shown, edits.done))
        if as_json:
            done = {
                action: [test for marker in markers for test in marker.tests],
                "patch": edits.patch(self._top),
                "markers": list(map(marker_entry, markers)),
            }
            print_json({"action": action, "dry_run": dry_run, **done, **more, "warnings": warnings})
            return
        for marker in markers:
            print_marker(action, some(marker.tests) or "no known test", marker, dry_run)
        if not markers:
            click.echo(f"No marker was {action}.")
