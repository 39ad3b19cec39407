"""flakedetect merge and verdicts: many machines, one answer."""

from __future__ import annotations

import json
import os
from functools import partial

import click

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.provenance import Checkout
from pytest_flakedetect.cli.printing import echo_lines, write_text
from pytest_flakedetect.cli.project import db_option, find_project, json_option, other_histories
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, HistoryError
from pytest_flakedetect.history import merge as merging
from pytest_flakedetect.history.database import decoding
from pytest_flakedetect.judge import FAILING
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.reports import ci, json_report, markdown, terminal
from pytest_flakedetect.settings import from_ini
from pytest_flakedetect.workflows.verdicts import joint_report


@click.command()
@click.argument("histories", nargs=-1, required=True)
@db_option
@json_option
def merge(histories: tuple[str, ...], db: str | None, as_json: bool) -> None:
    """Add other HISTORIES to this one. Nothing is counted twice."""
    totals = dict.fromkeys(merging.Merged._fields, 0)
    problems = []
    with find_project().history(db) as target:
        for path in histories:
            try:
                with History(os.path.expanduser(path)) as source:
                    for name, number in merging.merge(source, target)._asdict().items():
                        totals[name] += number
            except HistoryError as error:
                problems.append(str(error))
    if as_json:
        click.echo(json.dumps(totals | {"errors": problems}))
    else:
        runs, executions = (text.count(totals[f"{noun}s"], noun) for noun in ("run", "execution"))
        click.echo(f"Added {runs} with {executions}; {totals['already_there']} already there.")
    if problems:
        raise InputError("\n".join(problems))


@click.command()
@click.option(
    "--fail-on",
    "--flake-fail-on",
    type=click.Choice(list(FAILING)),
    help="The mildest verdict that fails. Default: flake_fail_on, then flaky.",
)
@click.option("--markdown", "markdown_path", metavar="PATH", help="Also write Markdown.")
@db_option
@json_option
def verdicts(fail_on: str | None, markdown_path: str | None, db: str | None, as_json: bool) -> None:
    """Judge the latest seed's rounds on the current code, from all shards."""
    project = find_project()
    # Not the flag in addopts: shards are told `--flake-fail-on=never` so that this gate decides.
    fail_on = fail_on or from_ini("flake_fail_on", project.settings) or "flaky"
    with project.history(db) as history:
        if not history.repos():
            raise InputError(
                f"The history {history.path} has no rounds of the current code, nor any run. Run "
                "`pytest --flake-detect=N`, or `flakedetect merge` the shards' histories. "
                + other_histories(history.path)
            )
        outputs = [history.path, os.path.expanduser(markdown_path or history.path)]
        checkout = Checkout(str(project.root), outputs=outputs)
        leftovers = {k: v for repo in history.repos() for k, v in history.leftovers(repo).items()}
        code = checkout.provenance(leftovers)
        with decoding(history.path):
            report = joint_report(history, code.commit, code.fingerprint, fail_on, code.project)
    report.root = relative_path(project.root, os.curdir).replace(os.sep, "/")
    ci.publish(report, "auto", project.root, partial(click.echo, err=as_json))
    if as_json:
        click.echo(json_report.to_json(report), nl=False)
    else:
        heading = f"flakedetect: {text.count(report.rounds, 'round')}, seed {report.seed}"
        totals = ", ".join(words for words, _ in terminal.totals(report)) or "no tests ran"
        closing = terminal.Line(totals, "red" if report.exit_reasons else "green", rule="=")
        echo_lines([terminal.Line(heading), *terminal.summary(report), closing])
    if markdown_path:
        write_text(markdown_path, markdown.to_markdown(report))
    raise SystemExit(1 if report.exit_reasons else 0)
