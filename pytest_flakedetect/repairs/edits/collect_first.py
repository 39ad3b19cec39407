"""Collect garbage before the test's first reading, so that none is freed between two."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.flake import Flake
from pytest_flakedetect.repairs.statements import sources


def repair(flake: Flake) -> Iterator[Editor]:
    spot = flake.failing()
    first = [*sources(spot.statement, spot.earlier), spot.statement][0]
    spot.editor.insert_before(first, [f"{spot.editor.name('gc', '.collect')}()"])
    yield spot.editor
