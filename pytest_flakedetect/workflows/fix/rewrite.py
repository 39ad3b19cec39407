"""Decide whose fault a failure is, and propose the edits that suit its cause."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.model import NO_CONDITIONS, TROUBLED, Cause, Finding, Outcome
from pytest_flakedetect.repairs import edits
from pytest_flakedetect.repairs.editor import NoRepair
from pytest_flakedetect.repairs.faults import CODE, UNTOLD, Fault, whose_fault
from pytest_flakedetect.repairs.flake import Flake
from pytest_flakedetect.workflows.fix.trees import tree_with
from pytest_flakedetect.workflows.verify import steps
from pytest_flakedetect.workflows.verify.gate import Gate
from pytest_flakedetect.workflows.verify.steps import Baseline

MOST_PLACES = 4  # in one test, each hidden by the failure at the one before


class Rewriter:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._flake = self._flake_in(gate.base, gate.baselines[0])
        self.fault: Fault = whose_fault(self._flake) if self._flake else UNTOLD

    def proposals(self) -> Iterator[Path]:
        """Trees to judge. A patch that cures one place and shows another is built on."""
        tree, flake = self._gate.base, self._flake
        for _ in range(MOST_PLACES):
            for files in edits.patches(flake, self.fault) if flake else ():
                if not (candidate := tree_with(self._gate, tree, files)):
                    continue
                yield candidate
                if flake and (left := self._left_in(candidate)):
                    fault = whose_fault(left)
                    if fault.side == CODE != self.fault.side:  # the test's fault was hiding it
                        self.fault = fault
                        return
                    is_further = _checks_left(left) < _checks_left(flake)
                    if is_further and fault.side == self.fault.side and fault.suits_repairs:
                        tree, flake = candidate, left
                        break
            else:
                return

    def _left_in(self, tree: Path) -> Flake | None:
        """What still fails for the same cause in the tree that was judged last."""
        gate, (baseline,) = self._gate, self._gate.baselines
        left = gate.relapse
        if gate.objection and gate.objection[0] == baseline.test:
            gate.say("looking at what still fails")
            with gate.workspace.lab(tree, gate.tests) as lab:
                left = steps.search_again(baseline.finding, gate.objection[1], lab)
        is_alike = (
            left
            and left.finding.verdict in TROUBLED
            and left.finding.cause == baseline.finding.cause
        )
        return self._flake_in(tree, left) if left and is_alike else None

    def _flake_in(self, tree: Path, baseline: Baseline) -> Flake | None:
        gate, finding, test = self._gate, _with_fixed_path(baseline.finding), baseline.test
        if not finding.failed_attempts:
            return None

        coverage = partial(gate.bugs.covered, tree, test, baseline.control)
        control = baseline.control.conditions if baseline.control else NO_CONDITIONS
        passes_with = partial(self._passes_with, tree, baseline.example)
        root = tree / gate.workspace.prefix
        return Flake(
            root, finding, finding.failed_attempts[0], control, cache(coverage), passes_with
        )

    def _passes_with(self, tree: Path, job: Job | None, files: Mapping[str, bytes]) -> bool:
        workspace, (test,) = self._gate.workspace, self._gate.tests
        if job is None:
            return False
        changed = workspace.copy_of(tree)
        for file, data in files.items():
            (changed / workspace.prefix / file).write_bytes(data)
        with workspace.lab(changed, [test]) as lab:
            results = (lab.repeat(job) for _ in range(steps.BASE_TRIALS))
            return all(steps.ending(result, test) is Outcome.PASSED for result in results)


def _with_fixed_path(finding: Finding) -> Finding:
    """A leftover that was there before we came, or lies outside the project, shows only so."""
    for failure in finding.failed_attempts[:1]:
        path = failure.message.partition("\n")[0].rpartition(": ")[2].strip("'")
        is_explained = finding.cause in (*factors.FACTORS, Cause.LEFTOVER_FILES, Cause.POLLUTED)
        if failure.kind == "FileExistsError" and not is_explained:
            return replace(finding, cause=Cause.LEFTOVER_FILES, state=(path,), culprits=())
    return finding


def _checks_left(flake: Flake) -> int:
    """How much of the failing function comes after the failure. No edit above changes that."""
    with contextlib.suppress(NoRepair):
        spot = flake.failing()
        statements = (each for each in ast.walk(spot.function) if isinstance(each, ast.stmt))
        return sum(each.lineno > spot.statement.lineno for each in statements)
    return 0
