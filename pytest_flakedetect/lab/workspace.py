"""Temporary copies of the project, and a lab on each that runs the copy's own source."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect.checkout.vcs.copies import Origin, add_tree, files_under
from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.disks import editable_folders
from pytest_flakedetect.engine.janitor import Janitor, remove_tree
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.lending import BorrowedEngine, EngineLost, Invitation
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.lab.surroundings import Progress
from pytest_flakedetect.redaction import MOST_WORTH_READING, redact
from pytest_flakedetect.run_notes import Withheld

_SECONDS_TO_TEAR_DOWN = 10
_REPLAYS = Path(".flakedetect", "replays")


class CopyFailed(InputError):
    """pytest could not collect or run in a copy."""

    @property
    def reason(self) -> str:
        """The one line of pytest's output that says most."""
        lines = str(self).splitlines()
        said = [line for line in lines if line.startswith(("E ", "ERROR")) or ": error: " in line]
        return (said or lines)[-1].removeprefix("E ").strip()


class Launch(NamedTuple):
    """How pytest was started, before the project's own code could change that in this process."""

    folder: Path
    environment: Mapping[str, str]
    sys_path: Sequence[str]


def _stamps(top: Path) -> set[tuple[str, int, int]]:
    stats = ((name, (top / name).lstat()) for name in files_under(top))
    return {(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats}


def _remove(top: Path, path: Path) -> None:
    if not path.resolve().is_relative_to(top.resolve()):  # a link may still lead out of the copy
        return
    if path.is_dir() and not path.is_symlink():
        remove_tree(str(path))
    else:
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Sandbox:
    """A disposable copy of a tree, with the project's data and with no link that leads out."""

    top: Path
    _tree: Path
    _at_first: set[tuple[str, int, int]]

    def changes(self) -> Patch:
        touched = {name for name, *_ in self._at_first ^ _stamps(self.top)}
        return Patch.between(self._tree, self.top, touched)


class Workspace:
    """A tree is one version of the project's code. Nothing runs in it, only in a sandbox.

    All are removed at the end, even if we are killed.
    """

    def __init__(
        self,
        root: Path,
        pytest_args: Sequence[str] = (),
        progress: Progress | None = None,
        launch: Launch | None = None,
    ) -> None:
        self.origin = Origin(root)
        self.prefix = self.origin.root.relative_to(self.origin.top)  # the rootdir within a tree
        self._launch = launch or Launch(self.origin.root, os.environ, sys.path)
        self._janitor = Janitor()
        self.scratch = Path(self._janitor.folder)
        self._pytest_args = pytest_args
        self._progress = progress or Progress()
        self._numbers = itertools.count()

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *exception: object) -> None:
        self._janitor.close()

    def _new_tree(self) -> Path:
        return self.scratch / str(next(self._numbers)) / (self.origin.top.name or "project")

    def working_tree(self) -> Path:
        self.origin.copy_code(tree := self._new_tree())
        return tree

    def commit_tree(self, commit: str) -> Path:
        self.origin.copy_code(tree := self._new_tree(), commit)
        return tree

    def copy_of(self, tree: Path) -> Path:
        add_tree(tree, copy := self._new_tree())
        return copy

    @cached_property
    def _data(self) -> Path:
        """Read once, so that the base and the change meet the same."""
        self.origin.copy_data(folder := self._new_tree())
        return folder

    @contextlib.contextmanager
    def sandbox(self, tree: Path, without: Iterable[str] = ()) -> Iterator[Sandbox]:
        """`without` are paths in the checkout to leave out, such as what tests have left."""
        add_tree(self._data, top := self.copy_of(tree))
        for path in (Path(os.path.realpath(each)) for each in without):
            if self.origin.top in path.parents:
                _remove(top, top / path.relative_to(self.origin.top))
        self.origin.contain_links(top)
        try:
            yield Sandbox(top, tree, _stamps(top))
            # A long replay keeps its ids in a file, which an agent needs in its own sandbox.
            add_tree(top / self.prefix / _REPLAYS, self._data / self.prefix / _REPLAYS)
        finally:
            remove_tree(str(top.parent))

    @cached_property
    def _import_folders(self) -> list[Path]:
        """The folders of the project, from its top, out of which Python would import."""
        top = self.origin.top
        folders = [Path(entry).resolve() for entry in self._launch.sys_path if entry]
        folders += [*editable_folders(top), self.origin.root / "src"]
        inside = [f for f in folders if f.is_relative_to(top) and not f.is_relative_to(sys.prefix)]
        return list(dict.fromkeys(folder.relative_to(top) for folder in inside))

    def environment(self, tree: Path) -> dict[str, str]:
        """One in which the tree's own source comes before an install of the original."""
        paths = [str(tree / folder) for folder in self._import_folders if (tree / folder).is_dir()]
        variables = self._launch.environment
        given = [os.path.abspath(p) for p in variables.get("PYTHONPATH", "").split(os.pathsep) if p]
        paths += [
            path for path in given if not Path(path).resolve().is_relative_to(self.origin.top)
        ]
        return {**variables, "PYTHONPATH": os.pathsep.join(paths)}

    @contextlib.contextmanager
    def lab(self, tree: Path, asked: Sequence[str]) -> Iterator[Lab]:
        """A lab on a new sandbox of this tree."""
        with self.sandbox(tree) as sandbox, self.lab_in(sandbox, asked) as lab:
            yield lab

    @contextlib.contextmanager
    def lab_in(
        self, sandbox: Sandbox, asked: Sequence[str], arguments: Sequence[str] = ()
    ) -> Iterator[Lab]:
        """The tests named in `asked` run even if their quarantine says not to."""
        path = self.scratch / f"lab-{next(self._numbers)}"
        invitation, log = Invitation.write(path, self.origin.top, asked), path.with_suffix(".log")
        options = [*arguments, "-q", "--continue-on-collection-errors", "--flake-expired=warn"]
        options += ["--flake-ci=none", *self._pytest_args]
        options += [f"--flake-serve={path}", f"--flake-db={path}.db"]
        try:
            with self._pytest(options, sandbox.top, log) as process:
                engine = BorrowedEngine(invitation, process, self._progress)
                with engine.lab() as lab:
                    yield lab
                    for note in engine.notes:
                        if isinstance(note, Withheld):
                            self._progress.alert(str(note))
        except EngineLost:
            output = redact(log.read_bytes().decode(errors="replace")[-MOST_WORTH_READING:])
            message = f"pytest exited with code {process.returncode}:\n{output[-3_000:]}"
            raise CopyFailed(message.strip()) from None

    @contextlib.contextmanager
    def _pytest(
        self, options: Sequence[str], tree: Path, log: Path
    ) -> Iterator[subprocess.Popen[bytes]]:
        folder = tree / self._launch.folder.resolve().relative_to(self.origin.top)
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", *options],
                cwd=folder,
                env=self.environment(tree),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                **system.OWN_GROUP,
            )
        self._janitor.watch(process.pid)
        patience = None
        try:
            yield process
        except (KeyboardInterrupt, SystemExit):
            system.interrupt(process.pid)
            patience = _SECONDS_TO_TEAR_DOWN  # the janitor kills what is slower than that
            raise
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(patience)
                self._janitor.forget(process.pid)
