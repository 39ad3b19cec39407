"""What tests do to the disk, and disposable copies for the trials that need another one."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable

from pytest_flakedetect.engine.janitor import remove_tree
from pytest_flakedetect.paths import is_inside
from pytest_flakedetect.vcs import outputs

MOST_FILES = 30_000
MOST_BYTES = 1_000_000_000


class NoCopy(Exception):
    """A copy cannot stand in for this project."""


def still_there(paths: Iterable[str]) -> list[str]:
    """The outermost of these paths that exist."""
    kept = {path for path in paths if os.path.lexists(path)}
    return [path for path in sorted(kept) if os.path.dirname(path) not in kept]


class ProjectCopy:
    """A copy with a temporary folder of its own. The original is only ever read."""

    def __init__(self, original: str, scratch: str) -> None:
        self.original = original
        self._scratch = scratch
        self._home = tempfile.mkdtemp(prefix="copy-", dir=scratch)
        self.top = os.path.join(self._home, "project", os.path.basename(original))
        self.temp = os.path.join(self._home, "tmp")
        self._mentions = re.compile(rf"{re.escape(original)}(?![\w.-])[^{os.pathsep}]*")
        self._files = self._bytes = 0

    def translate(self, text: str) -> str:
        """Point the paths in an argument or a variable at the copy, but for an environment's."""

        def moved(match: re.Match[str]) -> str:
            stays = is_inside(match[0], sys.prefix) and not is_inside(self.original, sys.prefix)
            return match[0] if stays else self.top + match[0][len(self.original) :]

        return self._mentions.sub(moved, text)

    def name_of(self, path: str) -> str | None:
        """What a user would call a path that a trial used. None for one of our own."""
        if is_inside(path, self.top):
            return os.path.relpath(path, self.top)
        if is_inside(path, self.temp):
            return os.path.join(tempfile.gettempdir(), os.path.relpath(path, self.temp))
        return None if is_inside(path, self._scratch) else path

    def reset(self, made: Collection[str], without: Collection[str]) -> None:
        """Match the project as it is now, with what tests `made` in the temporary folder."""
        self._files = self._bytes = 0
        left_out = {*without, self._scratch}
        try:
            self._mirror(self.original, self.top, left_out)
            remove_tree(self.temp)
            os.mkdir(self.temp)
            for path in set(made) - left_out:
                if os.path.dirname(path) == tempfile.gettempdir() and path != self.original:
                    self._mirror(path, os.path.join(self.temp, os.path.basename(path)), left_out)
        except OSError as error:
            raise NoCopy(f"it could not be copied ({error.strerror})") from None

    def _mirror(self, source: str, target: str, left_out: Collection[str]) -> None:
        theirs, ours = None if source in left_out else _status(source), _status(target)
        if ours and (theirs is None or _signature(ours) != _signature(theirs)):
            _remove(target, ours)
            ours = None
        if theirs is None:
            return
        self._files += 1
        self._bytes += theirs.st_size
        if self._files > MOST_FILES or self._bytes > MOST_BYTES:
            raise NoCopy(f"it has over {MOST_FILES:,} files or {MOST_BYTES // 10**9} GB")
        # Someone may remove a file while we read, or keep it from us.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if stat.S_ISDIR(theirs.st_mode):
                os.makedirs(target, exist_ok=True)
                for name in {*os.listdir(source), *os.listdir(target)}:
                    path = os.path.join(source, name)
                    if not _is_tools(path):
                        self._mirror(path, os.path.join(target, name), left_out)
            elif ours is None and stat.S_ISLNK(theirs.st_mode):
                os.symlink(self.translate(os.path.realpath(source)), target)
            elif ours is None and stat.S_ISREG(theirs.st_mode):
                shutil.copy2(source, target)


def _is_tools(path: str) -> bool:
    if path.endswith("__pycache__"):  # the copy keeps its own
        return True
    return os.path.isdir(path) and not path.endswith(".egg-info") and outputs.is_tool_folder(path)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):
        return (stat.S_IFDIR,)
    return status.st_mode, status.st_size, status.st_mtime_ns


def _remove(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        remove_tree(path)
    else:
        os.remove(path)
