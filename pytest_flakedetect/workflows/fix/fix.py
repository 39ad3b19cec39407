"""`flakedetect fix`: diagnose a test, propose patches, and keep the first that is verified."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.workflows.fix import repair
from pytest_flakedetect.workflows.fix.agent import Agent
from pytest_flakedetect.workflows.verify.delivery import Origin
from pytest_flakedetect.workflows.verify.evidence import NOT_REPRODUCED, VERIFIED, Verification
from pytest_flakedetect.workflows.verify.gate import Gate, Terms
from pytest_flakedetect.workflows.verify.log import VerificationLog
from pytest_flakedetect.workflows.verify.steps import Baseline

NO_PATCH = "no-patch"


class Fix(NamedTuple):
    baseline: Baseline
    evidence: Verification | None = None
    patch: Patch | None = None

    @property
    def verdict(self) -> str:
        if self.evidence:
            return self.evidence.verdict
        return NO_PATCH if self.baseline.failing else NOT_REPRODUCED


def fix(
    workspace: Workspace,
    log: VerificationLog,
    terms: Terms,
    agent: Agent | None,
    pull_request_base: str | None,
) -> Fix:
    """`pull_request_base` is the commit that the working tree is, if the patch is to be pushed."""
    traces = log.failures_of(terms.names)
    gate = Gate(workspace, workspace.working_tree(), pull_request_base, terms, traces)
    judge = partial(log.judge, gate, Origin.ELSEWHERE if agent or pull_request_base else Origin.FIX)
    (baseline,) = gate.baselines
    if not baseline.failing:  # no patch could be verified
        return Fix(baseline)
    found = agent.repair(gate, judge) if agent else _first_verified(gate, judge)
    return Fix(baseline, *found) if found else Fix(baseline)


def _first_verified(
    gate: Gate, judge: Callable[[Path], Verification]
) -> tuple[Verification, Patch] | None:
    """A patch that the runs or the scan speak against is worth nobody's reading."""
    for candidate in repair.proposals(gate):
        evidence = judge(candidate)
        if evidence.verdict == VERIFIED or gate.vetoed:
            return evidence, Patch.between(gate.base, candidate)
        reasons = [*evidence.reasons, *(found.detail for found in evidence.band_aids)]
        gate.say(f"refused a patch: {text.one_line(next(iter(reasons), evidence.verdict), 300)}")
    return None
