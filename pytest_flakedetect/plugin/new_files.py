"""Which files a run has left in the project and in the temporary folder, whoever made them."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from pytest_flakedetect.checkout.vcs.outputs import is_tool_file, is_tool_folder
from pytest_flakedetect.checkout.vcs.top import top_of

# Every run pays for the listing, so it ends at these numbers of names, the nearest first.
_MOST_IN_PROJECT, _MOST_IN_TEMP = 40_000, 5_000
# A fresh process makes its own, and reads nothing in these that could make a test pass.
_HARMLESS = ("__pycache__", ".pytest_cache", ".hypothesis", ".flakedetect")
_HARMLESS_STARTS = ("pytest-of-", "flakedetect-")


class NewFiles:
    """Make it before any of the project's code runs."""

    def __init__(self, root: Path) -> None:
        self._project = _listing([str(root), str(top_of(root))], _MOST_IN_PROJECT)
        # Asking would fix the folder for this process, before a conftest.py can set TMPDIR.
        chosen = tempfile.tempdir
        temp = tempfile.gettempdir()
        tempfile.tempdir = chosen
        self._temp = _listing([temp], _MOST_IN_TEMP)

    def in_project(self) -> tuple[str, ...]:
        return _added(self._project)

    def in_temp(self) -> tuple[str, ...]:
        outside = {k: names for k, names in self._temp.items() if k not in self._project}
        return _added(outside)


def _listing(tops: Iterable[str], room: int) -> dict[str, set[str]]:
    """The names in each folder, but for caches and environments."""
    names: dict[str, set[str]] = {}
    for top in tops:
        waiting = deque([top])
        while waiting and room > 0:
            folder = waiting.popleft()
            if folder in names or (folder != top and is_tool_folder(folder)):
                continue
            with contextlib.suppress(OSError), os.scandir(folder) as found:
                entries = [entry for entry in found if not _is_harmless(entry.name)]
                names[folder] = {entry.name for entry in entries}
                waiting += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
                room -= len(entries)
    return names


def _added(before: dict[str, set[str]]) -> tuple[str, ...]:
    added: list[str] = []
    for folder, names in before.items():
        with contextlib.suppress(OSError):
            new = (name for name in os.listdir(folder) if name not in names)
            added += (os.path.join(folder, name) for name in new if not _is_harmless(name))
    return tuple(sorted(added))


def _is_harmless(name: str) -> bool:
    return name in _HARMLESS or name.startswith(_HARMLESS_STARTS) or is_tool_file(name)
