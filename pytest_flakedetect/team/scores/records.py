"""Cut the timeline into each test's record.

A history holds millions of executions, so Python only loops over a test's failures. All else is
done on whole lines and columns of bytes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import compress, islice, pairwise
from operator import itemgetter

from pytest_flakedetect.history.evidence import Code, failures_in
from pytest_flakedetect.history.timeline import (
    AS_EVIDENCE,
    FAIL,
    PASS,
    VERDICT,
    Timeline,
    as_int,
)
from pytest_flakedetect.model import Purpose
from pytest_flakedetect.team.scores.formulas import BREAK

FLAKY = 4  # beside PASS and FAIL in a commit's cell
_ONLY_FLAKY = bytes(c & FLAKY for c in range(256))


class Layout:
    """What all records of one timeline share."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.rows = rows = timeline.rows
        self.times = [row.run.at for row in rows]
        self.ordinary = as_int(bytes(0 if row.detection else 255 for row in rows))
        self.rounds = as_int(
            bytes(255 if row.purpose == Purpose.ROUND.value else 0 for row in rows)
        )
        self.retries = as_int(
            bytes(255 if row.purpose == Purpose.RETRY.value else 0 for row in rows)
        )
        branches: dict[str | None, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            branches[row.run.branch].append(index)
        self.before_on_branch = {
            later: earlier for indexes in branches.values() for earlier, later in pairwise(indexes)
        }
        order = [index for indexes in branches.values() for index in (*indexes, len(rows))]
        self._by_branch = itemgetter(*order) if len(branches) > 1 else None
        self.commits: dict[str, int] = {}  # each with its first row
        for index, row in enumerate(rows):
            if row.run.commit:
                self.commits.setdefault(row.run.commit, index)

    def by_branch(self, column: bytes) -> bytes:
        """The outcomes of each branch in turn, with a BREAK between."""
        ordered = bytes(self._by_branch(column + BREAK)) if self._by_branch else column
        return ordered.translate(None, b"\0")

    def commit_cells(self, test: int) -> bytes:
        """One cell a commit: any of PASS, FAIL and FLAKY. It serves many tests at little cost."""
        width = self.timeline.width
        if test not in self.timeline.scattered:
            return self._summary[0][test::width] if test < width else bytes(len(self.commits))
        by_commit = self._by_commit(test)
        return bytes(by_commit.get(commit, 0) for commit in self.commits)

    def _by_commit(self, test: int) -> dict[str | None, int]:
        """What `_summary` works out for the whole grid, for a test with scattered cells."""
        timeline = self.timeline
        cells = (
            enumerate(timeline.column(test)) if test < timeline.width else timeline.scattered[test]
        )
        seen: dict[Code, int] = defaultdict(int)
        for row, cell in cells:
            if AS_EVIDENCE[cell]:
                seen[self.rows[row].code] |= (
                    PASS | FAIL if self.rows[row].purpose == VERDICT else cell
                )
        by_commit: dict[str | None, int] = defaultdict(int)
        for code, bits in seen.items():
            by_commit[code[0] or None] |= bits | FLAKY if bits == PASS | FAIL else bits
        return by_commit

    def commit_counts(self, test: int) -> tuple[int, int]:
        """The commits on which the test was flaky, and those with any evidence."""
        cells = self.commit_cells(test)
        return cells.translate(_ONLY_FLAKY).count(FLAKY), len(cells) - cells.count(0)

    def tests_with(self, bits: int) -> list[int]:
        scattered = self.timeline.scattered.keys() & (
            self.timeline.scattered if bits & PASS else self.timeline.failed_tests()
        )
        tests = {
            test for test in scattered if any(c & bits for c in self._by_commit(test).values())
        }
        return sorted(tests.union(t for t, cell in enumerate(self._summary[1]) if cell & bits))

    @cached_property
    def _summary(self) -> tuple[bytes, bytes]:
        """A line for each commit, and one for the whole timeline."""
        width, line = self.timeline.width, self.timeline.line
        ones = as_int(b"\1" * width)
        by_commit: dict[str | None, int] = dict.fromkeys([*self.commits, None], 0)
        overall = 0
        for code, indexes in self.timeline.rows_of_code.items():
            seen = 0
            for index in indexes:
                seen |= as_int(line(index).translate(AS_EVIDENCE))
            seen |= (seen & seen >> 1 & ones) << 2
            by_commit[code[0] or None] |= seen
            overall |= seen
        lines = (by_commit[commit].to_bytes(width, "little") for commit in self.commits)
        return b"".join(lines), overall.to_bytes(width, "little")


class Record:
    """One test's past. Each column has a cell for each row of the timeline."""

    def __init__(self, layout: Layout, test: int) -> None:
        self.layout = layout
        self.number = test
        self.id = layout.timeline.tests[test]
        self.cells = layout.timeline.column(test)
        self.evidence = self.cells.translate(AS_EVIDENCE)
        self.failures = list(failures_in(self.evidence))
        self.rounds = masked(self.evidence, layout.rounds)
        ordinary = masked(self.evidence, layout.ordinary)
        self.real = masked(self.evidence, layout.ordinary | layout.rounds)  # without verdicts
        # Shuffles are meant to provoke failures, so they would inflate an ordinary rate.
        self.basis = "rounds" if has_any(self.rounds) and not has_any(ordinary) else "ordinary"
        self.rated = ordinary if self.basis == "ordinary" else self.rounds
        self.after_edit: list[int] = []

    def possible_edits(self) -> Iterator[tuple[int, str, str]]:
        """Each failure that came first on its commit, with the commit that ran before, and it."""
        rows, rated, before = self.layout.rows, self.rated, self.layout.before_on_branch
        for index in self.failures:
            same_code = self.layout.timeline.same_code[index]
            if next(filter(rated.__getitem__, same_code), None) != index:
                continue
            earlier = before.get(index)
            while earlier is not None and not rated[earlier]:
                earlier = before.get(earlier)
            if earlier is None:  # a new branch follows whatever ran last
                earlier = len(rated[:index].rstrip(b"\0")) - 1
            old, new = rows[earlier].run.commit, rows[index].run.commit
            if earlier >= 0 and old and new and old != new:
                yield index, old, new

    def excuse(self, rows: list[int]) -> None:
        """Take these failures out of the rates."""
        rated = bytearray(self.rated)
        for index in rows:
            rated[index] = 0
        self.rated, self.after_edit = bytes(rated), rows

    @cached_property
    def flakes(self) -> list[int]:
        return self.layout.timeline.flakes(self.evidence)

    def probe_findings(self) -> int:
        """The flaky verdicts from runs in which only a probe saw it fail."""
        rows = self.layout.rows
        verdicts = {rows[index].run.id for index in self.failures}
        return len(verdicts - {rows[index].run.id for index in failures_in(self.real)})

    def release(self, flakes: int) -> int | None:
        """The row at which it earned release between this many flakes and the next."""
        timeline = self.layout.timeline
        return timeline.release(self.evidence, self.flakes[:flakes], self.flakes[flakes])

    def retried_share(self) -> float:
        """The share of its runs in which a failure was followed by a retry."""
        retries = masked(self.evidence, self.layout.retries)
        if not has_any(retries):
            return 0.0
        rows, evidence = self.layout.rows, masked(self.evidence, self.layout.ordinary)
        retried = set()
        for index in failures_in(evidence):
            later = index + 1
            while later < len(rows) and rows[later].run is rows[index].run:
                if retries[later]:
                    retried.add(rows[index].run.id)
                    break
                later += 1
        return len(retried) / max(1, retries.count(0) - evidence.count(0))

    def last(self, cell: int) -> int | None:
        """The row of its latest pass or failure. A verdict stands for a probe's failure."""
        index = self.evidence.rfind(cell)
        return None if index < 0 else index

    def failing_streak(self) -> int:
        passed = self.real.rfind(PASS)
        streak = self.real.count(FAIL, passed + 1)
        if streak and passed >= 0 and self.rounds[passed]:
            # Rounds on one code have no order in time: those of a bad hash seed may all come last.
            beside = self.layout.timeline.same_code[passed]
            streak -= sum(row > passed and self.rounds[row] == FAIL for row in beside)
        return streak


def masked(column: bytes, mask: int) -> bytes:
    if not mask:
        return bytes(len(column))
    return (as_int(column) & mask).to_bytes(len(column), "little")


def has_any(column: bytes) -> bool:
    return PASS in column or FAIL in column


def last_rows(column: bytes, limit: int) -> list[int]:
    """The latest rows that are not empty, newest first."""
    newest_first = range(len(column) - 1, -1, -1)
    return list(islice(compress(newest_first, column[::-1]), limit))
