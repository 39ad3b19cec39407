"""Find the folder that holds a project's files, without starting git."""

from __future__ import annotations

from pathlib import Path


def top_of(root: Path) -> Path:
    """The checkout around a rootdir, or else the rootdir."""
    return next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
