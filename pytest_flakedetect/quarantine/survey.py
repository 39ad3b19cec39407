"""Find all of a project's markers: read its source, and let pytest collect its tests.

Each sees what the other cannot. Collection knows computed dates and what hooks add; the source
holds the markers of files that are ignored, skipped or broken on this machine.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.quarantine.policy import Policy, today
from pytest_flakedetect.quarantine.scan import is_excluded, project_folders, scan_project

# The child's half. It is named and not imported, because it runs in the other process.
PLUGIN = "pytest_flakedetect.plugin.quarantine_survey"
ANSWER_VARIABLE = "FLAKEDETECT_SURVEY_ANSWER"
COLLECT_VARIABLE = "FLAKEDETECT_SURVEY_COLLECT"
UNREADABLE_DATE = (
    'has a computed date, and pytest did not collect it here. Write it as until="YYYY-MM-DD"'
)
_SETTINGS = {
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
}
_PYTEST_SECTION = re.compile(rb"^[^#;\w\n]*\[(tool[.:])?pytest[\].]", re.M)


@dataclass(frozen=True)
class Survey:
    root: Path  # pytest's rootdir
    policy: Policy
    markers: list[Marker] = field(default_factory=list)
    # Collected node ids, deselected ones too, each with its line counted from 0.
    tests: dict[str, int | None] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)  # why collection is incomplete
    unmarkable: list[str] = field(default_factory=list)  # tests that are no function: doctests


def survey_projects(
    folder: Path, *, collect: bool = True, exclude: Sequence[str] = ()
) -> Iterator[Survey]:
    """Of the project that `folder` is in, and then of each pytest root below it that has markers.

    Each has its own settings, and paths that start at its own root. No test runs.
    """
    # Most projects have no root below them, and then their one collection serves.
    found = ask_pytest(folder, collect=collect and not _roots_below(folder))
    top, written = found.root, scan_project(found.root, exclude)
    below = _roots_below(top)
    roots = {marker: _nearest(top / marker.path, [top, *below]) for marker in written}
    for root in dict.fromkeys([top, *sorted(roots.values())]):
        inner = [each for each in below if root in each.parents]
        if below:
            found = ask_pytest(root, collect=collect, root=root, ignore=inner)
        own = [marker.seen_from(top, root) for marker in written if roots[marker] == root]
        kept = [m for m in found.markers if not is_excluded(m.seen_from(root, top).path, exclude)]
        found = replace(found, markers=kept)
        yield _completed(found, own) if collect else replace(found, markers=own)


def survey_project(folder: Path, *, collect: bool = True) -> Survey:
    """Of the project that `folder` is in, without the pytest roots below it."""
    return next(survey_projects(folder, collect=collect))


def _roots_below(top: Path) -> list[Path]:
    return [
        folder
        for folder, files in project_folders(top)
        if folder != top and any(_sets_pytest_up(folder / name) for name in _SETTINGS & {*files})
    ]


def _sets_pytest_up(file: Path) -> bool:
    with contextlib.suppress(OSError):
        return "pytest" in file.name or bool(_PYTEST_SECTION.search(file.read_bytes()))
    return False


def _nearest(file: Path, roots: Sequence[Path]) -> Path:
    return next(folder for folder in file.parents if folder in roots)


def _completed(found: Survey, written: list[Marker]) -> Survey:
    """With the markers in the source that pytest did not collect."""
    markers = list(found.markers)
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
    folder: Path,
    files: Sequence[Path] = (),
    *,
    collect: bool = True,
    root: Path | None = None,
    ignore: Sequence[Path] = (),
) -> Survey:
    """The project's settings, and what pytest collects from `files` or else by default."""
    day = today()
    answer, complaint = _run_pytest(folder, files, collect, root, ignore)
    root = Path(answer["root"])
    if collect and root.resolve() != folder.resolve():
        answer, complaint = _run_pytest(root, files, collect, root, ignore)
    return Survey(
        root,
        Policy(day, answer["max_days"], frozenset(answer["require"]), answer["warn_only"]),
        [Marker.from_plain(plain) for plain in answer.get("markers", ())],
        answer.get("tests", {}),
        answer.get("errors", [f"the project: {complaint}"] if collect else []),
        answer.get("unmarkable", []),
    )


def _run_pytest(
    folder: Path, files: Sequence[Path], collect: bool, root: Path | None, ignore: Sequence[Path]
) -> tuple[dict[str, Any], str]:
    """The child's answer, and the gist of what it printed."""
    command = [sys.executable, "-m", "pytest", "-p", "flakedetect", "-p", PLUGIN]
    command += ["--collect-only", "-qq", "--color=no"]
    command += [f"--rootdir={root}"] if root else []
    command += [f"--ignore={each}" for each in ignore]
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
