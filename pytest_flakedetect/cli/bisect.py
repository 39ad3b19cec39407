"""flakedetect bisect"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence

import click

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.ancestry import Ancestry
from pytest_flakedetect.cli.printing import echo_lines, say
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.remembered import forget_option, with_remembered
from pytest_flakedetect.cli.verify import (
    VerificationLog,
    from_rootdir,
    indented_progress,
    pytest_args_option,
)
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.model import Trace
from pytest_flakedetect.reports import bisection, wording
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.search.bisection.belief import Belief
from pytest_flakedetect.search.bisection.search import CONFIDENCE, Search, Step
from pytest_flakedetect.workflows.bisect.bisect import first_step, next_step
from pytest_flakedetect.workflows.bisect.notebook import Notebook
from pytest_flakedetect.workflows.bisect.recipe import Recipe


def _begin(
    workspace: Workspace, ancestry: Ancestry, name: str, traces: Sequence[Trace]
) -> tuple[Recipe, list[Step]]:
    say(f"looking for a failure at {ancestry.title(ancestry.bad)}")
    finding, recipe, step = first_step(workspace, ancestry.bad, name, traces)
    say(f"  {'; '.join(filter(None, [wording.cause_sentence(finding), bisection.outcome(step)]))}")
    return recipe, [step]


def _go_on(
    workspace: Workspace, ancestry: Ancestry, recipe: Recipe, search: Search, notebook: Notebook
) -> None:
    steps = search.steps
    notebook.write(recipe, steps)
    for commit in search.commits_to_try():
        say(f"step {len(steps)}: {text.one_line(ancestry.title(commit), 100)}")
        steps.append(next_step(workspace, commit, recipe, search))
        notebook.write(recipe, steps)
        say(f"  {bisection.outcome(steps[-1])}")


@click.command()
@click.argument("test")
@click.option("--good", required=True, metavar="REF", help="A commit on which TEST was sound.")
@click.option("--bad", default="HEAD", show_default=True, metavar="REF", help="Where it is flaky.")
@click.option(
    "--confidence",
    type=click.FloatRange(0.5, 1, min_open=True, max_open=True),
    default=CONFIDENCE,
    show_default=True,
    help="How likely a commit must be before it is named.",
)
@click.option("--restart", is_flag=True, help="Forget the steps of an earlier search.")
@pytest_args_option
@forget_option
@db_option
@json_option
def bisect(
    test: str,
    good: str,
    bad: str,
    confidence: float,
    restart: bool,
    pytest_args: tuple[str, ...],
    forget: bool,
    db: str | None,
    as_json: bool,
) -> None:
    """Find the commit that made TEST flaky. Exits with 0 only if it names one.

    It works in copies. After an interrupt, the same command goes on where it stopped.
    """
    project = find_project()
    name, ancestry = from_rootdir(test, project), Ancestry(project.root, good, bad)
    ledger = VerificationLog(project, db)
    with ledger.history:
        options = with_remembered(ledger.history, [name], pytest_args, forget)
        traces = ledger.failures_of([name])
    question = [name, ancestry.good, ancestry.bad, options, sys.executable]
    notebook = Notebook(project.root, question, say)
    saved = None if restart else notebook.read()
    if saved:
        say(f"resuming after {text.count(len(saved[1]) - 1, 'step')}; --restart begins anew")
    with Workspace(project.root, options, indented_progress()) as workspace:
        recipe, steps = saved or _begin(workspace, ancestry, name, traces)
        search = Search(Belief(ancestry.parents), steps, confidence)
        if steps[0].failures:
            _go_on(workspace, ancestry, recipe, search, notebook)
    answer, test = search.answer(), recipe.tests[-1]
    lines = bisection.lines(test, search, ancestry.title)
    if not steps[0].failures:
        answer.commit, answer.confidence, answer.candidates = None, 0.0, []
        advice = "Commit what makes it fail, or first run: flakedetect why TEST --from LOG"
        lines = iter([Line(f"{test} did not fail on {bad}. {advice}", "yellow")])
    echo_lines(lines, err=as_json)
    if as_json:
        click.echo(json.dumps(bisection.to_json(test, answer, steps), indent=1))
    raise SystemExit(0 if answer.commit else 1)
