"""Which of the judged changes bear on a test, and whether it has failed with them since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from pytest_flakedetect.history import History
from pytest_flakedetect.history.evidence import DIAGNOSING_KINDS, failures_in
from pytest_flakedetect.history.timeline import Timeline
from pytest_flakedetect.model import Finding
from pytest_flakedetect.team.scores.faults import is_cured_with
from pytest_flakedetect.team.scores.patches import Fix
from pytest_flakedetect.team.scores.workspace import LocalProject
from pytest_flakedetect.workflows.verify.delivery import Origin
from pytest_flakedetect.workflows.verify.evidence import NOT_REPRODUCED

# Each takes a look into git, and the latest failures are the likeliest to have had the patch.
_SOURCES_CHECKED = 3


class Repairs:
    def __init__(self, history: History, timeline: Timeline, workspace: LocalProject) -> None:
        self._history, self._timeline, self._workspace = history, timeline, workspace

    @cached_property
    def diagnoses(self) -> Mapping[str, Finding]:
        found = filter(None, map(self._timeline.finding, self._timeline.findings))
        return {finding.test: finding for _, finding in found}

    @cached_property
    def all(self) -> list[Fix]:
        """Newest first."""
        fixes = self._workspace.fixes(self._history, self._timeline)
        return [replace(fix, outlived_by=self._outlived_by(fix)) for fix in fixes]

    def of(self, test: str) -> list[Fix]:
        """Newest first, with the patches for other tests that repair its cause too."""
        return self._by_test.get(test, [])

    def holding(self, test: str) -> Fix | None:
        """The patch that has cured it, unless a change that was refused has come on top."""
        for fix in self.of(test):
            if fix.applied:
                return fix if fix.is_verified and test not in fix.outlived_by else None
        return None

    @cached_property
    def _by_test(self) -> dict[str, list[Fix]]:
        by_test = defaultdict(list)
        for fix in self.all:
            for test in self._tests_of(fix) if fix.evidence.verdict != NOT_REPRODUCED else ():
                by_test[test].append(fix)
        return by_test

    def _tests_of(self, fix: Fix) -> list[str]:
        tests, files = fix.evidence.tests, fix.evidence.files
        proved = [self.diagnoses[t] for t in tests if fix.is_verified and t in self.diagnoses]
        others = (
            test
            for test, finding in (self.diagnoses.items() if proved else ())
            if any(is_cured_with(finding, each, files) for each in proved)
        )
        return list(dict.fromkeys([*tests, *others]))

    def _outlived_by(self, fix: Fix) -> tuple[str, ...]:
        if not (fix.is_verified and fix.applied):
            return ()
        tests = self._tests_of(fix)
        return tuple(t for t in tests if t in fix.outlived_by or self._failed_with(fix, t))

    def _failed_with(self, fix: Fix, test: str) -> bool:
        """A rerun of the old commit, or a failure before the patch was merged, says nothing."""
        timeline = self._timeline
        if (number := timeline.numbers.get(test)) is None:
            return False
        failing = [timeline.rows[row].run for row in failures_in(timeline.column(number))]
        provoking = (one.run for one in timeline.findings.get(number, ()))
        failing += [run for run in provoking if run.kind not in DIAGNOSING_KINDS]
        unfixed = {run.source for run in failing if run.at <= fix.at.timestamp()}
        if fix.origin is not Origin.TREE:
            unfixed.add((fix.commit, fix.fingerprint))
        failing.sort(key=lambda run: run.at)
        later = list({run.source: run for run in failing if run.source not in unfixed}.values())
        return any(
            timeline.is_checked_out(run) or self._workspace.had_patch(fix, run)
            for run in later[-_SOURCES_CHECKED:]
        )
