"""Make the tree that holds a proposed patch."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.repairs.formatters import formatted
from pytest_flakedetect.workflows.verify.gate import Gate

MOST_ADDED_LINES = 20


def tree_with(gate: Gate, start: Path, files: Mapping[str, bytes]) -> Path | None:
    """None if nobody would want to review it."""
    tree = gate.workspace.copy_of(start)
    root = tree / gate.workspace.prefix
    for file, new in files.items():
        if (old := (root / file).read_bytes()) != new:
            (root / file).write_bytes(formatted(root, file, old, new))
    lines = Patch.between(start, tree).text.splitlines()
    added = sum(line.startswith("+") and not line.startswith("+++") for line in lines)
    return tree if 0 < added <= MOST_ADDED_LINES else None
