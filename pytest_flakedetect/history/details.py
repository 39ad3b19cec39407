"""What the timeline leaves in the file until one test is looked at, and the last report."""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import PureWindowsPath
from typing import NamedTuple

from pytest_flakedetect.history import packing
from pytest_flakedetect.history.database import Database
from pytest_flakedetect.history.old_secrets import learn_while_reading
from pytest_flakedetect.history.store import History
from pytest_flakedetect.history.timeline import Row
from pytest_flakedetect.model import Conditions, Failure, Replay
from pytest_flakedetect.redaction import redact, redact_failure


class Located(NamedTuple):
    """One execution's place in its trace."""

    trace: int
    position: int
    seconds: float
    conditions: Conditions
    earlier: bytes  # the tests that ran before it, packed as a sequence

    def ran_after(self, test: int) -> bool:
        return _position(self.earlier, test, 0) is not None


class StoredFailure(NamedTuple):
    trace: int
    position: int
    failure: Failure  # without its traceback
    id: int


def locate(history: History, test: int, rows: Sequence[Row]) -> list[Located | None]:
    """The test's execution in each row. None where it has none, or the run is gone by now."""
    with history.database.reading() as exists:
        return [_locate(history.database, test, row) if exists else None for row in rows]


def _locate(database: Database, test: int, row: Row) -> Located | None:
    for trace, attempt in row.sources:
        for sequence, durations, text in database.rows(
            "SELECT sequence, durations, conditions FROM traces WHERE id = ?", trace
        ):
            order = zlib.decompress(sequence)
            if (position := _position(order, test, attempt)) is not None:
                start = position * 4
                needed = zlib.decompressobj().decompress(durations, start + 4)
                seconds = round(struct.unpack_from("<f", needed, start)[0], 6)
                return Located(
                    trace, position, seconds, packing.unpack_conditions(text), order[:start]
                )
    return None


def _position(sequence: bytes, test: int, attempt: int) -> int | None:
    needle, start = struct.pack("<I", test), -1
    while (start := sequence.find(needle, start + 1)) >= 0:
        if start % 4 == 0:
            if attempt == 0:
                return start // 4
            attempt -= 1
    return None


def failures_of(history: History, test: int, traces: Collection[int]) -> list[StoredFailure]:
    """The test's failures in these traces, which must all be of one repository."""
    with history.database.reading() as exists:
        if not exists:
            return []
        learn_while_reading(history.database)
        rows = history.database.rows(
            "SELECT trace, position, failures.id, phase, kind, location, message"
            " FROM failed_executions JOIN failures ON failures.id = failure WHERE test = ?",
            test,
        )
    redacted = cache(redact_failure)  # most failures recur
    return [
        StoredFailure(trace, position, redacted(Failure(*fields)), failure_id)
        for trace, position, failure_id, *fields in rows
        if trace in traces
    ]


def traceback_of(history: History, failure_id: int) -> str:
    with history.database.reading() as exists:
        sql = "SELECT traceback FROM failures WHERE id = ?"
        packed = exists and history.database.value(sql, failure_id)
        return redact(str(packing.unpack_json(packed))) if packed else ""


def saved_replay(history: History, ids_file: str) -> Replay | None:
    """The replay whose long list was saved under this name, which is a digest of the list."""
    with history.database.reading() as exists:
        rows = (
            history.database.rows("SELECT body FROM findings ORDER BY run DESC") if exists else []
        )
    name = PureWindowsPath(ids_file).name  # takes either system's separators
    replays = (packing.unpack_finding("", body).replay for (body,) in rows)
    return next((r for r in replays if r and PureWindowsPath(r.ids_file or "").name == name), None)


def hunts_for(history: History, repo: str, test: str) -> set[int]:
    """The runs of `flakedetect why` about this test."""
    with history.reading(repo) as names:
        sql = "SELECT id, details FROM runs WHERE repo = ? AND kind = 'why'"
        rows = history.database.rows(sql, names.repo) if names else []
    return {run for run, stored in rows if json.loads(stored).get("test") == test}


def last_report(history: History, repo: str, scope: str) -> tuple[float, list[str]] | None:
    """When the last report with these filters was made, and the tests it held as flaky."""
    with history.reading(repo) as names:
        rows = names and history.database.rows(
            "SELECT made_at, flaky FROM last_reports WHERE repo = ? AND scope = ?",
            names.repo,
            scope,
        )
        return (rows[0][0], packing.unpack_json(rows[0][1])) if rows else None


def note_report(history: History, repo: str, scope: str, at: float, flaky: list[str]) -> None:
    with history.database.writing():
        history.database.execute(
            "INSERT INTO last_reports (repo, scope, made_at, flaky)"
            " SELECT id, ?, ?, ? FROM repos WHERE name = ? ON CONFLICT (repo, scope)"
            " DO UPDATE SET made_at = excluded.made_at, flaky = excluded.flaky",
            scope,
            at,
            packing.pack_json(flaky),
            repo,
        )
