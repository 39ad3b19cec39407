"""The pytest process that `flakedetect verify` starts in a copy of the project."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pytest

from pytest_flakedetect.engine.worker.graph import namespace
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Finding, Remark, Report, Trace
from pytest_flakedetect.paths import is_installed
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.plugin.why import Why
from pytest_flakedetect.reports.notes import sentence
from pytest_flakedetect.reports.progress import LiveProgress
from pytest_flakedetect.search.causes.investigation import Investigation
from pytest_flakedetect.search.rounds.detector import Detector
from pytest_flakedetect.suite import Suite


class VerifySession(Why):
    suite: Suite

    def run_tests(self, session: pytest.Session, suite: Suite, history: RunHistory) -> Report:
        letter = Path(self.config.option.flake_stage)
        task, original = pickle.loads(letter.read_bytes())
        self.suite, self._session, self._history = suite, session, history
        self.progress = LiveProgress(partial(_append, letter.with_suffix(".progress")), False, 0)
        history.start_run("why", {})
        try:
            _refuse_imports_from(Path(original), self.config.rootpath)
            answer = task(self)
        except InputError as error:
            answer = error
        for note in self.engine.notes:
            if note.remark is Remark.WITHHELD:
                self.progress.alert(sentence(note))
        if not self.engine.stopped:
            letter.with_suffix(".answer").write_bytes(pickle.dumps(answer))
        return Report(None, self.plan.seed, 0, True, [])

    def investigate(
        self, test: str, traces: Sequence[Trace]
    ) -> tuple[Finding, Detector, Investigation]:
        detector, investigation = self.investigate_one(
            self._session, self.suite, self._history, test, traces
        )
        report = self.report_of(detector, investigation, self._history, [test])
        return report.findings[0], detector, investigation


def _append(path: Path, line: str) -> None:
    with path.open("a", encoding="utf-8", errors="replace") as file:
        file.write(line)


def _refuse_imports_from(original: Path, copy: Path) -> None:
    for name, module in list(sys.modules.items()):
        file = namespace(module).get("__file__")
        path = Path(file) if type(file) is str and not is_installed(file) else copy
        elsewhere = any(
            path.is_relative_to(folder) for folder in (copy, sys.prefix, sys.base_prefix)
        )
        if path.is_relative_to(original) and not elsewhere:
            raise InputError(
                f"In a copy of the project, {name} is still imported from {path}, so the copy's "
                "own code would not be tested. Put its folder on pytest's `pythonpath` setting."
            )
