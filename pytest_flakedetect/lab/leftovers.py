"""Which files may have been left by our own rounds."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Sequence

from pytest_flakedetect.engine.disks import still_there

MOST_PATHS = 300


class Leftovers:
    """Make it before the first round."""

    def __init__(self, root: str, test_files: Iterable[str]) -> None:
        self._root = root
        folders = {os.path.dirname(os.path.join(root, file)) for file in test_files}
        self._folders = {root, *folders}
        self._at_first = self._listing()

    def _listing(self) -> set[str]:
        paths: set[str] = set()
        for folder in self._folders:
            with contextlib.suppress(OSError):
                paths.update(os.path.join(folder, name) for name in os.listdir(folder))
        return paths

    def candidates(self, made: Sequence[str], failure_text: str) -> list[str]:
        """What tests were seen to make, and new files that the failure names.

        The second kind covers child processes, whose writes we cannot see.
        """
        new = self._listing() - self._at_first
        named = [path for path in sorted(new) if os.path.basename(path) in failure_text]
        named = [path for path in named if not path.endswith((".py", "__pycache__"))]
        outermost = still_there({*made, *named} - self._at_first)
        outermost.sort(key=lambda path: os.path.basename(path) not in failure_text)
        return outermost[:MOST_PATHS]

    def shown(self, path: str) -> str:
        return path.removeprefix(os.path.join(self._root, "")).replace(os.sep, "/")
