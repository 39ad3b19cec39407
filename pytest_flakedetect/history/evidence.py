"""Which stored outcomes count as evidence, and what they show."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pytest_flakedetect.history.database import Database
from pytest_flakedetect.history.packing import FAILED_CELLS
from pytest_flakedetect.model import Outcome, Purpose, Verdict
from pytest_flakedetect.stats import OUTAGE_MIN_TESTS

PASSES_TO_RELEASE = 20

Code = tuple[str | None, str, str]  # commit, fingerprint and environment, within one repository

_PASS, _FAIL = int(Outcome.PASSED), int(Outcome.FAILED)
_AS_EVIDENCE = bytes(_PASS if c == _PASS else _FAIL if c in FAILED_CELLS else 0 for c in range(256))
_COUNTS = bytes(map(bool, _AS_EVIDENCE))
_PASSES_ONLY = bytes(_PASS if c == _PASS else 0 for c in range(256))


class Row(NamedTuple):
    """One trace, or the findings of one run."""

    run: str
    code: Code
    detection: bool  # rounds and findings, which vary the order and seeds


class Evidence:
    """A grid of rows, oldest first, by test numbers. A cell is a pass, a failure or nothing.

    A run's findings have a row after its traces, with a failure for each flaky verdict.
    """

    def __init__(self, database: Database, width: int, where: str, *values: Any) -> None:
        """Load the runs that `where` selects from `runs`."""
        self._rows: list[Row] = []
        self._width = width
        self._cells = bytearray()
        self._flaky_rows: dict[int, list[int]] = defaultdict(list)
        self._suspects: set[int] = set()
        self._rows_of_code: dict[Code, list[int]] = defaultdict(list)

        where = f"runs.code_changed = 0 AND {where}"
        verdicts: dict[int, dict[int, str]] = defaultdict(dict)
        for run, test, verdict in database.rows(
            f"SELECT run, test, verdict FROM findings JOIN runs ON runs.id = run WHERE {where}",
            *values,
        ):
            verdicts[run][test] = verdict
        traces: dict[int, list[StoredTrace]] = defaultdict(list)
        for run, *columns in database.rows(
            "SELECT run, purpose, forked + parallel, passed, failed, outcomes"
            f" FROM traces JOIN runs ON runs.id = run WHERE {where} AND purpose <> ?"
            " ORDER BY run, position",
            *values,
            Purpose.PROBE.value,
        ):
            traces[run].append(StoredTrace(*columns))
        for run, uid, kind, finished_at, *code in database.rows(
            "SELECT id, uid, kind, finished_at, commit_sha, fingerprint, environment"
            f" FROM runs WHERE {where} ORDER BY started_at, id",
            *values,
        ):
            unchecked = kind == "detect" and finished_at is None
            row = Row(uid, code_of(uid, *code), True)
            self._add_run(row, traces[run], verdicts[run], unchecked)

    def _add_run(
        self, row: Row, traces: list[StoredTrace], verdicts: dict[int, str], unchecked: bool
    ) -> None:
        cleared = cleared_by(verdicts)
        outage = is_outage([trace for trace in traces if trace.purpose == Purpose.ORDINARY.value])
        for trace in traces:
            doubtful = outage or (unchecked and needs_control(trace))
            table = _PASSES_ONLY if doubtful else _AS_EVIDENCE
            cells = bytearray(zlib.decompress(trace.outcomes).translate(table))
            for test in cleared:
                if test < len(cells) and cells[test] == _FAIL:
                    cells[test] = 0
            self._add_row(row._replace(detection=trace.purpose == Purpose.ROUND.value), cells)
        flaky = [test for test, verdict in verdicts.items() if verdict == Verdict.FLAKY.value]
        if flaky:
            cells = bytearray(self._width)
            for test in flaky:
                cells[test] = _FAIL
                self._flaky_rows[test].append(len(self._rows))
            self._add_row(row, cells)

    def _add_row(self, row: Row, cells: bytearray) -> None:
        self._suspects.update(failures_in(cells))
        self._rows_of_code[row.code].append(len(self._rows))
        self._rows.append(row)
        self._cells += cells.ljust(self._width, b"\0")

    def _column(self, test: int) -> bytearray:
        return self._cells[test :: self._width]

    def clean_rounds(self, except_run: str | None) -> dict[int, int]:
        """Passes in rounds, for each test that has some and never failed."""
        width = self._width
        cells = b"".join(
            self._cells[index * width : (index + 1) * width]
            for index, row in enumerate(self._rows)
            if row.detection and row.run != except_run
        )
        counts = {test: cells[test::width].count(_PASS) for test in range(width)}
        return {test: n for test, n in counts.items() if n and test not in self._suspects}

    def held_as_flaky(self, current: Code | None) -> set[int]:
        return {test for test in self._suspects if self._is_held(test, current)}

    def _is_held(self, test: int, current: Code | None) -> bool:
        column, rows = self._column(test), self._rows
        failures = list(failures_in(column))
        flaky_on = {rows[index].code for index in self._flaky_rows.get(test, ())} | {
            code
            for code in {rows[index].code for index in failures}
            if any(column[index] == _PASS for index in self._rows_of_code[code])
        }
        if not flaky_on or current in flaky_on:
            return bool(flaky_on)
        flakes = [index for index in failures if rows[index].code in flaky_on]
        return release_row(column, rows, flakes, len(rows)) is None


class StoredTrace(NamedTuple):
    purpose: str
    disturbed: int  # above 0 if forked or parallel
    passed: int
    failed: int
    outcomes: bytes
    id: int = 0
    repeats: bytes = b""


class Conditions(Protocol):
    @property
    def code(self) -> Code: ...
    @property
    def detection(self) -> bool: ...


def release_row(
    column: bytes | bytearray,
    rows: Sequence[Conditions],
    flakes: Sequence[int],
    end: int,
) -> int | None:
    """The row, between the last of `flakes` and `end`, at which a test had earned release."""
    # Passes prove a fix only on other source: another environment is no fix. And what only
    # detection exposed may pass for ever in the collected order, so it takes rounds to clear.
    unfixed = {rows[index].code[:2] for index in flakes}
    needs_rounds = all(rows[index].detection for index in flakes)
    streak = 0
    for index in range(flakes[-1] + 1, end):
        if column[index] == _FAIL:
            streak = 0
        elif column[index] == _PASS and rows[index].code[:2] not in unfixed:
            streak += rows[index].detection or not needs_rounds
            if streak == PASSES_TO_RELEASE:
                return index
    return None


def code_of(run: str, commit: str | None, fingerprint: str, environment: str) -> Code:
    """Where nothing identifies the code, only a run's own attempts can be compared."""
    return commit, fingerprint or ("" if commit else run), environment


def cleared_by(verdicts: Mapping[int, str]) -> list[int]:
    """The tests whose failures in a run its own verdicts overrule."""
    blamed = (Verdict.FLAKY.value, Verdict.BROKEN.value)
    return [test for test, verdict in verdicts.items() if verdict not in blamed]


def needs_control(trace: StoredTrace) -> bool:
    """Whether this round's failures may be the detector's own doing."""
    return trace.disturbed > 0 or is_outage([trace])


def is_outage(traces: Sequence[StoredTrace]) -> bool:
    passed, failed = sum(t.passed for t in traces), sum(t.failed for t in traces)
    if failed <= passed:
        return False
    # Ten results of one test are not ten tests.
    tests = 0
    for trace in traces:
        tests |= int.from_bytes(zlib.decompress(trace.outcomes).translate(_COUNTS), "little")
    return tests.bit_count() >= OUTAGE_MIN_TESTS


def failures_in(cells: bytes | bytearray) -> Iterable[int]:
    index = cells.find(_FAIL)
    while index >= 0:
        yield index
        index = cells.find(_FAIL, index + 1)
