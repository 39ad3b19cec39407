"""Snapshots of the files that differ from the commit, or of all files where git cannot say."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_flakedetect.checkout.vcs import outputs
from pytest_flakedetect.checkout.vcs.git import Git, GitError, Status
from pytest_flakedetect.checkout.vcs.inputs import NamedFiles
from pytest_flakedetect.paths import is_inside, relative_path

MAX_FILES = 20_000
DELETED = "deleted"
_MAX_BYTES_READ = 4 << 20


@dataclass
class Snapshot:
    commit: str | None = None
    branch: str | None = None
    digests: dict[str, str] = field(default_factory=dict)  # by path from the top
    tracked: set[str] = field(default_factory=set)
    redirects: set[str] = field(default_factory=set)  # the files that our own output goes to
    checkouts: set[str] = field(default_factory=set)  # nested ones
    complete: bool = True


class Worktree:
    def __init__(self, root: str, test_paths: Iterable[str] = ()) -> None:
        """`test_paths` matter only where git does not see them: ignored, or outside the top."""
        self.git = Git()
        self.git_trouble: GitError | None = None
        self.root = self.top = os.path.realpath(root)
        try:
            self.top = self.git.top(self.root)
        except GitError as error:
            self.git_trouble = error
        self._wanted = dict.fromkeys([self.root, *map(os.path.realpath, test_paths)])
        self._redirects = outputs.redirect_targets()
        self._tool_folders = {"": False}
        self._mentions: NamedFiles | None = None
        self._known: dict[tuple[object, ...], tuple[str, bool]] = {}

    def relative(self, path: str) -> str:
        return relative_path(os.path.realpath(path), self.top).replace(os.sep, "/")

    def snapshot(self) -> Snapshot:
        snapshot = Snapshot()
        unseen = self._wanted if self.git_trouble else self._scan_checkout(snapshot)
        walked: list[str] = []
        for folder in sorted({p if os.path.isdir(p) else os.path.dirname(p) for p in unseen}):
            if not any(is_inside(folder, parent) for parent in walked):
                walked.append(folder)
                self._add_all(snapshot, self._walk(folder))
        self._drop_unread(snapshot)
        return snapshot

    def _drop_unread(self, snapshot: Snapshot) -> None:
        """Leave out the untracked files that no test reads, such as notes and reports."""
        untracked = snapshot.digests.keys() - snapshot.tracked
        others = [path for path in untracked if not outputs.is_source(path)]
        if not (others and snapshot.complete):
            return
        mentions = self.mentions(snapshot)
        for path in others:
            if not (path in snapshot.checkouts or mentions.may_be_read(path)):
                del snapshot.digests[path]

    def mentions(self, snapshot: Snapshot) -> NamedFiles:
        # A run's later snapshots must go by the same rule as its first.
        if self._mentions is None:
            self._mentions = NamedFiles(self._sources(snapshot), self.relative(self.root))
        return self._mentions

    def files(self, snapshot: Snapshot) -> set[str]:
        """Those of the snapshot, and all that git tracks."""
        paths = set(snapshot.digests)
        for prefix in ("", *(f"{path}/" for path in snapshot.checkouts)):
            with suppress(GitError):
                listed = self.git.run(os.path.join(self.top, prefix), "ls-files", "-z")
                paths.update(prefix + path for path in listed.split("\0") if path)
        return paths - snapshot.checkouts

    def _sources(self, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
        for path in filter(outputs.is_source, self.files(snapshot)):
            if os.path.isfile(location := os.path.join(self.top, path)):
                with suppress(OSError), open(location, encoding="utf-8", errors="replace") as file:
                    yield path, file.read(_MAX_BYTES_READ)

    def _scan_checkout(self, snapshot: Snapshot) -> Iterable[str]:
        """Add what git reports, and return the wanted paths that it does not see."""
        try:
            status = self.git.status(self.top)
        except GitError as error:
            self.git_trouble = error
            return self._wanted
        snapshot.commit, snapshot.branch = status.commit, status.branch
        self._add_status(snapshot, status, "")
        ignored = [os.path.join(self.top, path) for path in status.ignored if path.endswith("/")]
        return [
            path
            for path in self._wanted
            if not is_inside(path, self.top) or any(is_inside(path, folder) for folder in ignored)
        ]

    def _add_status(self, snapshot: Snapshot, status: Status, prefix: str) -> None:
        changed = [prefix + path for path in status.changed]
        snapshot.tracked.update(changed)
        # Ignored files are mostly outputs, but local settings decide outcomes too.
        others = [*status.untracked, *filter(outputs.is_source, status.ignored)]
        self._add_all(snapshot, [path for path in changed if not path.endswith(".pyc")])
        self._add_all(snapshot, filter(self.may_be_input, (prefix + p.rstrip("/") for p in others)))

    def may_be_input(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return not self._in_tool_folder(folder) and not outputs.is_tool_file(name)

    def _in_tool_folder(self, folder: str) -> bool:
        if folder not in self._tool_folders:
            path = os.path.join(self.top, folder)
            # A project may itself live in such a folder: `python -m venv .` makes it one.
            self._tool_folders[folder] = not is_inside(self.root, path) and (
                self._in_tool_folder(folder.rpartition("/")[0]) or outputs.is_tool_folder(path)
            )
        return self._tool_folders[folder]

    def _walk(self, start: str) -> Iterator[str]:
        for folder, folders, names in os.walk(start):
            folders[:] = [n for n in folders if not outputs.is_tool_folder(os.path.join(folder, n))]
            prefix = f"{self.relative(folder)}/".removeprefix("./")
            yield from (prefix + name for name in names if not outputs.is_tool_file(name))

    def _add_all(self, snapshot: Snapshot, paths: Iterable[str]) -> None:
        for path in paths:
            if len(snapshot.digests) >= MAX_FILES:
                snapshot.complete = False
                return
            self._add(snapshot, path)

    def _add(self, snapshot: Snapshot, path: str) -> None:
        location = os.path.join(self.top, path)
        try:
            info = os.stat(location)
        except OSError:
            snapshot.digests[path] = DELETED
            return
        if (info.st_dev, info.st_ino) in self._redirects:
            snapshot.redirects.add(path)
        elif stat.S_ISREG(info.st_mode):
            digest, is_history = self._read(location, info)
            if path in snapshot.tracked or not is_history:
                snapshot.digests[path] = digest
        elif os.path.islink(location):
            snapshot.digests[path] = relative_path(os.path.realpath(location), self.top)
        elif os.path.exists(os.path.join(location, ".git")):
            self._add_nested_checkout(snapshot, path)
        elif path in snapshot.tracked:
            snapshot.digests[path] = DELETED

    def _add_nested_checkout(self, snapshot: Snapshot, path: str) -> None:
        location = os.path.join(self.top, path)
        try:
            status = self.git.status(location)
        except GitError:
            self._add_all(snapshot, self._walk(location))
        else:
            snapshot.checkouts.add(path)
            snapshot.digests[path] = f"commit {status.commit}"
            self._add_status(snapshot, status, f"{path}/")

    def _read(self, location: str, info: os.stat_result) -> tuple[str, bool]:
        """A file's digest, and whether it is a history."""
        key = (location, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if key not in self._known:
            whole = info.st_size <= _MAX_BYTES_READ
            try:
                with open(location, "rb") as file:
                    content = file.read(-1 if whole else 1024)
            except OSError:
                content, whole = b"", False
            digest = hashlib.sha256(b"x" if info.st_mode & stat.S_IXUSR else b"-")
            digest.update(content if whole else f"{info.st_size} {info.st_mtime_ns}".encode())
            self._known[key] = digest.hexdigest()[:24], outputs.is_history(content)
        return self._known[key]
