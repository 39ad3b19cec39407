"""Whether the tests that a change edits still catch the bugs that they caught before it."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_flakedetect.checkout.source.file import read_source
from pytest_flakedetect.checkout.source.roles import is_test_code
from pytest_flakedetect.checkout.source.scopes import definitions
from pytest_flakedetect.checkout.vcs.copies import files_under
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.patches import Patch, content
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.model import Setup
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.repairs.bandaids import BandAid
from pytest_flakedetect.repairs.sites import place_of
from pytest_flakedetect.workflows.verify import scan
from pytest_flakedetect.workflows.verify.bugs.check import BugCheck
from pytest_flakedetect.workflows.verify.steps import Baseline

MOST_OTHER_TESTS = 5


@dataclass(frozen=True)
class Change:
    workspace: Workspace
    base: Path
    candidate: Path
    patch: Patch

    def _of_tests(self, tests: Sequence[str]) -> list[str]:
        prefix = self.workspace.prefix.as_posix()
        return [f for f in self.patch.files if is_test_code(posixpath.relpath(f, prefix), tests)]

    def can_weaken_tests(self, tests: Sequence[str]) -> bool:
        """Not if it leaves them alone, or if the project has no function to put a bug into."""
        root = self.candidate / self.workspace.prefix
        code = (f for f in files_under(root) if f.endswith(".py") and not is_test_code(f, tests))
        return bool(self._of_tests(tests)) and any(
            b"def " in (content(root / f) or b"") for f in code
        )

    def with_old_tests(self, tests: Sequence[str]) -> Path:
        """The changed code under the old tests, so that both sides meet the very same bugs."""
        files = self._of_tests(tests)
        if len(files) == len(self.patch.files):
            return self.base
        tree = self.workspace.copy_of(self.candidate)
        with contextlib.suppress(InputError):  # a link or a read-only file stays as it is
            Patch.between(self.candidate, self.base, files).write_to(tree)
        return tree


def compare(
    change: Change, baselines: Sequence[Baseline], bugs: BugCheck
) -> tuple[dict[str, int], list[BandAid]]:
    """How many planted bugs each test still catches, and the tests that have lost one."""
    controls: dict[str, Setup | None] = {each.test: each.control for each in baselines}
    tests, prefix = list(controls), change.workspace.prefix
    edited = scan.edited_tests(scan.from_rootdir(change.patch, prefix))
    others = [test for test in edited if test not in map(function_of, tests)]
    controls |= dict.fromkeys(others[:MOST_OTHER_TESTS])
    surveys = bugs.surveys(change.with_old_tests(tests), controls)
    surveys = {test: survey for test, survey in surveys.items() if survey.caught}
    may_wait = any(each.finding.cause == "timing" or each.by_chance for each in baselines)
    missed = bugs.missed(change.candidate, surveys, may_wait) if surveys else {}
    counts = {test: len(surveys[test].caught) if test in missed else 0 for test in controls}
    lost = []
    for test, mutant in missed.items():
        if mutant:
            del counts[test]
            file, name = place_of(test)
            detail = f"{name} no longer fails when {mutant}."
            lost.append(BandAid("weaker-assertion", file, _line_of(change, file, name), detail))
    return counts, lost


def _line_of(change: Change, file: str, name: str) -> int:
    with contextlib.suppress(InputError):
        source = read_source(change.candidate / change.workspace.prefix / file, file)
        for definition in definitions(source, name):
            return definition.lineno
    return 1
