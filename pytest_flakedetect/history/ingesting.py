"""Store dated results as runs: all or none, and once.

The history orders runs, not single executions. So a test that comes again starts another run,
and so does a long pause, and each run begins at its earliest result.
"""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pytest_flakedetect.history.importing import Batch
from pytest_flakedetect.history.spellings import unify
from pytest_flakedetect.history.store import History
from pytest_flakedetect.history.traces import write_columns
from pytest_flakedetect.model import Execution, Finding, Provenance, Purpose

KIND = "ingest"
PAUSE_SECONDS = 3600
# Further repeats of a test share the last run or trace, in order, or they would hog the lock.
_MOST_REPEATS = 200


class Result(NamedTuple):
    ran_at: float
    execution: Execution
    purpose: Purpose = Purpose.ORDINARY


def ingest(history: History, provenance: Provenance, key: str, results: Iterable[Result]) -> int:
    """The number of results added: 0 if the repository has this `key`. Committed on return."""
    digest = _digest(provenance, key)
    ordered = sorted(results, key=lambda result: result.ran_at)
    runs = [run for sitting in _sittings(ordered) for run in _runs(sitting)]
    database = history.database
    with history.writing():
        if database.value("SELECT id FROM runs WHERE uid = ?", f"{digest}-0") is not None:
            return 0
        repo = history.intern_repo(provenance.repo)
        node_ids = unify(history, repo, {result.execution.test for result in ordered})
        names = history.bulk_names(repo)
        for number, traces in enumerate(runs):
            uid = f"{digest}-{number}"
            began = min(trace[0].ran_at for trace in traces)
            history.start_run(provenance, KIND, uid=uid, started_at=began)
            run = database.value("SELECT id FROM runs WHERE uid = ?", uid)
            for position, trace in enumerate(traces):
                tests, cells, seconds, failures = Batch.of([result.execution for result in trace])
                place = (run, f"{uid}-{position}", position, trace[0].purpose)
                numbers = names.intern([node_ids.get(test, test) for test in tests])
                write_columns(database, *place, numbers, cells, seconds, failures)
            ended = max(trace[-1].ran_at for trace in traces)
            database.execute("UPDATE runs SET finished_at = ? WHERE id = ?", ended, run)
    return len(ordered)


def add_findings(
    history: History,
    provenance: Provenance,
    key: str,
    ran_at: float,
    findings: Sequence[Finding],
    counts: bool,
) -> int:
    """Add them to the run that `key` brought, or to one of their own. Returns how many are new."""
    digest = _digest(provenance, key)
    with history.writing():
        unify(history, history.intern_repo(provenance.repo), [one.test for one in findings])
        uid = f"{digest}-0"
        if not counts or history.database.value("SELECT id FROM runs WHERE uid = ?", uid) is None:
            kind = KIND if counts else "diagnosis"
            uid = history.start_run(provenance, kind, uid=f"{digest}-{kind}", started_at=ran_at)
        rows = history.database.rows(
            "SELECT name FROM findings JOIN runs ON runs.id = run"
            " JOIN tests ON tests.repo = runs.repo AND number = test WHERE uid = ?",
            uid,
        )
        known = {name for (name,) in rows}
        new = {one.test: one for one in findings if one.test not in known}
        if new:
            history.finish_run(uid, list(new.values()))
    return len(new)


def _digest(provenance: Provenance, key: str) -> str:
    return hashlib.sha256(json.dumps([KIND, provenance.repo, key]).encode()).hexdigest()[:32]


def _sittings(results: Sequence[Result]) -> Iterator[Sequence[Result]]:
    start = 0
    for index, (earlier, later) in enumerate(pairwise(results), 1):
        if later.ran_at - earlier.ran_at > PAUSE_SECONDS:
            yield results[start:index]
            start = index
    yield results[start:]


def _runs(results: Sequence[Result]) -> list[list[list[Result]]]:
    """Each run's traces. A retry or a round stays in the run of its test's last execution."""
    places: dict[str, tuple[int, int]] = {}
    runs: dict[int, dict[tuple[int, str], list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        run = trace = 0
        if result.execution.test in places:
            run, trace = places[result.execution.test]
            if result.purpose is Purpose.ROUND:
                trace += 1  # a repeat within one round would be no evidence
            elif result.purpose is Purpose.RETRY:
                trace += trace < _MOST_REPEATS
            elif run < _MOST_REPEATS:
                run, trace = run + 1, 0
        places[result.execution.test] = run, trace
        runs[run][trace, result.purpose.value].append(result)
    return [list(map(traces.__getitem__, sorted(traces))) for traces in runs.values()]
