"""`flakedetect bisect`: find the commit that made a test flaky."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from pytest_flakedetect import text
from pytest_flakedetect.engine.janitor import remove_tree
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.workspace import CopyFailed, Workspace
from pytest_flakedetect.model import Finding, Trace
from pytest_flakedetect.search.bisection.belief import Tally
from pytest_flakedetect.search.bisection.search import Search, Step
from pytest_flakedetect.workflows.bisect.recipe import Recipe, repeat, study


def first_step(
    workspace: Workspace, bad: str, name: str, traces: Sequence[Trace]
) -> tuple[Finding, Recipe, Step]:
    """Learn on the bad commit what fails the test, and how often."""
    with _lab_at(workspace, bad, name) as lab:
        finding, recipe, seen = study(name, traces, lab)
    return finding, recipe, Step(bad, *seen)


def next_step(workspace: Workspace, commit: str, recipe: Recipe, search: Search) -> Step:
    """Do the same on another commit. The search says which, and when it has seen enough."""
    on_bad = Tally(search.steps[0].failures, search.steps[0].runs)
    try:
        with _lab_at(workspace, commit, recipe.tests[-1]) as lab:
            return repeat(recipe, commit, on_bad, len(search.steps), lab)
    except CopyFailed as error:
        said = [line for line in str(error).splitlines() if line.startswith(("E ", "ERROR"))]
        reason = (said or str(error).splitlines())[-1].removeprefix("E ").strip()
        return Step(commit, skipped=text.one_line(f"pytest cannot run there: {reason}"))


@contextlib.contextmanager
def _lab_at(workspace: Workspace, commit: str, test: str) -> Iterator[Lab]:
    tree = workspace.commit_tree(commit)
    try:
        if not (tree / workspace.prefix).is_dir():
            raise CopyFailed(f"{workspace.prefix} is not in that commit")
        with workspace.lab(tree, [test]) as lab:
            yield lab
    finally:
        remove_tree(str(tree.parent))
