"""Paths that must also work on Windows."""

from __future__ import annotations

import os


def relative_path(path: str | os.PathLike[str], start: str | os.PathLike[str]) -> str:
    """As `os.path.relpath`, but absolute where that would fail: on another drive."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)
