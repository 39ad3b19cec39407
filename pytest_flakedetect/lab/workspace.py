"""Temporary copies of the project, and running pytest in them on their own source."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pytest_flakedetect.checkout.vcs.copies import Origin, add_tree, files_under
from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.disks import editable_folders
from pytest_flakedetect.engine.janitor import Janitor, remove_tree
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.redaction import MOST_WORTH_READING, redact

T = TypeVar("T")
_SECONDS_TO_TEAR_DOWN = 10
_SECONDS_BETWEEN_LOOKS = 1
_REPLAYS = Path(".flakedetect", "replays")


class CopyFailed(InputError):
    """pytest could not collect or run in a copy."""


def _stamps(top: Path) -> set[tuple[str, int, int]]:
    stats = ((name, (top / name).lstat()) for name in files_under(top))
    return {(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats}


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
        say: Callable[[str], None] = lambda line: None,
    ) -> None:
        self.origin = Origin(root)
        self.prefix = self.origin.root.relative_to(self.origin.top)  # the rootdir within a tree
        self._janitor = Janitor()
        self.scratch = Path(self._janitor.folder)
        self._pytest_args = pytest_args
        self._say = say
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
    def sandbox(self, tree: Path) -> Iterator[Sandbox]:
        add_tree(self._data, top := self.copy_of(tree))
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
        folders = [Path(entry).resolve() for entry in sys.path if entry]
        folders += [*editable_folders(top), self.origin.root / "src"]
        inside = [f for f in folders if f.is_relative_to(top) and not f.is_relative_to(sys.prefix)]
        return list(dict.fromkeys(folder.relative_to(top) for folder in inside))

    def environment(self, tree: Path) -> dict[str, str]:
        """One in which the tree's own source comes before an install of the original."""
        paths = [str(tree / folder) for folder in self._import_folders if (tree / folder).is_dir()]
        given = [
            os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p
        ]
        paths += [
            path for path in given if not Path(path).resolve().is_relative_to(self.origin.top)
        ]
        return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    def run(self, tree: Path, task: Callable[[Any], T], asked: Sequence[str]) -> T:
        """Call `task` in a pytest process that has collected a sandbox of this tree."""
        with self.sandbox(tree) as sandbox:
            return self.run_in(sandbox, task, asked)

    def run_in(self, sandbox: Sandbox, task: Callable[[Any], T], asked: Sequence[str]) -> T:
        """The tests named in `asked` run even if their quarantine says not to."""
        letter = self.scratch / f"stage-{next(self._numbers)}"
        letter.write_bytes(pickle.dumps((task, str(self.origin.top))))
        letter.with_suffix(".asked").write_text(json.dumps(list(asked)), encoding="utf-8")
        options = [
            "-q",
            "--continue-on-collection-errors",
            "--flake-expired=warn",
            "--flake-ci=none",
        ]
        options += [*self._pytest_args, f"--flake-stage={letter}", f"--flake-db={letter}.db"]
        code = self._pytest(options, sandbox.top, letter)
        answer_path = letter.with_suffix(".answer")
        if not answer_path.exists():
            output = letter.with_suffix(".log").read_bytes().decode(errors="replace")
            output = redact(output[-MOST_WORTH_READING:])[-3_000:]
            raise CopyFailed(f"pytest exited with code {code}:\n{output}".strip())
        answer: T | InputError = pickle.loads(answer_path.read_bytes())
        if isinstance(answer, InputError):
            raise answer
        return answer

    def _pytest(self, options: Sequence[str], tree: Path, letter: Path) -> int:
        letter.with_suffix(".progress").touch()
        with letter.with_suffix(".log").open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", *options],
                cwd=tree / self.prefix,
                env=self.environment(tree),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                **system.OWN_GROUP,
            )
        self._janitor.watch(process.pid)
        try:
            self._relay(process, letter.with_suffix(".progress"))
        except KeyboardInterrupt:  # the janitor kills what is slow to tear its fixtures down
            system.interrupt(process.pid)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_TEAR_DOWN)
            raise
        finally:
            if process.returncode is not None:
                self._janitor.forget(process.pid)
        return process.returncode

    def _relay(self, process: subprocess.Popen[bytes], path: Path) -> None:
        """Pass on the lines that the process adds to this file, until it ends."""
        with path.open(encoding="utf-8", errors="replace") as progress:
            while process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_SECONDS_BETWEEN_LOOKS)
                for line in progress.readlines():
                    self._say(f"  {line.strip().removeprefix('flakedetect: ')}")
