"""flakedetect bisect"""

from __future__ import annotations

import json
import sys

import click

from pytest_flakedetect.checkout.vcs.ancestry import Ancestry
from pytest_flakedetect.cli.printing import echo_lines, say
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.remembered import forget_option, with_remembered
from pytest_flakedetect.cli.verify import (
    from_rootdir,
    indented_progress,
    log_of,
    pytest_args_option,
)
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.model import Finding
from pytest_flakedetect.reports import bisection, wording
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.search.bisection.search import CONFIDENCE, Step
from pytest_flakedetect.workflows.bisect import bisect as workflow
from pytest_flakedetect.workflows.bisect.notebook import Notebook


def _tell(step: Step, finding: Finding | None) -> None:
    cause = wording.cause_sentence(finding) if finding else None
    say(f"  {'; '.join(filter(None, [cause, bisection.outcome(step)]))}")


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
    log = log_of(project, db)
    with log.history:
        options = with_remembered(log.history, [name], pytest_args, forget)
        question = workflow.Question(name, ancestry, confidence, log.failures_of([name]), restart)
    asked = [name, ancestry.good, ancestry.bad, options, sys.executable]
    notebook = Notebook(project.root, asked, say)
    with Workspace(project.root, options, indented_progress()) as workspace:
        test, search = workflow.bisect(workspace, question, notebook, say, _tell)
    answer, steps = search.answer(), search.steps
    lines = bisection.lines(test, search, ancestry.title)
    if not steps[0].failures:
        answer.commit, answer.confidence, answer.candidates = None, 0.0, []
        advice = "Commit what makes it fail, or first run: flakedetect why TEST --from LOG"
        lines = iter([Line(f"{test} did not fail on {bad}. {advice}", "yellow")])
    echo_lines(lines, err=as_json)
    if as_json:
        click.echo(json.dumps(bisection.to_json(test, answer, steps), indent=1))
    raise SystemExit(0 if answer.commit else 1)
