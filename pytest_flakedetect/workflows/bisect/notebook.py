"""Keep a search's steps in a file, so that it resumes."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.model import Conditions
from pytest_flakedetect.search.bisection.search import Step
from pytest_flakedetect.workflows.bisect.trials import OnBadCommit


class Notebook:
    def __init__(self, root: Path, question: object, warn: Callable[[str], None]) -> None:
        name = hashlib.sha256(json.dumps(question).encode()).hexdigest()[:16]
        self._path = root / ".flakedetect" / "bisect" / f"{name}.json"
        self._warn: Callable[[str], None] | None = warn

    def read(self) -> tuple[OnBadCommit, list[Step]] | None:
        """A file that cannot be used only costs a new start."""
        try:
            failing, control, rest, (first, *steps) = json.loads(self._path.read_bytes())
            learned = OnBadCommit(_job(*failing), control and _job(*control), *rest)
            return learned, [Step(*step) for step in (first, *steps)]
        except (OSError, ValueError, TypeError):
            return None

    def write(self, learned: OnBadCommit, steps: Sequence[Step]) -> None:
        jobs = _fields(learned.failing), learned.control and _fields(learned.control)
        rest = learned.drawn, learned.kind, learned.lines, learned.tests
        draft = self._path.with_suffix(f".{os.getpid()}")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.with_name(".gitignore").write_bytes(b"*\n")
            draft.write_text(json.dumps([*jobs, rest, steps]), encoding="utf-8")
            draft.replace(self._path)
        except OSError as error:
            if self._warn:
                self._warn(f"warning: this search cannot be resumed: {error}")
            self._warn = None


def _fields(job: Job) -> list[object]:
    return [job.tests, dict(job.conditions), job.imports is not None, job.fresh]


def _job(tests: list[str], conditions: dict[str, str], own_files: bool, fresh: bool) -> Job:
    return Job(tuple(tests), Conditions(conditions), () if own_files else None, fresh=fresh)
