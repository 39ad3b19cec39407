"""A parsed report. Its results wait in a temporary file, so that memory stays flat."""

from __future__ import annotations

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_flakedetect.history.importing import Batch, key_of_run
from pytest_flakedetect.model import Execution, Failure, Outcome
from pytest_flakedetect.team.importers import limits
from pytest_flakedetect.team.importers.values import moment_of

BATCH_SIZE = 10_000

# A test's id, outcome, seconds and failure, and what its parser needs to tell it from a namesake.
# A plain tuple, because there may be millions.
ParsedCase = tuple[str, Outcome, float, Failure | None, Any]


class ParsedReport:
    """A report is read to its end before it is stored: its commit may be on the last line, and
    a slow pipe must not hold the history's lock."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.text_digest = ""  # whatever the encoding and line ends
        self.runs: set[str | None] = set()  # whose results it holds; None for one that is not ours
        self.commit: str | None = None
        self.started_at: float | None = None
        self.unread_date: str | None = None
        self.remarks: Counter[str] = Counter()  # `cli.imports` has the words for each
        self._rows: list[ParsedCase] = []
        self._batches = 0
        self._spool = tempfile.SpooledTemporaryFile(limits.MEGABYTE)  # noqa: SIM115

    @property
    def own_key(self) -> str | None:
        """Set if it holds the results of one of our own runs, and no others."""
        run = next(iter(self.runs)) if len(self.runs) == 1 else None
        return run and key_of_run(run)

    @property
    def digest(self) -> str:
        """What it is known by, so that it is stored once."""
        return self.own_key or self.text_digest

    def batches(self) -> Iterator[Batch]:
        self._flush()
        self._spool.seek(0)
        for _ in range(self._batches):
            yield pickle.load(self._spool)

    def executions(self) -> Iterator[Execution]:
        for batch in self.batches():
            yield from batch.executions()

    def close(self) -> None:
        self._spool.close()

    def add(self, rows: Sequence[ParsedCase]) -> None:
        self._rows += rows
        if len(self._rows) >= BATCH_SIZE:
            self._flush()

    def saw_date(self, text: str) -> None:
        try:
            moment = moment_of(text) if text.strip() else None
        except ValueError:
            self.unread_date = text[:80]
        else:
            if moment is not None:
                self.started_at = min(moment, self.started_at or moment)

    def saw_commit(self, commit: str) -> None:
        if self.commit not in (None, commit):
            raise limits.BadReport(
                f"it names two commits, {self.commit:.40} and {commit:.40}. "
                "Import each commit's report by itself."
            )
        self.commit = commit

    def _flush(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            tests, outcomes, seconds, failures, _ = zip(*rows, strict=True)
            self.remarks["garbled"] += "\ufffd" in "".join(tests)
            failed = {n: failure for n, failure in enumerate(failures) if failure is not None}
            pickle.dump(Batch(tests, bytes(outcomes), seconds, failed), self._spool)
            self._batches += 1
