"""Stop the clock for one test, with the library that the project already has for that."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from pytest_flakedetect.notes import FromThenOn
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.flake import Flake
from pytest_flakedetect.repairs.imports import bindings

_MAY_NAME_IT = ("pyproject.toml", "setup.*", "tox.ini", "*requirements*.txt", "requirements/*")


def _library(flake: Flake, editor: Editor) -> str | None:
    """That time-machine is installed says nothing, since we bring it."""
    conftests = (up / "conftest.py" for up in (flake.root / editor.source.name).parents)
    paths = [path for path in conftests if path.is_relative_to(flake.root)]
    paths += [path for pattern in _MAY_NAME_IT for path in sorted(flake.root.glob(pattern))]
    paths += sorted((flake.root / editor.source.name).parent.glob("*.py"))
    texts = [editor.source.text, *(path.read_text("latin-1") for path in paths if path.is_file())]
    found = re.search(r"\b(freezegun|time[-_]machine)\b", "\n".join(texts))
    return found[0] if found else None


def _quiet_moment(flake: Flake) -> str:
    """Noon on a 15th, when nothing ends, and before any date in the test has passed."""
    moment = datetime.fromisoformat(flake.value[:10])
    if FromThenOn() in flake.finding.notes or moment.day < 15:
        moment = moment.replace(day=1) - timedelta(days=1)
    return f"{moment:%Y-%m}-15 12:00:00"


def repair(flake: Flake) -> Iterator[Editor]:
    editor, name, *_ = flake.test()
    if not re.match(r"\d{4}-\d\d-\d\d", flake.value) or not (library := _library(flake, editor)):
        return
    moment = editor.quoted(repr(_quiet_moment(flake)))
    if library != "freezegun":
        editor.decorate(name, f"{editor.name('time_machine', '.travel')}({moment}, tick=False)")
    elif "freezegun" in bindings(editor.source):
        editor.decorate(name, f"freezegun.freeze_time({moment})")
    else:
        editor.need("from freezegun import freeze_time")
        editor.decorate(name, f"freeze_time({moment})")
    yield editor
