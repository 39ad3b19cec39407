"""`flakedetect action`: all that the GitHub Action does. action.yml only passes its inputs."""

from __future__ import annotations

import json
import os
import shlex
import tempfile
from pathlib import Path

import click

from pytest_flakedetect import extras
from pytest_flakedetect.cli.github import max_open_option
from pytest_flakedetect.cli.project import find_project
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.judge import FAILING
from pytest_flakedetect.settings import from_ini
from pytest_flakedetect.team.github.event import Event

_OURS_TO_GIVE = {
    "--flake-db": "Set FLAKEDETECT_DB instead.",
    "--flake-json": "The step's output `report` names that file.",
}


@click.command()
@click.option("--args", "line", default="", metavar="LINE", help="For pytest, split as in a shell.")
@click.option("--rounds", default="20", show_default=True, metavar="N", help="Or auto.")
@click.option(
    "--fail-on",
    type=click.Choice(["", *FAILING]),
    default="",
    metavar="VERDICT",
    help="The mildest new verdict that fails. Default: flake_fail_on, then fragile.",
)
@click.option(
    "--pull-requests",
    type=bool,
    default=False,
    help="Whether a night opens them, for repairs and for quarantines that have earned release.",
)
@click.option("--matrix", default="", metavar="JSON", help="The job's matrix values.")
@max_open_option
def action(
    line: str, rounds: str, fail_on: str, pull_requests: bool, matrix: str, max_open: int
) -> None:
    """Do the GitHub Action's work: judge a change, or look after the default branch.

    The token is in FLAKEDETECT_GITHUB_TOKEN, and the tests do not inherit it.
    """
    token = os.environ.pop("FLAKEDETECT_GITHUB_TOKEN", "")
    with extras.needing("github"):
        from pytest_flakedetect.cli.action_steps import Job

    project, event = find_project(), Event.in_environment(os.environ)
    label, folder = _label(matrix), tempfile.mkdtemp(dir=os.environ.get("RUNNER_TEMP") or None)
    options = [f"--flake-detect={rounds}", *[f"--flake-env={label}"] * bool(label)]
    job = Job(project, event, token, label, Path(folder), options, _words(line))
    if event.is_change:
        # A new race or date bug passes every round, and the comparison with the base makes it
        # safe to fail for one.
        failed = job.judge_change(
            fail_on or from_ini("flake_fail_on", project.settings) or "fragile"
        )
    else:
        failed = job.look_after_branch(pull_requests, max_open)
    raise SystemExit(int(failed))


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"The input `args` cannot be split: {error}. Check its quotes.") from None
    for word in words:
        if advice := _OURS_TO_GIVE.get(flag := word.partition("=")[0]):
            raise InputError(f"The input `args` cannot hold {flag}. {advice}")
    return words


def _label(matrix: str) -> str:
    """Such as "os=linux, python=3.12". Without a matrix, GitHub gives null."""
    try:
        values = json.loads(matrix or "null") or {}
        return ", ".join(f"{name}={value}" for name, value in sorted(values.items()))
    except (ValueError, AttributeError):
        raise InputError("The input `matrix` must be a JSON object. Leave it out.") from None
