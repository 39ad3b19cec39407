"""Tell apart the cases of one report that share a name: a retry, or another test."""

from __future__ import annotations

from pytest_flakedetect.model import Failure, Outcome
from pytest_flakedetect.team.importers.dialects import Dialect, Origin
from pytest_flakedetect.team.importers.report import BATCH_SIZE, ParsedCase, ParsedReport

REMEMBERED_NAMES = 50_000
_RERUN = Failure("call", "Rerun", "", "failed and was rerun; the report holds no message")


class Namesakes:
    """Gives different tests different ids. Remembers at least the last `REMEMBERED_NAMES`."""

    def __init__(self) -> None:
        # The first row under each id, in two generations.
        self.recent: dict[str, ParsedCase] = {}
        self.older: dict[str, ParsedCase] = {}
        self._copies: dict[str, int] = {}

    def id_for(self, row: ParsedCase) -> str:
        """`row` is the first attempt of a case."""
        test = row[0]
        first = self.recent[test] = self.older.get(test) or self.recent.get(test, row)
        if first is row:
            return test
        origin: Origin = row[4]
        if origin != first[4]:
            pairs = zip(origin[:3], first[4][:3], strict=True)
            label = ", ".join(ours for ours, theirs in pairs if ours != theirs) or origin.parents
            return self.id_for((f"{test} [{label}]", *row[1:]))
        if origin.dialect is Dialect.PYTEST:
            return test
        # From an unknown tool, only what follows a failure can be taken for a retry.
        if origin.dialect is Dialect.OTHER and (origin.names_are_unique or first[1].is_failure):
            return test
        self._copies[test] = self._copies.get(test, 1) + 1
        return f"{test} #{self._copies[test]}"

    def forget_oldest(self) -> None:
        if len(self.recent) > REMEMBERED_NAMES:
            self.older, self.recent = self.recent, {}
            self._copies = {test: n for test, n in self._copies.items() if test in self.older}


class PytestRepeats:
    """Holds back a pytest suite's latest rows, because a later case can change their meaning.

    Under xdist, other workers' cases come between a test's attempts.
    """

    def __init__(self, report: ParsedReport, reruns: bool) -> None:
        self._report = report
        self._reruns = reruns
        self._rows: list[ParsedCase] = []

    def add(self, rows: list[ParsedCase]) -> None:
        self._rows += rows
        if len(self._rows) >= BATCH_SIZE:
            self.flush(keep=BATCH_SIZE // 5)

    def flush(self, keep: int = 0) -> None:
        rows = self._rows
        if len({row[0] for row in rows}) < len(rows):
            rows = self._settle(rows)
        cut = max(0, len(rows) - keep)
        self._report.add(rows[:cut])
        self._rows = rows[cut:]

    def _settle(self, rows: list[ParsedCase]) -> list[ParsedCase]:
        settled: list[ParsedCase | None] = []
        latest: dict[str, int] = {}
        for row in rows:
            test, _, _, failure, origin = row
            if test in latest and (before := settled[latest[test]]):
                if before[1] is Outcome.PASSED:
                    # pytest-rerunfailures writes a failed attempt as an empty case.
                    rerun = (test, Outcome.FAILED, before[2], _RERUN, before[4])
                    settled[latest[test]] = rerun if self._reruns else None
                    self._report.remarks["reruns"] += self._reruns
                elif origin and _is_teardown(failure) and not _is_teardown(before[3]):
                    continue  # the second case of one execution
            latest[test] = len(settled)
            settled.append(row)
        return [row for row in settled if row]


def _is_teardown(failure: Failure | None) -> bool:
    return failure is not None and failure.phase == "teardown"
