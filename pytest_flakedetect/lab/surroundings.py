"""Whom a lab tells of its work. Each class does nothing, and its subclasses do the real thing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.model import Finding, Trace


class Progress:
    """The person who is waiting."""

    def rounds_begin(self, jobs: Sequence[Job]) -> None:
        """These rounds are about to run."""

    def executed(self, count: int) -> None:
        """That many more tests have ended in a round."""

    def round_ended(self, result: JobResult) -> None:
        """Rounds may end in any order."""

    def forget_failures(self) -> None:
        """Those of the rounds so far were our own doing."""

    def status(self, text: str) -> None:
        """What is being done now. It replaces the last status, and may be dropped."""

    def alert(self, line: str) -> None:
        """Something that must be seen, and cannot wait for the report."""


class Memory:
    """The history, as far as it concerns the code that the lab runs."""

    def latest_findings(self) -> dict[str, Finding]:
        return {}

    def failing_traces(self, test: str, limit: int = 5) -> list[Trace]:
        return []

    def probes_done(self) -> set[str]:
        """The keys of probes that earlier runs found nothing with."""
        return set()

    def earlier_clean_runs(self) -> dict[str, int]:
        """Each test's passes in other runs' rounds, if it never failed."""
        return {}

    def start_run(self, kind: str, details: dict[str, Any]) -> None:
        """Traces belong to this run until the next one starts."""

    def add_trace(self, trace: Trace) -> None:
        """Store a trace, or replace the one with its uid."""

    def remove_trace(self, uid: str) -> None:
        """It has turned out to be no evidence."""

    def finish_run(
        self, findings: Sequence[Finding], details: dict[str, Any] | None = None
    ) -> None:
        """From now on, the run's failures count."""

    def leave_unfinished(self) -> None:
        """No control has checked the run's failures, so they do not count."""
