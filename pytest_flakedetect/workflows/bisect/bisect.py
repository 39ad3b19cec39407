"""`flakedetect bisect`: find the commit that made a test flaky."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.ancestry import Ancestry
from pytest_flakedetect.engine.janitor import remove_tree
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.workspace import CopyFailed, Workspace
from pytest_flakedetect.model import Finding, Trace
from pytest_flakedetect.search.bisection.belief import Belief
from pytest_flakedetect.search.bisection.search import Search, Step
from pytest_flakedetect.stats import Tally
from pytest_flakedetect.workflows.bisect.notebook import Notebook
from pytest_flakedetect.workflows.bisect.trials import OnBadCommit, repeat, study


class Question(NamedTuple):
    name: str
    ancestry: Ancestry
    confidence: float
    traces: Sequence[Trace]  # the test's known failures
    restart: bool


def bisect(
    workspace: Workspace,
    question: Question,
    notebook: Notebook,
    say: Callable[[str], None],
    tell: Callable[[Step, Finding | None], None],
) -> tuple[str, Search]:
    """The test's id, and the finished search. `tell` hears of each step as it ends."""
    ancestry = question.ancestry
    if saved := None if question.restart else notebook.read():
        learned, steps = saved
        say(f"resuming after {text.count(len(steps) - 1, 'step')}; --restart begins anew")
    else:
        say(f"looking for a failure at {ancestry.title(ancestry.bad)}")
        with _lab_at(workspace, ancestry.bad, question.name) as lab:
            finding, learned, seen = study(question.name, question.traces, lab)
        steps = [Step(ancestry.bad, *seen)]
        tell(steps[0], finding)
    search = Search(Belief(ancestry.parents), steps, question.confidence)
    if steps[0].failures:
        notebook.write(learned, steps)
        for commit in search.commits_to_try():
            say(f"step {len(steps)}: {text.one_line(ancestry.title(commit), 100)}")
            steps.append(_next_step(workspace, commit, learned, steps))
            notebook.write(learned, steps)
            tell(steps[-1], None)
    return learned.test, search


def _next_step(
    workspace: Workspace, commit: str, learned: OnBadCommit, steps: Sequence[Step]
) -> Step:
    on_bad = Tally(steps[0].failures, steps[0].runs)
    try:
        with _lab_at(workspace, commit, learned.test) as lab:
            return repeat(learned, commit, on_bad, len(steps), lab)
    except CopyFailed as error:
        return Step(commit, skipped=text.one_line(f"pytest cannot run there: {error.reason}"))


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
