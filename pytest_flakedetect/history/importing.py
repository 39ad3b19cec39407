"""Store results that came from elsewhere as one run: in bulk, whole or not at all, and once."""

from __future__ import annotations

import hashlib
import json
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_flakedetect.history import packing
from pytest_flakedetect.history.database import Database
from pytest_flakedetect.history.names import BulkNames
from pytest_flakedetect.history.store import History
from pytest_flakedetect.history.traces import write_columns
from pytest_flakedetect.model import Execution, Failure, Outcome, Provenance, Purpose

KIND = "import"
# The JUnit property in which our own reports give their run's uid.
RUN_PROPERTY = "flakedetect.run"
_OWN_RUN = f"{RUN_PROPERTY}="
_TIE_STEP_SECONDS = 1e-5


class Batch(NamedTuple):
    """Executions in order, as columns: an object for each would cost more than parsing them."""

    tests: Sequence[str]
    outcomes: bytes
    seconds: Sequence[float]
    failures: Mapping[int, Failure]  # by position

    @classmethod
    def of(cls, executions: Sequence[Execution]) -> Batch:
        return cls(
            [each.test for each in executions],
            bytes(each.outcome for each in executions),
            [each.seconds for each in executions],
            {n: each.failure for n, each in enumerate(executions) if each.failure},
        )

    def executions(self) -> Iterator[Execution]:
        for n, test in enumerate(self.tests):
            yield Execution(test, Outcome(self.outcomes[n]), self.seconds[n], self.failures.get(n))

    def pick(self, positions: Sequence[int]) -> Batch:
        return Batch(
            [self.tests[n] for n in positions],
            bytes([self.outcomes[n] for n in positions]),
            [self.seconds[n] for n in positions],
            {new: self.failures[n] for new, n in enumerate(positions) if n in self.failures},
        )


class Added(NamedTuple):
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    already_there: bool = False


def key_of_run(uid: str) -> str:
    """The key for a report of one of our own runs. Both then have one uid, and so count once."""
    return _OWN_RUN + uid


def run_uid(provenance: Provenance, key: str) -> str:
    if key.startswith(_OWN_RUN):
        return key.removeprefix(_OWN_RUN)
    identity = json.dumps([KIND, *provenance.code, provenance.ci_run, key])
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def store_results(
    history: History,
    batches: Iterable[Batch],
    provenance: Provenance,
    key: str,
    started_at: float | None = None,
    details: Mapping[str, Any] | None = None,
) -> Added:
    """Add one run, unless this `key` is stored for the same code and CI run.

    A test's first execution is an ordinary one, and each later one a retry. If `batches` raises,
    nothing is added. It is read under the write lock, so it should not wait for a network.
    """
    uid = run_uid(provenance, key)
    database = history.database
    with history.writing():
        if database.value("SELECT id FROM runs WHERE uid = ?", uid) is not None:
            return Added(already_there=True)
        began = _after_ties(database, time.time() if started_at is None else started_at)
        history.start_run(provenance, KIND, details, uid=uid, started_at=began)
        ((run, repo),) = database.rows("SELECT id, repo FROM runs WHERE uid = ?", uid)
        added = _write_batches(database, history.bulk_names(repo), run, uid, batches)
        if added == Added():
            database.execute("DELETE FROM runs WHERE id = ?", run)
        else:
            database.execute("UPDATE runs SET finished_at = started_at WHERE id = ?", run)
        return added


def _after_ties(database: Database, moment: float) -> float:
    """Runs sort by time, so those with one timestamp are set apart in the order of import."""
    nearby = database.rows(
        "SELECT started_at FROM runs WHERE started_at >= ? AND started_at < ?", moment, moment + 1
    )
    taken = {began for (began,) in nearby}
    while moment in taken:
        moment += _TIE_STEP_SECONDS
    return moment


def _write_batches(
    database: Database, names: BulkNames, run: int, uid: str, batches: Iterable[Batch]
) -> Added:
    attempts = array("I")  # so far, by test number
    position = total = passed = failed = 0
    for batch in batches:
        numbers = names.intern(batch.tests)
        attempts.frombytes(bytes(attempts.itemsize * (names.count - len(attempts))))
        for attempt, positions in _by_attempt(numbers, attempts):
            whole = len(positions) == len(numbers)
            part = batch if whole else batch.pick(positions)
            write_columns(
                database,
                run,
                f"{uid}-{position}",
                position,
                Purpose.RETRY if attempt else Purpose.ORDINARY,
                numbers if whole else [numbers[n] for n in positions],
                part.outcomes,
                part.seconds,
                part.failures,
            )
            position += 1
        total += len(numbers)
        passed += batch.outcomes.count(Outcome.PASSED)
        failed += sum(map(batch.outcomes.count, packing.FAILED_CELLS))
    return Added(passed, failed, total - passed - failed)


def _by_attempt(numbers: list[int], attempts: array[int]) -> Sequence[tuple[int, Sequence[int]]]:
    """The positions of first attempts, of second ones and so on. Updates `attempts`."""
    if numbers:
        # The usual batch: no repeats, and the order in which its tests were first numbered.
        start, stop = numbers[0], numbers[0] + len(numbers)
        if numbers == list(range(start, stop)) and not any(attempts[start:stop]):
            attempts[start:stop] = array("I", [1]) * len(numbers)
            return [(0, range(len(numbers)))]
    positions = defaultdict(list)
    for position, number in enumerate(numbers):
        positions[attempts[number]].append(position)
        attempts[number] += 1
    return sorted(positions.items())
