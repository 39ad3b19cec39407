"""Copies of a project as it is now or was at a commit. The original is only ever read."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_flakedetect.checkout.vcs import outputs
from pytest_flakedetect.checkout.vcs.git import Git, GitError
from pytest_flakedetect.errors import InputError

# Tool folders that tests may need.
_INSTALLED = ("node_modules", "*.egg-info", "src/*.egg-info")
# Where a copy keeps what its links lead to outside the project.
_OUTSIDE = Path(".flakedetect", "linked")
MOST_LINKED_BYTES = 2 * 1024**3
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class CannotCopy(InputError, OSError):
    """No copy could stand in for the project."""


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


def _everything(path: Path) -> Iterator[Path]:
    """This entry and all below it, each folder before its contents. No link is followed."""
    yield path
    if not os.path.islink(path):
        for parent, folders, names in os.walk(path):
            yield from (Path(parent, name) for name in [*folders, *names])


def _copy(source: Path, target: Path) -> None:
    """One entry, unless something is in its place. A socket, pipe or device is left out."""
    try:
        if os.path.lexists(target) or os.path.realpath(target) != str(target):
            return  # the second would write through a link
        if source.is_symlink() or source.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
        elif source.is_dir():
            target.mkdir(parents=True)
    except OSError as error:  # mostly an entry that has just gone, or is not ours to read
        if error.errno in _NO_ROOM:
            raise CannotCopy(
                f"There is no room for a copy of {source}. Set TMPDIR to a larger disk."
            ) from error


def add_tree(source: Path, target: Path) -> None:
    """Copy into `target` all that it lacks of `source`. Give a path with no link in it."""
    for path in _everything(source):
        _copy(path, target / path.relative_to(source))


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
        """A whole copy to run tests in. None of its links leads to a file of the user's."""
        self.copy_code(target)
        self.copy_data(target)
        self.contain_links(target)

    def copy_code(self, target: Path, commit: str | None = None) -> None:
        """All but the data, with links as they are. A commit gets today's ignored source files."""
        target.mkdir(parents=True)
        own, ignored = self._files()
        if commit:
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                git = Git({"GIT_INDEX_FILE": os.path.join(scratch, "index")})
                whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
                git.run(str(self.top), *whole, "read-tree", commit)
                git.run(str(self.top), *whole, "checkout-index", "--all", f"--prefix={target}/")
        self._copy_files([*(() if commit else own), *filter(outputs.is_source, ignored)], target)

    def copy_data(self, target: Path) -> None:
        """What every commit shares: built extensions, local data, submodules, installed parts."""
        self._copy_files((n for n in self._files()[1] if not outputs.is_source(n)), target)
        for pattern in _INSTALLED:
            for path in self.top.glob(pattern):
                add_tree(path, target.resolve() / path.relative_to(self.top))

    def _files(self) -> tuple[set[str], set[str]]:
        """Those that a commit could hold, and the others."""
        found = set(files_under(self.top))
        if self.git_trouble:
            return found, set()
        own = {*self._listed(), *found.intersection(self._listed("--others", "--exclude-standard"))}
        return own, found - own

    def _copy_files(self, names: Iterable[str], target: Path) -> None:
        target = target.resolve()
        for name in names:
            _copy(self.top / name, target / name)

    def contain_links(self, copy: Path) -> None:
        """Point each link of a copy at a copy of what the original leads to."""
        copy = copy.resolve()
        if (copy / _OUTSIDE.parent).is_symlink():  # to a history kept elsewhere
            (copy / _OUTSIDE.parent).unlink()
        links = [(p, self.top / p.relative_to(copy)) for p in _everything(copy) if p.is_symlink()]
        room = MOST_LINKED_BYTES
        for link, original in links:  # it grows by the links in what is brought in
            text = os.readlink(link)
            real = Path(os.path.realpath(original.parent / text))
            if real.parts[1:2] == ("dev",) and real.is_char_device():  # such as /dev/null
                continue
            inside = real.is_relative_to(self.top)
            place = self._place(real, copy)
            if os.path.isabs(text) or not inside or os.path.realpath(link) != str(place):
                link.unlink()
                link.symlink_to(os.path.relpath(place, link.parent), os.path.isdir(real))
            if not os.path.lexists(real):
                _copy(real.parent, place.parent)  # a test may create the destination
            for path in self._missing(real, copy, installed=link.name in _INSTALLED):
                new = place / path.relative_to(real)
                if os.path.lexists(new) or os.path.realpath(new) != str(new):
                    continue
                plain = os.path.isfile(path) and not os.path.islink(path)
                if plain and not inside and link.name not in _INSTALLED:
                    if not os.access(path, os.W_OK):  # safe as it is
                        new.parent.mkdir(parents=True, exist_ok=True)
                        new.symlink_to(path)
                        continue
                    with contextlib.suppress(OSError):
                        room -= path.stat().st_size
                    if room < 0:
                        raise CannotCopy(
                            f"{original} leads to {real}, which tests could change and which is "
                            "too large to copy. Make its files read-only, or remove the link."
                        )
                _copy(path, new)
                if os.path.islink(new):
                    links.append((new, path))

    def _place(self, real: Path, copy: Path) -> Path:
        if real.is_relative_to(self.top):
            return copy / real.relative_to(self.top)
        return copy / _OUTSIDE / real.relative_to(real.anchor)

    def _missing(self, real: Path, copy: Path, installed: bool) -> Iterable[Path]:
        """What a copy still needs of a link's destination."""
        if self.top.is_relative_to(real) or copy.is_relative_to(real):
            return [real]  # a folder around the project or the copy has no end
        if outputs.is_tool_folder(str(real)) and not installed:
            return []
        between = [folder for folder in real.parents if self.top in folder.parents]
        if self.top in real.parents and not any(outputs.is_tool_folder(str(f)) for f in between):
            return [real] if os.path.isdir(real) else []  # an empty folder was not copied
        return _everything(real)


def apply_patch(patch: Path, folder: Path) -> None:
    git = Git({"GIT_CEILING_DIRECTORIES": str(folder.parent)})
    git.run(str(folder), "-c", "core.autocrlf=false", "apply", "--whitespace=nowarn", str(patch))
