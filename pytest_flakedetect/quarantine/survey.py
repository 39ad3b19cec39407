"""Find all of a project's markers: read its source, and let pytest collect its tests.

Each sees what the other cannot. Collection knows computed dates and what hooks add; the source
holds the markers of files that are ignored, skipped or broken on this machine.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.quarantine.policy import Policy, today
from pytest_flakedetect.quarantine.scan import is_excluded, scan_project

# The child's half. It is named and not imported, because it runs in the other process.
PLUGIN = "pytest_flakedetect.plugin.quarantine_survey"
ANSWER_VARIABLE = "FLAKEDETECT_SURVEY_ANSWER"
COLLECT_VARIABLE = "FLAKEDETECT_SURVEY_COLLECT"
UNREADABLE_DATE = (
    'has a computed date, and pytest did not collect it here. Write it as until="YYYY-MM-DD"'
)


@dataclass(frozen=True)
class Survey:
    root: Path  # pytest's rootdir
    policy: Policy
    markers: list[Marker] = field(default_factory=list)
    # Collected node ids, deselected ones too, each with its line counted from 0.
    tests: dict[str, int | None] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)  # why collection is incomplete
    unmarkable: list[str] = field(default_factory=list)  # tests that are no function: doctests


def survey_project(folder: Path, *, collect: bool = True, exclude: Sequence[str] = ()) -> Survey:
    """The markers of the whole project that `folder` is in. No test runs."""
    found = ask_pytest(folder, collect=collect)
    written = scan_project(found.root, exclude)
    if not collect:
        return replace(found, markers=written)
    markers = [marker for marker in found.markers if not is_excluded(marker.path, exclude)]
    missed = _not_among(written, markers)
    # Files outside testpaths, or under --ignore, are collected once they are named.
    if files := sorted({one.path for one in missed if one.tests and _lacks_value(one)}):
        again = ask_pytest(found.root, [found.root / file for file in files], root=found.root)
        places = {marker.place for marker in markers}
        markers += [marker for marker in again.markers if marker.place not in places]
        missed = _not_among(written, markers)
    markers += [
        replace(one, date_error=UNREADABLE_DATE) if one.tests and _lacks_value(one) else one
        for one in missed
    ]
    return replace(found, markers=markers)


def _lacks_value(marker: Marker) -> bool:
    return "until" in marker.computed and not marker.error


def _not_among(written: list[Marker], collected: list[Marker]) -> list[Marker]:
    places = {marker.place for marker in collected}
    unplaced = [marker for marker in collected if marker.column is None]
    return [
        marker
        for marker in written
        if marker.place not in places
        # One in a helper module reaches its tests by a way that the source does not show.
        and (marker.tests or not any(map(marker.could_be, unplaced)))
    ]


def ask_pytest(
    folder: Path, files: Sequence[Path] = (), *, collect: bool = True, root: Path | None = None
) -> Survey:
    """The project's settings, and what pytest collects from `files` or else by default."""
    day = today()
    answer, complaint = _run_pytest(folder, files, collect, root)
    root = Path(answer["root"])
    if collect and root.resolve() != folder.resolve():
        answer, complaint = _run_pytest(root, files, collect, root)
    return Survey(
        root,
        Policy(day, answer["max_days"], frozenset(answer["require"]), answer["warn_only"]),
        [Marker.from_plain(plain) for plain in answer.get("markers", ())],
        answer.get("tests", {}),
        answer.get("errors", [f"the project: {complaint}"] if collect else []),
        answer.get("unmarkable", []),
    )


def _run_pytest(
    folder: Path, files: Sequence[Path], collect: bool, root: Path | None
) -> tuple[dict[str, Any], str]:
    """The child's answer, and the gist of what it printed."""
    command = [sys.executable, "-m", "pytest", "-p", "flakedetect", "-p", PLUGIN]
    command += ["--collect-only", "-qq", "--color=no"]
    command += [f"--rootdir={root}"] if root else []
    command += [os.path.join(os.curdir, relative_path(file, folder)) for file in files]
    with tempfile.TemporaryDirectory(prefix="flakedetect-") as scratch:
        answer, output = Path(scratch, "answer.json"), Path(scratch, "output")
        variables = {
            ANSWER_VARIABLE: str(answer),
            COLLECT_VARIABLE: "1" if collect else "",
            "COVERAGE_FILE": os.path.join(scratch, "coverage"),  # --cov erases the real one
        }
        # A file, since a pipe would stay open in any server that a conftest starts.
        with output.open("wb") as file:
            code = subprocess.call(
                command,
                cwd=folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        complaint = _gist(output.read_text(errors="replace")) or f"exit code {code}"
        if not answer.exists():
            raise InputError(f"pytest cannot read this project's settings: {complaint}")
        return json.loads(answer.read_text(encoding="utf-8")), complaint


def _gist(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if line.startswith(("E ", "ERROR:")) or ": error: " in line]
    return (errors or lines or [""])[-1].removeprefix("E ").removeprefix("ERROR:").strip()
