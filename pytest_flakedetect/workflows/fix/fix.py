"""`flakedetect fix`: diagnose a test, propose patches, and keep the first that is verified."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pytest_flakedetect import text
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.model import Finding, Verdict
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.repairs.faults import Fault
from pytest_flakedetect.workflows.fix import repair
from pytest_flakedetect.workflows.fix.agent import Agent
from pytest_flakedetect.workflows.fix.rewrite import Rewriter
from pytest_flakedetect.workflows.verify import leftovers, steps
from pytest_flakedetect.workflows.verify.delivery import Origin
from pytest_flakedetect.workflows.verify.evidence import NOT_REPRODUCED, VERIFIED, Verification
from pytest_flakedetect.workflows.verify.gate import Gate, Terms
from pytest_flakedetect.workflows.verify.log import VerificationLog
from pytest_flakedetect.workflows.verify.steps import Baseline

NO_PATCH = "no-patch"


@dataclass(frozen=True)
class Fix:
    baseline: Baseline
    fault: Fault | None = None  # None where nothing failed
    evidence: Verification | None = None
    patch: Patch | None = None
    agent: dict[str, Any] | None = None  # what it did, if there is one
    also_fixes: Sequence[Finding] = ()  # of the last run

    @property
    def verdict(self) -> str:
        if self.evidence:
            return self.evidence.verdict
        return NO_PATCH if self.baseline.failing else NOT_REPRODUCED


@dataclass(frozen=True)
class Fixer:
    workspace: Workspace
    log: VerificationLog
    terms: Terms
    agent: Agent | None
    pull_request_base: str | None  # the commit that the working tree is, if patches get pushed

    def fix(self) -> Fix:
        """An agent, if there is one, does all the proposing."""
        known = self.log.found_on_other_code(self.terms.names)
        return self._fix(self.workspace.working_tree(), self.terms, known, self.agent is None)

    def fix_all(self, findings: Sequence[Finding]) -> Iterator[Fix]:
        """One for each cause. A patch builds on those before it, unless it is to stand alone."""
        tree, waiting = self.workspace.working_tree(), list(findings)
        while waiting:
            finding = waiting.pop(0)
            self.terms.say(f"repairing {finding.test}")
            try:
                result = self._fix(tree, replace(self.terms, names=[finding.test]), [finding], True)
            except InputError as error:  # such as a test that has been renamed since
                self.terms.say(f"warning: {error}")
                result = Fix(Baseline(finding.test, finding))
            if result.patch and result.verdict == VERIFIED:
                result.patch.write_to(patched := self.workspace.copy_of(tree))
                alike = [each for each in waiting if _may_share_cause(each, finding)]
                failing = self._failing(tree, alike)
                left = self._failing(patched, failing)
                fixed = [each for each in failing if each not in left]
                waiting = [each for each in waiting if each not in fixed]
                result = replace(result, also_fixes=fixed)
                tree = tree if self.pull_request_base else patched
            yield result

    def _failing(self, tree: Path, findings: list[Finding]) -> list[Finding]:
        if not findings:
            return []
        with self.workspace.lab(tree, [each.test for each in findings]) as lab:
            return [each for each in findings if steps.still_fails(each, lab)]

    def _fix(self, tree: Path, terms: Terms, known: Sequence[Finding], own_first: bool) -> Fix:
        gate = self._gate(tree, terms, known)
        (baseline,) = gate.baselines
        agent = {"tries": 0, "left_out": {}} if self.agent else None
        if not baseline.failing:  # no patch could be verified
            return Fix(baseline, agent=agent)
        rewriter, found = Rewriter(gate), None
        if own_first:
            origin = Origin.ELSEWHERE if self.pull_request_base else Origin.FIX
            proposals = chain(repair.proposals(gate), rewriter.proposals())
            found = _first_verified(gate, proposals, partial(self.log.judge, gate, origin))
        if self.agent and not found:
            judge = partial(self.log.judge, gate, Origin.ELSEWHERE)
            found = self.agent.repair(gate, judge, rewriter.fault)
            agent = {"tries": self.agent.tries_used, "left_out": self.agent.left_out}
        evidence, patch = found or (None, None)
        return Fix(baseline, rewriter.fault, evidence, patch, agent)

    def _gate(self, tree: Path, terms: Terms, known: Sequence[Finding]) -> Gate:
        traces, commit = self.log.failures_of(terms.names), self.pull_request_base
        gate = Gate(self.workspace, tree, commit, terms, traces, known)
        # What an earlier run left in the checkout may fail the test every time, and hide why.
        is_broken = gate.baselines[0].finding.verdict is Verdict.BROKEN
        if is_broken and not self.workspace.origin.git_trouble:
            clean = self.workspace.copy_of(tree)
            if leftovers.drop_untracked(self.workspace, tree, clean, terms.names):
                return Gate(self.workspace, clean, commit, terms, traces)
        return gate


def _may_share_cause(one: Finding, other: Finding) -> bool:
    """Whether a patch for one may be taken to fix the other, if that one's replay passes too."""
    return one.cause == other.cause and bool(
        {*one.culprits} & {*other.culprits}
        or function_of(one.test) == function_of(other.test)
        or (one.where and one.where == other.where)
    )


def _first_verified(
    gate: Gate, proposals: Iterator[Path], judge: Callable[[Path], Verification]
) -> tuple[Verification, Patch] | None:
    """A patch that the runs or the scan speak against is worth nobody's reading."""
    for candidate in proposals:
        evidence = judge(candidate)
        if evidence.verdict == VERIFIED or gate.vetoed:
            return evidence, Patch.between(gate.base, candidate)
        reasons = [*evidence.reasons, *(found.detail for found in evidence.band_aids)]
        gate.say(f"refused a patch: {text.one_line(next(iter(reasons), evidence.verdict), 300)}")
    return None
