"""Tell an agent's patch from the litter of its work: logs, notes, caches and what tests write.

The gate judges a clean copy with the kept files alone, so leaving one out can cost a fix but
never verify a false one.
"""

from __future__ import annotations

import posixpath
import re
from functools import cached_property
from pathlib import Path, PurePosixPath

from pytest_flakedetect.checkout.source.roles import is_test_code
from pytest_flakedetect.checkout.vcs.branches import ignored_in_copy
from pytest_flakedetect.checkout.vcs.outputs import is_source
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.workflows.verify.gate import Gate
from pytest_flakedetect.workflows.verify.leftovers import written_by_tests

# These take effect without being named anywhere.
_FOUND_BY_NAME = frozenset(
    {"conftest.py", "__init__.py", "pyproject.toml", "setup.cfg", "tox.ini"}
    | {"pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"}
)


class Sieve:
    def __init__(self, gate: Gate, keeps_tests: bool) -> None:
        self._keeps_tests = keeps_tests
        self._base, self._workspace, self._tests = gate.base, gate.workspace, gate.tests

    def unfit(self, edits: Patch, copy: Path) -> dict[str, str]:
        """The files changed in this copy of the base that no patch can hold, and why."""
        origin = self._workspace.origin
        ignored = set() if origin.git_trouble else ignored_in_copy(origin.top, copy)
        left_out = {}
        for name in edits.files:
            if name in ignored:
                left_out[name] = "git ignores it"
            elif (copy / name).is_symlink() or (self._base / name).is_symlink():
                left_out[name] = "it is a link"
            elif self._keeps_tests and self._is_old_test(name):
                left_out[name] = "the fault is in the code"
        return left_out

    def _is_old_test(self, name: str) -> bool:
        """A new conftest.py would change what the old tests do, too."""
        within = posixpath.relpath(name, self._workspace.prefix.as_posix())
        acts_on_old = (self._base / name).exists() or name.endswith("conftest.py")
        return acts_on_old and is_test_code(within, self._tests)

    def sift(self, edits: Patch, unfit: dict[str, str]) -> tuple[Patch, dict[str, str]]:
        """The patch among the edits, and why each other changed file is no part of it."""
        files, left_out = edits.files, dict(unfit)
        kept = Patch({})
        while wanted := [
            name
            for name, (old, _) in files.items()
            if name not in left_out and name not in kept.files
            if old is not None or self._is_used(PurePosixPath(name), kept)
        ]:
            for name in wanted:
                if is_source(name) or name not in self._written_by_tests:
                    kept.files[name] = files[name]
                else:
                    left_out[name] = "running the tests writes it"
        unused = "it is new, and the patch neither imports nor names it"
        return kept, {name: left_out.get(name, unused) for name in files if name not in kept.files}

    def _is_used(self, path: PurePosixPath, patch: Patch) -> bool:
        if path.name in _FOUND_BY_NAME and (self._base / path.parent).is_dir():
            return True
        pattern = rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])"
        if path.suffix == ".py":
            module = re.escape(path.parent.name if path.stem == "__init__" else path.stem)
            pattern += rf"|(\bfrom |\bimport |plugins|-p ).*\b{module}\b"
        return any(
            re.search(pattern, line.decode(errors="replace"))
            for old, new in patch.files.values()
            for line in set((new or b"").splitlines()) - set((old or b"").splitlines())
        )

    @cached_property
    def _written_by_tests(self) -> set[str]:
        return written_by_tests(self._workspace, self._base, self._tests)
