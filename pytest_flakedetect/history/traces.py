"""Traces and their failures, to and from their rows."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from pytest_flakedetect.history import packing
from pytest_flakedetect.history.database import Database
from pytest_flakedetect.history.names import Names
from pytest_flakedetect.history.old_secrets import learn_while_reading
from pytest_flakedetect.model import Failure, Outcome, Purpose, Trace
from pytest_flakedetect.redaction import redact_failure


def write_trace(database: Database, names: Names, run: int, trace: Trace) -> None:
    """Store the trace after the run's others, or in the place of the one with its uid."""
    position = database.value("SELECT position FROM traces WHERE uid = ?", trace.uid)
    if position is None:
        position = database.value(
            "SELECT COALESCE(MAX(position), -1) + 1 FROM traces WHERE run = ?", run
        )
    else:
        delete_trace(database, trace.uid)
    executions = trace.executions
    numbers = names.intern([execution.test for execution in executions])
    cells = bytes(map(packing.cell_of, executions))
    seconds = [execution.seconds for execution in executions]
    trace_id = database.insert(
        "traces",
        uid=trace.uid,
        run=run,
        position=position,
        purpose=trace.purpose.value,
        round=trace.round,
        conditions=urlencode(trace.conditions),
        worker=trace.worker,
        forked=int(trace.forked),
        parallel=int(trace.parallel),
        passed=cells.count(Outcome.PASSED),
        failed=sum(map(cells.count, packing.FAILED_CELLS)),
        **packing.pack_columns(numbers, cells, seconds)._asdict(),
    )
    database.execute_many(
        "INSERT INTO failed_executions (trace, position, test, cell, failure)"
        " VALUES (?, ?, ?, ?, ?)",
        [
            (trace_id, index, numbers[index], cells[index], _intern(database, execution.failure))
            for index, execution in enumerate(executions)
            if execution.failure is not None or cells[index] in packing.FAILED_CELLS
        ],
    )


def write_columns(
    database: Database,
    run: int,
    uid: str,
    position: int,
    purpose: Purpose,
    numbers: Sequence[int],
    cells: bytes,
    seconds: Sequence[float],
    failures: Mapping[int, Failure],
) -> None:
    """Store a new trace that has no conditions or worker, without an object for each execution."""
    trace_id = database.insert(
        "traces",
        uid=uid,
        run=run,
        position=position,
        purpose=purpose.value,
        worker="",
        forked=0,
        parallel=0,
        passed=cells.count(Outcome.PASSED),
        failed=sum(map(cells.count, packing.FAILED_CELLS)),
        **packing.pack_columns(numbers, cells, seconds, level=1)._asdict(),
    )
    ids = {failure: _intern(database, failure) for failure in dict.fromkeys(failures.values())}
    database.execute_many(
        "INSERT INTO failed_executions (trace, position, test, cell, failure)"
        " VALUES (?, ?, ?, ?, ?)",
        [
            (trace_id, n, numbers[n], cell, ids[failures[n]] if n in failures else None)
            for n, cell in enumerate(cells)
            if cell in packing.FAILED_CELLS
        ],
    )


def delete_trace(database: Database, uid: str) -> None:
    database.execute("DELETE FROM traces WHERE uid = ?", uid)


def _intern(database: Database, failure: Failure | None) -> int | None:
    if failure is None:
        return None
    failure = redact_failure(failure)
    values = [getattr(failure, name) for name in Failure.__dataclass_fields__]
    digest = hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]
    known: int | None = database.value("SELECT id FROM failures WHERE digest = ?", digest)
    return known or database.insert(
        "failures",
        digest=digest,
        phase=failure.phase,
        kind=failure.kind,
        location=failure.location,
        message=failure.message,
        shared_fixture=failure.shared_fixture,
        traceback=packing.pack_json(failure.traceback),
    )


def read_trace(database: Database, names: Names, trace_id: int) -> Trace:
    learn_while_reading(database)
    stored = {
        position: Failure(phase, kind, location, message, packing.unpack_json(traceback), fixture)
        for position, phase, kind, location, message, traceback, fixture in database.rows(
            "SELECT position, phase, kind, location, message, traceback, shared_fixture"
            " FROM failed_executions JOIN failures ON failures.id = failure WHERE trace = ?",
            trace_id,
        )
    }
    redacted = {failure: redact_failure(failure) for failure in set(stored.values())}
    failures = {position: redacted[failure] for position, failure in stored.items()}
    uid, purpose, number, conditions, worker, forked, parallel, *blobs = database.rows(
        "SELECT uid, purpose, round, conditions, worker, forked, parallel,"
        " outcomes, repeats, sequence, durations FROM traces WHERE id = ?",
        trace_id,
    )[0]
    return Trace(
        packing.unpack_executions(packing.Packed(*blobs), names.by_number, failures),
        Purpose(purpose),
        packing.unpack_conditions(conditions),
        round=number,
        worker=worker,
        forked=bool(forked),
        parallel=bool(parallel),
        uid=uid,
    )
