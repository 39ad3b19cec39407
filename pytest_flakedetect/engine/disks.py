"""What tests do to the disk, and disposable copies for the trials that need another one."""

from __future__ import annotations

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pytest_flakedetect.checkout.vcs import outputs
from pytest_flakedetect.checkout.vcs.bulk import bulky_paths
from pytest_flakedetect.engine.janitor import remove_tree
from pytest_flakedetect.paths import is_inside

MOST_FILES = 30_000
MOST_BYTES = 1_000_000_000
MOST_LINKS = 1_000


class NoCopy(Exception):
    """A copy cannot stand in for this project."""


def editable_folders(top: Path) -> Iterator[Path]:
    """Where editable installs that put nothing on the path find their packages."""
    for distribution in importlib.metadata.distributions():
        link = json.loads(distribution.read_text("direct_url.json") or "{}")
        if link.get("dir_info", {}).get("editable"):
            names = (distribution.read_text("top_level.txt") or "").split()
            for name in names or [distribution.metadata["Name"].replace("-", "_")]:
                with contextlib.suppress(ImportError, ValueError):
                    spec = importlib.util.find_spec(name)
                    if spec and spec.origin and Path(spec.origin).resolve().is_relative_to(top):
                        file = Path(spec.origin).resolve()
                        yield file.parents[1] if file.stem == "__init__" else file.parent


def still_there(paths: Iterable[str]) -> list[str]:
    """The outermost of these paths that exist."""
    kept = {path for path in paths if os.path.lexists(path)}
    return [path for path in sorted(kept) if os.path.dirname(path) not in kept]


class ProjectCopy:
    """A copy with a temporary folder of its own. The original is only ever read.

    What is installed in the project, or is bulky and ignored by git, is only linked to.
    """

    def __init__(self, original: str, scratch: str) -> None:
        self.original = original
        self._scratch = scratch
        self._home = tempfile.mkdtemp(prefix="copy-", dir=scratch)
        self.top = os.path.join(self._home, "project", os.path.basename(original))
        self.temp = os.path.join(self._home, "tmp")
        self._mentions = re.compile(rf"{re.escape(original)}(?![\w.-])[^{os.pathsep}]*")
        self._files, self._bytes, self._most_files = 0, 0, MOST_FILES

    def translate(self, text: str) -> str:
        """Point the paths in an argument or a variable at the copy, but for an environment's."""

        def moved(match: re.Match[str]) -> str:
            stays = is_inside(match[0], sys.prefix) and not is_inside(self.original, sys.prefix)
            return match[0] if stays else self.top + match[0][len(self.original) :]

        return self._mentions.sub(moved, text)

    def holds(self, path: str) -> bool:
        return is_inside(path, self.top)

    def import_path(self, sys_path: Sequence[str]) -> list[str]:
        return [self.translate(entry) for entry in dict.fromkeys((*sys_path, *self._editable))]

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        translated = {name: self.translate(value) for name, value in variables.items()}
        return translated | {"TMPDIR": self.temp}

    @cached_property
    def _editable(self) -> list[str]:
        return list(map(str, editable_folders(Path(self.original))))

    @cached_property
    def _bulk(self) -> tuple[set[str], set[str]]:
        """What is linked to, and what is left out because even links would be too many."""
        paths = sorted(bulky_paths(self.original), key=os.path.isdir, reverse=True)
        return set(paths[:MOST_LINKS]), set(paths[MOST_LINKS:])

    def name_of(self, path: str) -> str | None:
        """What a user would call a path that a trial used. None for one of our own."""
        if self.holds(path):
            return os.path.relpath(path, self.top)
        if is_inside(path, self.temp):
            return os.path.join(tempfile.gettempdir(), os.path.relpath(path, self.temp))
        return None if is_inside(path, self._scratch) else path

    def reset(
        self, made: Collection[str], without: Collection[str], most_files: int = MOST_FILES
    ) -> None:
        """Match the project as it is now, with what tests `made` in the temporary folder."""
        self._files, self._bytes, self._most_files = 0, 0, most_files
        left_out = {*without, self._scratch, *self._bulk[1]}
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
        is_linked = theirs is not None and (source in self._bulk[0] or self._is_installed(source))
        if is_linked and ours and stat.S_ISLNK(ours.st_mode):
            return
        if ours and (theirs is None or is_linked or _signature(ours) != _signature(theirs)):
            _remove(target, ours)
            ours = None
        if theirs is None:
            return
        if is_linked:
            with contextlib.suppress(OSError):  # Windows allows links only to some users
                os.symlink(source, target, stat.S_ISDIR(theirs.st_mode))
            return
        self._files += 1
        self._bytes += theirs.st_size
        if self._files > self._most_files or self._bytes > MOST_BYTES:
            raise NoCopy(f"it has over {self._most_files:,} files or {MOST_BYTES // 10**9} GB")
        # Someone may remove a file while we read, or keep it from us.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if stat.S_ISDIR(theirs.st_mode):
                os.makedirs(target, exist_ok=True)
                present = set(os.listdir(target))
                for name in present.union(os.listdir(source)):
                    path = os.path.join(source, name)
                    if name == "__pycache__":  # the copy keeps its own
                        continue
                    if path not in left_out and not self._is_cache(path):
                        self._mirror(path, os.path.join(target, name), left_out)
                    elif name in present and (own := _status(os.path.join(target, name))):
                        _remove(os.path.join(target, name), own)
            elif ours is None and stat.S_ISLNK(theirs.st_mode):
                os.symlink(self.translate(os.path.realpath(source)), target)
            elif ours is None and stat.S_ISREG(theirs.st_mode):
                shutil.copy2(source, target)

    def _is_installed(self, path: str) -> bool:
        if path == self.original or not os.path.isdir(path):
            return False
        signs = (os.path.join(path, name) for name in ("pyvenv.cfg", "conda-meta"))
        return os.path.basename(path) == "node_modules" or any(map(os.path.exists, signs))

    def _is_cache(self, path: str) -> bool:
        """Whether it is git's own folder, or one that another tool keeps for itself."""
        if os.path.basename(path) == ".git":
            return True
        is_tools = os.path.isdir(path) and outputs.is_tool_folder(path)
        return is_tools and not path.endswith(".egg-info") and not self._is_installed(path)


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
