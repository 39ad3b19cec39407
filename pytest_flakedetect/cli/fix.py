"""flakedetect fix"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.decorators import FC

from pytest_flakedetect import text
from pytest_flakedetect.cli.last_run import last_run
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
from pytest_flakedetect.model import TROUBLED, Finding, Verdict, sentences
from pytest_flakedetect.quarantine import changes
from pytest_flakedetect.reports import fix_result, json_report, proof, wording
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.team.pull_request import PullRequest
from pytest_flakedetect.workflows.fix.agent import Agent
from pytest_flakedetect.workflows.fix.agent_command import Command
from pytest_flakedetect.workflows.fix.fix import Fix, Fixer
from pytest_flakedetect.workflows.fix.second_opinion import refusal
from pytest_flakedetect.workflows.verify.evidence import VERIFIED
from pytest_flakedetect.workflows.verify.gate import Terms
from pytest_flakedetect.workflows.verify.log import VerificationLog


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


def _to_json(result: Fix, pull_request: str | None) -> dict[str, Any]:
    answer = result.evidence.to_json() if result.evidence else {"band_aids": []}
    return answer | {
        "verdict": result.verdict,
        "patch": result.patch and result.patch.text,
        "diagnosis": json_report.entry(result.baseline.finding),
        "fault_in": result.fault and result.fault.side,
        "fault_evidence": result.fault and result.fault.evidence,
        "pinning_test": fix_result.pinning_test(result),
        "already_fixed": result.baseline.is_gone,
        "also_fixes": [finding.test for finding in result.also_fixes],
        "agent": result.agent,
        "pull_request": pull_request,
    }


def _write(result: Fix, log: VerificationLog, top: Path) -> None:
    assert result.patch is not None
    result.patch.write_to(top)
    log.note_written(result.patch)
    say(f"wrote {', '.join(result.patch.files)}")


def _release(result: Fix, root: Path) -> None:
    """A verified fix earns release. A marker that covers other tests too stays."""
    for finding in (result.baseline.finding, *result.also_fixes):
        if finding.quarantined:
            try:
                changes.remove(finding.test, root)
            except InputError as error:
                say(f"warning: {finding.test} stays in quarantine. {error}")
            else:
                say(f"released {finding.test} from quarantine")


def _last_findings(log: VerificationLog) -> list[Finding]:
    run = last_run(log.history, log.provenance.repo)
    for warning in run.warnings:
        say(f"warning: {warning}")
    # A test that always fails, for no cause that an experiment has shown, is no flake.
    findings = [f for f in run.findings if f.verdict in TROUBLED]
    findings = [f for f in findings if f.cause or f.verdict is not Verdict.BROKEN]
    say(f"{run.name} has {text.count(len(findings), 'finding')}")
    return findings


@click.command()
@click.argument("test", required=False)
@click.option("--all", "everything", is_flag=True, help="Every finding of the last run.")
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
    test: str | None,
    everything: bool,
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
    """Diagnose TEST, say whose fault it is, and put a patch through the gate of `verify`."""
    if everything == bool(test):
        raise click.UsageError("Name one TEST, or use --all.")
    if pr_base and not pr:
        raise InputError("--pr-base needs --pr.")
    if everything and pr and write:
        raise InputError("With --all, give either --pr or --apply: their patches differ.")
    project = find_project()
    allow = allowances(allow, project)
    judge = None if judge_line is None else Command("--judge", judge_line, agent_timeout)
    veto = partial(refusal, judge) if judge else None
    command = None if agent_line is None else Command("--agent", agent_line, agent_timeout)
    agent = Agent(command, tries, say, _described) if command else None
    request = PullRequest(project.root, pr_base) if pr else None
    log = log_of(project, db)
    findings = _last_findings(log) if everything else []
    names = [from_rootdir(test, project)] if test else [finding.test for finding in findings]
    terms, options = (
        Terms(names, say, runs, allow, veto),
        with_remembered(log.history, names, pytest_args, forget),
    )
    results: list[Fix] = []
    opened: dict[int, str] = {}
    with log.history, Workspace(project.root, options, indented_progress()) as workspace:
        fixer = Fixer(workspace, log, terms, agent, request.commit if request else None)
        try:
            for number, result in enumerate(
                fixer.fix_all(findings) if everything else [fixer.fix()]
            ):
                results.append(result)
                if not as_json:
                    echo_lines(fix_result.lines(result))
                if request and result.patch and result.verdict == VERIFIED:
                    opened[number] = request.open(log.history, result.patch)
                    if not as_json:
                        click.echo(f"pull request: {text.one_line(opened[number])}")
        finally:  # trouble with GitHub must not cost the patches
            answers = [
                _to_json(result, opened.get(number)) for number, result in enumerate(results)
            ]
            if as_json and (answers or not names):
                click.echo(json.dumps(answers if everything else answers[0], indent=1))
            proofs = [result.evidence for result in results if result.evidence]
            if markdown_path and proofs:
                write_text(markdown_path, "\n".join(map(proof.to_markdown, proofs)))
    for evidence in proofs:
        advise_on_allowances(evidence, allow)
    verified = [result for result in results if result.verdict == VERIFIED]
    if verified and write:
        for result in verified:
            _write(result, log, workspace.origin.top)
        for result in verified:  # last, since each patch expects the file as the one before left it
            _release(result, project.root)
        say("the history counts it as resolved after 20 clean rounds: pytest --flake-detect=20")
    elif verified and not request:
        say("nothing was written; add --apply for that")
    elif request and not verified:
        say("nothing was pushed: a pull request takes a verified patch")
    left = [r for r in results if r.verdict != VERIFIED and not (everything and r.baseline.is_gone)]
    if everything and not as_json:
        click.echo(f"{text.count(len(verified), 'cause')} repaired, {len(left)} left")
    raise SystemExit(1 if left else 0)
