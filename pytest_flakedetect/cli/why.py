"""flakedetect why"""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.janitor import Janitor
from pytest_flakedetect.errors import InputError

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
@click.argument("test")
@click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)
@click.option("--db", metavar="PATH", help="The history to start from.")
@click.option("--json", "as_json", is_flag=True, help="Print the test's entry as JSON.")
def why(test: str, pytest_args: tuple[str, ...], db: str | None, as_json: bool) -> None:
    """Find out why TEST is flaky.

    TEST is an id, or a unique part of one. The search starts from the order and seeds under
    which the history saw it fail. Any other arguments go to pytest.
    """
    args = ["-q", "--continue-on-collection-errors", "--flake-expired=warn", *pytest_args]
    args += [f"--flake-why={test}", *([f"--flake-db={db}"] if db else [])]
    code, report = run_pytest(args, quiet=as_json)
    if report is None and code == _USAGE_ERROR:  # pytest's last words say it all
        raise SystemExit(2)
    if report is None:
        raise InputError(f"pytest exited with code {code} before it could try the test: see above.")
    if as_json:
        click.echo(json.dumps(report["tests"][0], indent=1))
