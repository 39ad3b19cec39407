"""Copies of a project as it is now or was at a commit. The original is only ever read."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_flakedetect.vcs import outputs
from pytest_flakedetect.vcs.git import Git, GitError

# Ignored folders that tests may need, and that are too large to copy.
_LINKED = ("node_modules",)


def files_under(top: Path) -> Iterator[str]:
    """Every file but caches, environments and histories, as a POSIX path from `top`."""
    for parent, folders, names in os.walk(top):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        folders[:] = [
            name
            for name in folders
            if name != ".git" and not outputs.is_tool_folder(os.path.join(parent, name))
        ]
        for name in [*names, *links]:
            if name != ".git" and not outputs.is_tool_file(name):
                yield Path(parent, name).relative_to(top).as_posix()


def _copy(source: Path, target: Path) -> None:
    if source.is_symlink() or source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target, follow_symlinks=False)


class Origin:
    """The user's checkout, or without git just the project's folder."""

    def __init__(self, root: Path) -> None:
        self._git = Git()
        self.root = self.top = root.resolve()
        self.git_trouble: GitError | None = None
        try:
            self.top = Path(self._git.top(str(self.root)))
        except GitError as error:
            self.git_trouble = error

    def _listed(self, *options: str) -> list[str]:
        names = self._git.run(str(self.top), "ls-files", "-z", *options).split("\0")
        return [name for name in names if name]

    def commit_of(self, ref: str) -> str:
        if self.git_trouble:
            raise GitError(f"The unfixed code comes from git, and that failed: {self.git_trouble}.")
        commit = self._git.commit_of(str(self.top), ref)
        if commit is None:
            raise GitError(f"git does not know {ref!r}. Fetch it, or name another --base.")
        return commit

    def fork_point(self, commit: str) -> str | None:
        """Where the checkout branched off, if `commit` has moved on since."""
        try:
            shared = self._git.run(str(self.top), "merge-base", "HEAD", commit).strip()
        except GitError:
            return None
        return None if shared == commit else shared

    def copy_working_tree(self, target: Path) -> None:
        names = set(files_under(self.top)).union(() if self.git_trouble else self._listed())
        target.mkdir(parents=True)
        for name in names:
            _copy(self.top / name, target / name)
        self._add_installed_parts(target)

    def copy_commit(self, commit: str, target: Path) -> None:
        """With the ignored files and submodules of today: built extensions, local settings."""
        target.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            git = Git({"GIT_INDEX_FILE": os.path.join(scratch, "index")})
            whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
            git.run(str(self.top), *whole, "read-tree", commit)
            git.run(str(self.top), *whole, "checkout-index", "--all", f"--prefix={target}/")
        own = {*self._listed(), *self._listed("--others", "--exclude-standard")}
        for name in files_under(self.top):
            if name not in own and not os.path.lexists(target / name):
                _copy(self.top / name, target / name)
        self._add_installed_parts(target)

    def _add_installed_parts(self, target: Path) -> None:
        for name in _LINKED:
            if (self.top / name).is_dir():
                with contextlib.suppress(OSError):
                    (target / name).symlink_to(self.top / name, target_is_directory=True)
        for metadata in (*self.top.glob("*.egg-info"), *self.top.glob("src/*.egg-info")):
            with contextlib.suppress(OSError):
                shutil.copytree(metadata, target / metadata.relative_to(self.top))


def apply_patch(patch: Path, folder: Path) -> None:
    git = Git({"GIT_CEILING_DIRECTORIES": str(folder.parent)})
    git.run(str(folder), "-c", "core.autocrlf=false", "apply", "--whitespace=nowarn", str(patch))
