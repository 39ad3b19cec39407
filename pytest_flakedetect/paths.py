"""Questions about paths that many layers ask."""

from __future__ import annotations

import os
import sys

_OUR_FOLDER = f"{os.sep}pytest_flakedetect{os.sep}"
# The standard library may lie inside the project, as pixi and conda put it there.
_PYTHONS_OWN = (os.path.join(os.path.dirname(os.__file__), ""), "<frozen ")
_SCRIPTS = os.path.join(sys.prefix, "Scripts" if os.name == "nt" else "bin", "")


def relative_path(path: str | os.PathLike[str], start: str | os.PathLike[str]) -> str:
    """As `os.path.relpath`, but absolute where that would fail: on another drive."""
    try:
        return os.path.relpath(path, start)
    except ValueError:
        return os.path.abspath(path)


def is_inside(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(os.path.normpath(folder), ""))


def is_standard(file: str) -> bool:
    """Whether this code is part of the standard library."""
    return file.startswith(_PYTHONS_OWN) and "site-packages" not in file


def is_installed(file: str) -> bool:
    """Whether this code is Python's, a library's or ours, even if it lies inside the project."""
    return (
        file.startswith((*_PYTHONS_OWN, _SCRIPTS)) or "site-packages" in file or _OUR_FOLDER in file
    )
