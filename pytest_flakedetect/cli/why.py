"""flakedetect why"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from pytest_flakedetect.cli.project import find_project
from pytest_flakedetect.cli.remembered import forget_option, with_remembered
from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.janitor import Janitor
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import is_url

_USAGE_ERROR = 4


def run_pytest(args: list[str], quiet: bool, folder: Path | None = None) -> tuple[int, Any]:
    """Run pytest, and return its exit code and its --flake-json report, if it wrote one."""
    with contextlib.closing(Janitor()) as janitor:
        path = Path(janitor.folder, "report.json")
        command = [sys.executable, "-m", "pytest", *args, f"--flake-json={path}"]
        with subprocess.Popen(command, cwd=folder, stdout=sys.stderr if quiet else None) as child:
            janitor.watch(child.pid)
            # Ctrl-C reaches pytest by itself, and pytest still has its report to write.
            with (
                system.handling(["SIGINT"], lambda: None),
                system.handling(["SIGTERM"], child.terminate),
            ):
                code = child.wait()
            janitor.forget(child.pid)
        return code, json.loads(path.read_bytes()) if path.exists() else None


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("test", required=False)
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
@click.option("--from", "source", metavar="FILE", help="A red job's pytest log or JUnit report.")
@forget_option
@click.option("--db", metavar="PATH", help="The history to start from.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print the test's entry as JSON; without TEST, a list."
)
def why(
    test: str | None,
    pytest_args: tuple[str, ...],
    source: str | None,
    forget: bool,
    db: str | None,
    as_json: bool,
) -> None:
    """Find out why TEST is flaky.

    TEST is an id, or a unique part of one. The search starts from the order, seeds and time under
    which FILE, or else the history, saw it fail. Without TEST, it takes every failure in FILE.
    Any other arguments go to pytest.
    """
    if test and test.startswith("-"):  # meant for pytest
        pytest_args = (test, *pytest_args)
        test = None
    if not test and not source:
        raise InputError("Name a TEST, or give a red job's log or report with --from FILE.")
    project, given, folder = find_project(), list(pytest_args), None
    if not is_url(project.history_path(db) or ""):
        with project.history(db) as history:
            given = with_remembered(history, [test or ""], pytest_args, forget)
    if given and not pytest_args:  # remembered paths start at the rootdir
        folder = project.root
    args = ["-q", "--continue-on-collection-errors", "--flake-expired=warn", *given]
    args += [f"--flake-why={test}"] if test else []
    for name, path in (("from", source), ("db", db)):
        if path:
            whole = path if is_url(path) else os.path.abspath(os.path.expanduser(path))
            args.append(f"--flake-{name}={whole}")
    code, report = run_pytest(args, as_json, folder)
    if report is None and code == _USAGE_ERROR:  # pytest's last words say it all
        raise SystemExit(2)
    if report is None:
        raise InputError(f"pytest exited with code {code} before it could try the test: see above.")
    if as_json:
        click.echo(json.dumps(report["tests"][0] if test else report["tests"], indent=1))
