"""flakedetect verify"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection
from pathlib import Path

import click

from pytest_flakedetect import text
from pytest_flakedetect.cli.printing import echo_lines, say, write_text
from pytest_flakedetect.cli.project import Project, db_option, find_project, json_option
from pytest_flakedetect.cli.remembered import forget_option, with_remembered
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.surroundings import Progress
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.quarantine.policy import Policy, today
from pytest_flakedetect.repairs.bandaids import KINDS
from pytest_flakedetect.reports import proof, wording
from pytest_flakedetect.reports.progress import LiveProgress
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.workflows.verify import scan
from pytest_flakedetect.workflows.verify import verify as workflow
from pytest_flakedetect.workflows.verify.evidence import NO_BAND_AID, VERIFIED, Verification
from pytest_flakedetect.workflows.verify.gate import DEFAULT_RUNS, Terms
from pytest_flakedetect.workflows.verify.log import VerificationLog

runs_option = click.option(
    "--runs",
    type=click.IntRange(min=1),
    help=f"Reruns of the changed code. Default: {DEFAULT_RUNS}, or more for a rare failure.",
)
pytest_args_option = click.option(
    "--pytest-arg", "pytest_args", multiple=True, metavar="ARG", help="Pass to pytest. Repeatable."
)
markdown_option = click.option(
    "--markdown", "markdown_path", metavar="PATH", help="Also write the evidence as Markdown."
)
allow_option = click.option(
    "--allow",
    multiple=True,
    metavar="FILE:LINE|KIND",
    help=f"Accept the finding at this line, or all of one kind: {', '.join(KINDS)}. Repeatable.",
)


def log_of(project: Project, db: str | None) -> VerificationLog:
    return VerificationLog(project.history(db), project.root, say, wording.cause_sentence)


def indented_progress() -> Progress:
    """For the work of a lab, under the line that says what the work is for."""

    def write(line: str) -> None:
        say(f"  {line.strip().removeprefix('flakedetect: ')}")

    return LiveProgress(write, is_terminal=False, width=0)


def from_rootdir(name: str, project: Project) -> str:
    """An id whose path was typed from a subfolder, as pytest spells it."""
    file, colons, rest = name.partition("::")
    path = Path(os.path.realpath(file))
    # Unlike Path.is_file, this takes a name that is too long for a file.
    if os.path.isfile(path) and path.is_relative_to(project.root.resolve()):
        return path.relative_to(project.root.resolve()).as_posix() + colons + rest
    return name


def allowances(given: Collection[str], project: Project) -> list[str]:
    """Kinds, and places spelled as findings spell them."""
    allow = []
    for each in given:
        if place := re.fullmatch(r"(.+):([0-9]{1,9})", each):
            file = from_rootdir(place[1], project).replace("\\", "/").removeprefix("./")
            allow.append(f"{file}:{int(place[2])}")
        elif each in KINDS:
            allow.append(each)
        else:
            raise InputError(
                f"--allow takes a finding's FILE:LINE, or one of {', '.join(KINDS)}; not {each!r}."
            )
    return allow


def advise_on_allowances(evidence: Verification, allow: Collection[str]) -> None:
    for place in sorted({*allow} - {*KINDS, *map(scan.place_of, evidence.allowed)}):
        say(f"warning: --allow {place} accepts nothing, as the scan has no finding at that line")
    if evidence.band_aids:
        place = text.one_line(scan.place_of(evidence.band_aids[0]))
        say(f"to accept a finding that you have checked, name its line: --allow {place}")


@click.command()
@click.argument("tests", nargs=-1)
@click.option(
    "--base",
    metavar="REF",
    help="The unfixed code. Default: HEAD, or with nothing uncommitted the branch's merge base.",
)
@runs_option
@allow_option
@click.option(
    "--scan-only",
    is_flag=True,
    help="Only look for band-aids, and run no test. TESTS are then optional. Exits with 0 if none.",
)
@click.option(
    "--patch",
    "patch_file",
    type=click.Path(path_type=Path),
    help="Judge the base with this diff applied, instead of the working tree.",
)
@pytest_args_option
@forget_option
@markdown_option
@db_option
@json_option
def verify(
    tests: tuple[str, ...],
    base: str | None,
    runs: int | None,
    allow: Collection[str],
    scan_only: bool,
    patch_file: Path | None,
    pytest_args: tuple[str, ...],
    forget: bool,
    markdown_path: str | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Prove that the working tree fixes flaky TESTS. Only `verified` exits with 0."""
    if not tests and not scan_only:
        raise click.UsageError("Name the flaky TESTS, or use --scan-only.")
    project = find_project()
    allow = allowances(allow, project)
    names = [from_rootdir(test, project) for test in tests]
    log, terms = log_of(project, db), Terms(names, say, runs, allow)
    options = with_remembered(log.history, names, pytest_args, forget or scan_only)
    with log.history, Workspace(project.root, options, indented_progress()) as workspace:
        if scan_only:
            policy = Policy.from_settings(today(), project.settings)
            evidence = workflow.scan_only(workspace, terms, base, patch_file, policy)
        else:
            evidence, quarantined = workflow.verify(workspace, log, terms, base, patch_file)
    if as_json:
        click.echo(json.dumps(evidence.to_json(), indent=1))
    else:
        echo_lines(proof.lines(evidence))
    if markdown_path:
        write_text(markdown_path, proof.to_markdown(evidence))
    advise_on_allowances(evidence, allow)
    if evidence.verdict == VERIFIED and quarantined:
        release = shell_line(["flakedetect", "quarantine", "release", *quarantined])
        say(f"this fix earns release from quarantine: {release}")
    raise SystemExit(0 if evidence.verdict in (VERIFIED, NO_BAND_AID) else 1)
