"""Files that running the tests writes, which are no part of a change."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pytest_flakedetect.checkout.vcs.git import Git
from pytest_flakedetect.checkout.vcs.outputs import is_source
from pytest_flakedetect.lab.workspace import CopyFailed, Workspace
from pytest_flakedetect.workflows.verify import steps


def written_by_tests(workspace: Workspace, tree: Path, asked: Sequence[str]) -> set[str]:
    """Found by a control: the suite, run once in a copy of the tree."""
    with workspace.sandbox(tree) as sandbox:
        with workspace.lab_in(sandbox, asked) as lab:
            steps.run_jobs(replace(lab.plan, rounds=1).jobs(lab.suite), lab)
        return set(sandbox.changes().files)


def drop_untracked(
    workspace: Workspace, base: Path, candidate: Path, asked: Sequence[str]
) -> list[str]:
    """Take out of a copy of the working tree the untracked files that either side's tests write.

    The base lacks them, so they would count as the change, and could pass or fail a test for it.
    """
    untracked = Git().status(str(workspace.origin.top)).untracked
    suspects = [name for name in untracked if not is_source(name) and (candidate / name).is_file()]
    if not suspects:
        return []
    without = workspace.copy_of(candidate)
    _remove(without, suspects)
    written: set[str] = set()
    for tree in (base, without):
        if not written.issuperset(suspects):
            with contextlib.suppress(CopyFailed):  # the gate will say why
                written |= written_by_tests(workspace, tree, asked)
    leftovers = sorted(written.intersection(suspects))
    _remove(candidate, leftovers)
    return leftovers


def _remove(tree: Path, names: list[str]) -> None:
    """Also the folders that this leaves empty, which a checkout would not have."""
    for name in names:
        (tree / name).unlink()
        with contextlib.suppress(OSError):
            for folder in list(Path(name).parents)[:-1]:
                (tree / folder).rmdir()
