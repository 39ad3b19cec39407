"""flakedetect fix"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

import click
from click.decorators import FC

from pytest_flakedetect import text
from pytest_flakedetect.cli.printing import echo_lines, say, write_text
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.remembered import forget_option, with_remembered
from pytest_flakedetect.cli.verify import (
    advise_on_allowances,
    allow_option,
    allowances,
    from_rootdir,
    indented_progress,
    log_of,
    markdown_option,
    pytest_args_option,
    runs_option,
)
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.model import Finding, sentences
from pytest_flakedetect.reports import json_report, proof, terminal, wording
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.team.pull_request import PullRequest
from pytest_flakedetect.workflows.fix import fix as workflow
from pytest_flakedetect.workflows.fix.agent import Agent
from pytest_flakedetect.workflows.fix.agent_command import Command
from pytest_flakedetect.workflows.fix.fix import Fix
from pytest_flakedetect.workflows.fix.second_opinion import refusal
from pytest_flakedetect.workflows.verify.evidence import VERIFIED
from pytest_flakedetect.workflows.verify.gate import Terms


def count_option(name: str, default: int, meaning: str) -> Callable[[FC], FC]:
    positive = click.IntRange(min=1)
    return click.option(
        name, type=positive, default=default, show_default=True, metavar="N", help=meaning
    )


def agent_timeout_option(seconds: int) -> Callable[[FC], FC]:
    return click.option(
        "--agent-timeout",
        type=click.FloatRange(min=0, min_open=True),
        default=seconds,
        show_default=True,
        metavar="SECONDS",
        help="The limit for each call of a CMD.",
    )


def _described(finding: Finding) -> tuple[str, str]:
    cause = wording.cause_sentence(finding) or "cause unknown"
    return "\n".join([cause, *sentences(finding.notes)]), command(finding.replay) or ""


def _to_json(result: Fix, agent: Agent | None, pull_request: str | None) -> dict[str, Any]:
    answer = result.evidence.to_json() if result.evidence else {"band_aids": []}
    return answer | {
        "verdict": result.verdict,
        "patch": result.patch and result.patch.text,
        "diagnosis": json_report.entry(result.baseline.finding),
        "agent": agent and {"tries": agent.tries_used, "left_out": agent.left_out},
        "pull_request": pull_request,
    }


def _lines(result: Fix, pull_request: str | None) -> Iterable[terminal.Line]:
    if result.evidence and result.patch:
        yield terminal.Line(result.patch.text)
        yield from proof.lines(result.evidence)
    else:
        closing = "no patch was found" if result.baseline.failing else "the test never failed"
        yield from terminal.describe([result.baseline.finding], "red")
        yield terminal.Line(f"{result.verdict}: {closing}", "red", rule="=")
    if pull_request:
        yield terminal.Line(f"pull request: {text.one_line(pull_request)}")


@click.command()
@click.argument("test")
@click.option("--apply", "write", is_flag=True, help="Write the patch, if it is verified.")
@click.option("--agent", "agent_line", metavar="CMD", help="Let this coding agent propose patches.")
@count_option("--tries", 3, "How often the agent may be asked.")
@agent_timeout_option(900)
@click.option("--judge", "judge_line", metavar="CMD", help="Reads the diff, and may refuse it.")
@click.option("--pr", is_flag=True, help="Open a GitHub pull request, if the patch is verified.")
@click.option("--pr-base", metavar="BRANCH", help="Its base. Default: the current branch.")
@allow_option
@runs_option
@pytest_args_option
@forget_option
@markdown_option
@db_option
@json_option
def fix(
    test: str,
    write: bool,
    agent_line: str | None,
    tries: int,
    agent_timeout: float,
    judge_line: str | None,
    pr: bool,
    pr_base: str | None,
    allow: Collection[str],
    runs: int | None,
    pytest_args: tuple[str, ...],
    forget: bool,
    markdown_path: str | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Diagnose TEST, propose a patch, and put it through the gate of `verify`."""
    if pr_base and not pr:
        raise InputError("--pr-base needs --pr.")
    project = find_project()
    names, allow = [from_rootdir(test, project)], allowances(allow, project)
    judge = None if judge_line is None else Command("--judge", judge_line, agent_timeout)
    veto = partial(refusal, judge) if judge else None
    command = None if agent_line is None else Command("--agent", agent_line, agent_timeout)
    agent = Agent(command, tries, say, _described) if command else None
    request = PullRequest(project.root, pr_base) if pr else None
    log, terms = log_of(project, db), Terms(names, say, runs, allow, veto)
    options = with_remembered(log.history, names, pytest_args, forget)
    with log.history, Workspace(project.root, options, indented_progress()) as workspace:
        result = workflow.fix(workspace, log, terms, agent, request.commit if request else None)
        _, evidence, patch = result
        verified, opened = result.verdict == VERIFIED, None
        try:
            if request and patch and verified:
                opened = request.open(log.history, patch)
        finally:  # trouble with GitHub must not cost the patch
            if as_json:
                click.echo(json.dumps(_to_json(result, agent, opened), indent=1))
            else:
                echo_lines(_lines(result, opened))
            if markdown_path and evidence:
                write_text(markdown_path, proof.to_markdown(evidence))
    if evidence:
        advise_on_allowances(evidence, allow)
    if patch and verified and write:
        patch.write_to(workspace.origin.top)
        log.note_written()
        say(f"wrote {', '.join(patch.files)}")
        say("the history counts it as resolved after 20 clean rounds: pytest --flake-detect=20")
    elif verified and not request:
        say("nothing was written; add --apply for that")
    elif request and not verified:
        say("nothing was pushed: a pull request takes a verified patch")
    raise SystemExit(0 if verified else 1)
