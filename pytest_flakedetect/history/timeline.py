"""One repository's record as a grid of bytes, so that a test's past is one strided slice."""

from __future__ import annotations

import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from pytest_flakedetect.history import evidence, packing
from pytest_flakedetect.history.database import Database
from pytest_flakedetect.history.evidence import (
    PASSES_TO_RELEASE,
    Code,
    Scope,
    Source,
    StoredTrace,
    failures_in,
)
from pytest_flakedetect.history.names import Names
from pytest_flakedetect.judge import verdict_of
from pytest_flakedetect.model import Finding, Outcome, Purpose, Verdict

# A cell is 0 where the test did not run. PASS and FAIL are one bit each.
PASS, FAIL = int(Outcome.PASSED), int(Outcome.FAILED)
SKIP, LEFT_OUT = int(Outcome.SKIPPED), int(Outcome.DISCOUNTED)
VERDICT = "verdict"  # the purpose of a row that holds a failure for each of a run's flaky verdicts
AS_EVIDENCE = bytes(c if c in (PASS, FAIL) else 0 for c in range(256))

_KNOWN = {0: 0, PASS: PASS, SKIP: SKIP, int(Outcome.XFAILED): SKIP}
_PLAIN = bytes(FAIL if c in packing.FAILED_CELLS else _KNOWN.get(c, LEFT_OUT) for c in range(256))
_DOUBTED = _PLAIN.replace(bytes([FAIL]), bytes([LEFT_OUT]))
_IGNORED = _DOUBTED.replace(bytes([PASS]), bytes([LEFT_OUT]))
_PRESENT = bytes(min(c, 1) for c in range(256))
_ORDINARY, _ROUND = Purpose.ORDINARY.value, Purpose.ROUND.value


class RunFacts(NamedTuple):
    id: int
    uid: str
    kind: str
    at: float
    finished_at: float | None
    commit: str | None
    fingerprint: str
    environment: str
    branch: str | None
    pipeline: str | None
    ci_run: str | None
    code_changed: int
    project: str | None

    @property
    def source(self) -> Source:
        return self.commit, self.fingerprint


class StoredFinding(NamedTuple):
    run: RunFacts
    verdict: str
    cause: str | None
    body: bytes


class Row(NamedTuple):
    """At most one execution of each test, from one or more of a run's traces."""

    run: RunFacts
    code: Code
    purpose: str
    detection: bool  # rounds and verdicts, which vary the order and seeds
    # Each trace's id, and which of a test's executions in it: 0 is the first.
    sources: list[tuple[int, int]]


class DroppedRun(NamedTuple):
    run: RunFacts
    reason: str  # "outage" or "code-changed"
    passed: int
    failed: int


class Readable(Protocol):
    """What a timeline needs of a `History`."""

    @property
    def database(self) -> Database: ...

    def reading(self, repo: str) -> AbstractContextManager[Names | None]: ...


class Timeline:
    """Rows, oldest first, by test numbers. Probes and runs read from logs are not in it.

    A row with few of the tests would be nearly all zeros, so its cells are kept `scattered`.
    """

    def __init__(
        self,
        history: Readable,
        repo: str,
        since: float | None,
        branch: str | None,
        code: Code | None = None,
        scope: Scope | None = None,
    ) -> None:
        self.scope = scope or Scope(repo, repo)
        self.runs: list[RunFacts] = []  # oldest first, also those that are no evidence
        self.on_other_branches: list[RunFacts] = []
        self.rows: list[Row] = []
        self.tests: list[str] = []
        self.numbers: dict[str, int] = {}
        self.dropped: list[DroppedRun] = []
        self.scattered: dict[int, list[tuple[int, int]]] = defaultdict(list)  # rows and cells
        self._lines: list[bytes] = []
        self.findings: dict[int, list[StoredFinding]] = {}  # by test, oldest first
        self._database = history.database
        with history.reading(repo) as names:
            if names is not None:
                self.tests, self.numbers = list(names.by_number), dict(names.numbers)
                terms = {"repo = ?": names.repo, "started_at >= ?": since, "branch = ?": branch}
                if code is not None:
                    terms["COALESCE(commit_sha, '') = ?"] = code[0] or ""
                    terms |= {"fingerprint = ?": code[1], "environment = ?": code[2]}
                given = {term: value for term, value in terms.items() if value is not None}
                self._load(" AND ".join([*given, "kind <> 'log'"]), *given.values())
        self.width = max(map(len, self._lines), default=0)  # of the grid
        self._cells = b"".join(line.ljust(self.width, b"\0") for line in self._lines)
        self._lines.clear()
        self.rows_of_code: dict[Code, list[int]] = defaultdict(list)
        for index, row in enumerate(self.rows):
            self.rows_of_code[row.code].append(index)
        # For each row, the rows on the same code. Rows on one code share one list.
        self.same_code = [self.rows_of_code[row.code] for row in self.rows]

    def column(self, test: int) -> bytes:
        cells = self._cells[test :: self.width] if test < self.width else bytes(len(self.rows))
        if test not in self.scattered:
            return cells
        whole = bytearray(cells)
        for row, cell in self.scattered[test]:
            whole[row] = cell
        return bytes(whole)

    def failed_tests(self) -> set[int]:
        scattered = (t for t, cells in self.scattered.items() if any(c == FAIL for _, c in cells))
        return {*(index % self.width for index in failures_in(self._cells)), *scattered}

    def line(self, row: int) -> bytes:
        """Less its scattered cells."""
        return self._cells[row * self.width : (row + 1) * self.width]

    def flakes(self, column: bytes) -> list[int]:
        """The rows in which a test failed on code on which it also passed, or was judged flaky."""
        same_code, failures = self.same_code, list(failures_in(column))
        codes = {same_code[index][0] for index in failures}  # each by its first row
        passed = {code: PASS in map(column.__getitem__, same_code[code]) for code in codes}
        flaky_on = {c for c in codes if verdict_of("F", passed=passed[c]) is Verdict.FLAKY}
        flaky_on.update(same_code[row][0] for row in failures if self.rows[row].purpose == VERDICT)
        return [index for index in failures if same_code[index][0] in flaky_on]

    def release(self, column: bytes, flakes: Sequence[int], end: int | None = None) -> int | None:
        """The row, between the last of `flakes` and `end`, at which a test had earned release."""
        rows = self.rows
        # Passes prove a fix only on other source: another environment is no fix. And what only
        # detection exposed may pass for ever in the collected order, so it takes rounds to clear.
        unfixed = {rows[index].code[:2] for index in flakes}
        needs_rounds = all(rows[index].detection for index in flakes)
        streak = 0
        for index in range(flakes[-1] + 1, len(rows) if end is None else end):
            if column[index] == FAIL:
                streak = 0
            elif column[index] == PASS and rows[index].code[:2] not in unfixed:
                streak += rows[index].detection or not needs_rounds
                if streak == PASSES_TO_RELEASE:
                    return index
        return None

    def resolved(self, column: bytes, flakes: Sequence[int]) -> int | None:
        """The row at which it earned release, unless the checkout is back at code that flaked."""
        row = self.release(column, flakes)
        if row is None or any(self.is_checked_out(self.rows[index].run) for index in flakes):
            return None
        return row

    def is_checked_out(self, run: RunFacts) -> bool:
        lineage, source = self.scope.lineage, self.scope.source
        may_be = lineage is None or lineage.head in (None, run.commit)
        return may_be and source is not None and source() == run.source

    def is_held(self, test: int) -> bool:
        """Whether it flaked, and has not earned release since."""
        column = self.column(test)
        if flakes := self.flakes(column):
            return self.resolved(column, flakes) is None
        if (run := self.flaked_in_a_copy(test)) is None:
            return False
        later = (n for n, row in enumerate(self.rows) if row.detection and row.run.at > run.at)
        return sum(column[index] == PASS for index in later) < PASSES_TO_RELEASE

    def flaked_in_a_copy(self, test: int) -> RunFacts | None:
        """The last `verify` or `fix` that saw it flake. Their executions are in no row."""
        found = reversed(self.findings.get(test, ()))
        flaky = (one.run for one in found if one.verdict == Verdict.FLAKY.value)
        return next((run for run in flaky if run.kind in evidence.DIAGNOSING_KINDS), None)

    def held_as_flaky(self) -> set[str]:
        return {self.tests[t] for t in {*self.failed_tests(), *self.findings} if self.is_held(t)}

    def clean_rounds(self, except_run: str | None) -> dict[str, int]:
        """Passes in rounds, for each test that has some and never failed."""
        rounds = as_int(
            bytes(255 if r.purpose == _ROUND and r.run.uid != except_run else 0 for r in self.rows)
        )
        counts = {}
        for test in {*range(self.width), *self.scattered} - self.failed_tests():
            cells = as_int(self.column(test)) & rounds
            if passes := cells.to_bytes(len(self.rows), "little").count(PASS):
                counts[self.tests[test]] = passes
        return counts

    def finding(self, test: int) -> tuple[RunFacts, Finding] | None:
        """The newest finding worth showing. One without a cause never hides a diagnosed one."""
        found = self.findings.get(test, [])
        for one in reversed([one for one in found if evidence.names_cause(one.cause)] or found):
            return one.run, packing.unpack_finding(self.tests[test], one.body)
        return None

    def _load(self, where: str, *values: Any) -> None:
        rows = self._database.rows
        verdicts: dict[int, dict[int, str]] = defaultdict(dict)
        findings: dict[int, list[tuple[int, str, str | None, bytes]]] = defaultdict(list)
        for run, test, verdict, cause, body in rows(
            "SELECT run, test, verdict, cause, body FROM findings JOIN runs ON runs.id = run"
            f" WHERE {where}",
            *values,
        ):
            verdicts[run][test] = verdict
            if evidence.is_worth_showing(verdict, cause):
                findings[run].append((test, verdict, cause, body))
        traces: dict[int, list[StoredTrace]] = defaultdict(list)
        for run, _, *columns in sorted(
            rows(
                "SELECT run, position, purpose, forked + parallel, passed, failed, outcomes,"
                " traces.id, repeats FROM traces JOIN runs ON runs.id = run"
                f" WHERE {where} AND purpose <> ?",
                *values,
                Purpose.PROBE.value,
            )
        ):
            traces[run].append(StoredTrace(*columns))
        for columns_of_run in rows(
            "SELECT id, uid, kind, started_at, finished_at, commit_sha, fingerprint, environment,"
            f" branch, pipeline, ci_run, code_changed, project FROM runs WHERE {where}"
            " ORDER BY started_at, id",
            *values,
        ):
            facts = RunFacts(*columns_of_run)
            if not self.scope.has_project(facts.project):
                continue
            if self.scope.lineage and not self.scope.lineage.includes(facts):
                self.on_other_branches.append(facts)
                continue
            self.runs.append(facts)
            only_diagnoses = facts.kind in evidence.DIAGNOSING_KINDS
            if only_diagnoses or self._add_run(facts, traces[facts.id], verdicts[facts.id]):
                for test, verdict, cause, body in findings[facts.id]:
                    stored = StoredFinding(facts, verdict, cause, body)
                    self.findings.setdefault(test, []).append(stored)

    def _add_run(self, run: RunFacts, traces: list[StoredTrace], verdicts: dict[int, str]) -> bool:
        """Add the run's rows, and say whether it is evidence."""
        code = evidence.code_of(run.uid, run.commit, run.fingerprint, run.environment)
        dropped = _reason_to_drop(run, traces)
        if dropped:
            self.dropped.append(dropped)
        unchecked = run.kind in evidence.CONTROLLED_KINDS and run.finished_at is None
        cleared = set(evidence.cleared_by(verdicts))
        for trace in traces:
            doubted = unchecked and evidence.needs_control(trace)
            table = _IGNORED if dropped else _DOUBTED if doubted else _PLAIN
            for attempt, stored in enumerate(self._layers(trace)):
                row = Row(run, code, trace.purpose, trace.purpose == _ROUND, [(trace.id, attempt)])
                if isinstance(stored, dict):
                    self._scatter(
                        row, {t: _weighed(t, table[c], cleared) for t, c in stored.items()}
                    )
                    continue
                cells = bytearray(stored.translate(table))
                for test in cleared.intersection(failures_in(cells)):
                    cells[test] = LEFT_OUT
                self._add_row(row, bytes(cells))
        flaky = [test for test, verdict in verdicts.items() if verdict == Verdict.FLAKY.value]
        if flaky and not dropped:
            self._scatter(Row(run, code, VERDICT, True, []), dict.fromkeys(flaky, FAIL))
        return not dropped

    def _layers(self, trace: StoredTrace) -> Iterator[bytes | dict[int, int]]:
        """The cells of each test's first execution in the trace, then of its second, and so on."""
        firsts, repeats = zlib.decompress(trace.outcomes), zlib.decompress(trace.repeats)
        layers: dict[int, dict[int, int]] = defaultdict(dict)
        if repeats:
            packed = self._database.value("SELECT sequence FROM traces WHERE id = ?", trace.id)
            later_cells, seen = iter(repeats), Counter[int]()
            for (test,) in struct.iter_unpack("<I", zlib.decompress(packed)):
                if seen[test] or not firsts:
                    layers[seen[test]][test] = next(later_cells)
                seen[test] += 1
        yield layers.pop(0, firsts)
        yield from () if trace.purpose == _ROUND else layers.values()

    def _scatter(self, row: Row, cells: dict[int, int]) -> None:
        for test, cell in cells.items():
            self.scattered[test].append((len(self.rows), cell))
        self.rows.append(row)
        self._lines.append(b"")

    def _add_row(self, row: Row, cells: bytes) -> None:
        # Workers and the parts of an import share a row, or the grid would be mostly empty.
        last = self.rows[-1] if self.rows else None
        if last and last.run is row.run and last.purpose == row.purpose and self._lines[-1]:
            earlier = self._lines[-1]
            if not as_int(earlier.translate(_PRESENT)) & as_int(cells.translate(_PRESENT)):
                both = as_int(earlier) | as_int(cells)
                self._lines[-1] = both.to_bytes(max(len(earlier), len(cells)), "little")
                last.sources.extend(row.sources)
                return
        self.rows.append(row)
        self._lines.append(cells)


def _weighed(test: int, cell: int, cleared: set[int]) -> int:
    return LEFT_OUT if cell == FAIL and test in cleared else cell


def as_int(cells: bytes) -> int:
    """Cells as one number, on which `&` and `|` work a whole line at once."""
    return int.from_bytes(cells, "little")


def _reason_to_drop(run: RunFacts, traces: list[StoredTrace]) -> DroppedRun | None:
    reason = "code-changed"
    if not run.code_changed:
        reason, traces = "outage", [trace for trace in traces if trace.purpose == _ORDINARY]
        if not evidence.is_outage(traces):
            return None
    return DroppedRun(run, reason, sum(t.passed for t in traces), sum(t.failed for t in traces))
