"""flakedetect fix"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.decorators import FC

from pytest_flakedetect import text
from pytest_flakedetect.cli.printing import echo_lines, say, write_text
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.remembered import forget_option, with_remembered
from pytest_flakedetect.cli.verify import (
    VerificationLog,
    advise_on_allowances,
    allow_option,
    allowances,
    from_rootdir,
    indented_progress,
    markdown_option,
    pytest_args_option,
    runs_option,
)
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.model import Replay, sentences
from pytest_flakedetect.reports import json_report, proof, terminal, wording
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.team.pull_request import PullRequest
from pytest_flakedetect.workflows.fix import repair
from pytest_flakedetect.workflows.fix.agent import Agent
from pytest_flakedetect.workflows.fix.agent_command import Command
from pytest_flakedetect.workflows.fix.second_opinion import refusal
from pytest_flakedetect.workflows.verify.delivery import Origin
from pytest_flakedetect.workflows.verify.evidence import NOT_REPRODUCED, VERIFIED, Verification
from pytest_flakedetect.workflows.verify.gate import Gate
from pytest_flakedetect.workflows.verify.steps import Baseline

NO_PATCH = "no-patch"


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


def _first_verified(
    gate: Gate, ledger: VerificationLog, candidates: Iterable[Path]
) -> tuple[Verification, Patch] | None:
    """A patch that the runs or the scan speak against is worth nobody's reading."""
    for candidate in candidates:
        evidence = ledger.judge(gate, candidate)
        if evidence.verdict == VERIFIED or gate.vetoed:
            return evidence, Patch.between(gate.base, candidate)
        reasons = [*evidence.reasons, *(found.detail for found in evidence.band_aids)]
        say(f"refused a patch: {text.one_line(next(iter(reasons), evidence.verdict), 300)}")
    return None


def _search(
    gate: Gate, ledger: VerificationLog, agent: Agent | None
) -> tuple[Verification, Patch] | None:
    (baseline,) = gate.baselines
    if agent is None:
        return _first_verified(gate, ledger, repair.proposals(gate))
    if not baseline.failing:  # no patch could be verified
        return None
    finding, job = baseline.finding, baseline.failing[0].job
    diagnosis = "\n".join(
        [wording.cause_sentence(finding) or "cause unknown", *sentences(finding.notes)]
    )
    # A failure too rare for the diagnosis has no replay yet.
    replay = finding.replay or Replay(job.tests, job.conditions, program=("python", "-m", "pytest"))
    return agent.repair(gate, diagnosis, command(replay) or "", partial(ledger.judge, gate))


@dataclass
class _Result:
    baseline: Baseline
    evidence: Verification | None
    patch: Patch | None
    agent: Agent | None
    pull_request: str | None = None

    @property
    def verdict(self) -> str:
        if self.evidence:
            return self.evidence.verdict
        return NO_PATCH if self.baseline.failing else NOT_REPRODUCED

    def to_json(self) -> dict[str, Any]:
        answer = self.evidence.to_json() if self.evidence else {"band_aids": []}
        agent = self.agent and {"tries": self.agent.tries_used, "left_out": self.agent.left_out}
        return answer | {
            "verdict": self.verdict,
            "patch": self.patch and self.patch.text,
            "diagnosis": json_report.entry(self.baseline.finding),
            "agent": agent,
            "pull_request": self.pull_request,
        }

    def lines(self) -> Iterable[terminal.Line]:
        if self.evidence and self.patch:
            yield terminal.Line(self.patch.text)
            yield from proof.lines(self.evidence)
        else:
            closing = "no patch was found" if self.baseline.failing else "the test never failed"
            yield from terminal.describe([self.baseline.finding], "red")
            yield terminal.Line(f"{self.verdict}: {closing}", "red", rule="=")
        if self.pull_request:
            yield terminal.Line(f"pull request: {text.one_line(self.pull_request)}")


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
    agent = Agent(command, tries, say) if command else None
    request = PullRequest(project.root, pr_base) if pr else None
    ledger = VerificationLog(project, db, Origin.ELSEWHERE if agent or pr else Origin.FIX)
    options = with_remembered(ledger.history, names, pytest_args, forget)
    with ledger.history, Workspace(project.root, options, indented_progress()) as workspace:
        traces = ledger.failures_of(names)
        base, commit = workspace.working_tree(), request.commit if request else None
        gate = Gate(
            workspace,
            base,
            names,
            commit=commit,
            traces=traces,
            runs=runs,
            allow=allow,
            veto=veto,
            say=say,
        )
        evidence, patch = _search(gate, ledger, agent) or (None, None)
        result = _Result(gate.baselines[0], evidence, patch, agent)
        verified = result.verdict == VERIFIED
        try:
            if request and patch and verified:
                result.pull_request = request.open(ledger.history, patch)
        finally:  # trouble with GitHub must not cost the patch
            if as_json:
                click.echo(json.dumps(result.to_json(), indent=1))
            else:
                echo_lines(result.lines())
            if markdown_path and evidence:
                write_text(markdown_path, proof.to_markdown(evidence))
    if evidence:
        advise_on_allowances(evidence, allow)
    if patch and verified and write:
        patch.write_to(workspace.origin.top)
        ledger.note_written()
        say(f"wrote {', '.join(patch.files)}")
        say("the history counts it as resolved after 20 clean rounds: pytest --flake-detect=20")
    elif verified and not request:
        say("nothing was written; add --apply for that")
    elif request and not verified:
        say("nothing was pushed: a pull request takes a verified patch")
    raise SystemExit(0 if verified else 1)
