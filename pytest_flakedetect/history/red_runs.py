"""What the history knows of the runs in which a test failed, beyond their traces."""

from __future__ import annotations

import hashlib
import json
import os
import platform
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pytest_flakedetect.history.store import History
from pytest_flakedetect.model import Verdict
from pytest_flakedetect.redaction import options_with_references

OPTIONS = "own_options"  # in a run's details
_RUNS_TO_SEARCH = 200

Options = Sequence[Sequence[str]]  # each one's words


class RedRun(NamedTuple):
    kind: str
    started_at: float
    beside: Mapping[str, Sequence[str]]  # by failed test, those that other workers ran meanwhile


def run_of(history: History, trace: str) -> RedRun | None:
    with history.database.reading() as exists:
        query = "SELECT kind, started_at, details FROM runs JOIN traces ON runs.id = run"
        rows = history.database.rows(f"{query} WHERE traces.uid = ?", trace) if exists else []
    for kind, started_at, details in rows:
        return RedRun(kind, started_at, json.loads(details).get("beside", {}))
    return None


def sealed(path: str, options: Options) -> dict[str, Any] | None:
    """Options can load code, so they hold only for this very file on this machine."""
    try:
        identity = [platform.node(), os.path.realpath(path), os.stat(path).st_ino, options]
    except OSError:
        return None
    return {"words": options, "seal": hashlib.sha256(json.dumps(identity).encode()).hexdigest()}


def own_options(history: History, names: Sequence[str]) -> Options:
    """The pytest options of the latest run here that saw such a test fail, or else of any."""
    database = history.database
    ranked: list[tuple[bool, int, float, Options]] = []
    for repo in history.repos():
        with history.reading(repo) as known:
            assert known is not None
            tests = {n for test, n in known.numbers.items() if any(x in test for x in names)}
            for run, kind, started_at, details, passes in database.rows(
                "SELECT id, kind, started_at, details, (SELECT MAX(passed) FROM traces WHERE run ="
                " runs.id) FROM runs WHERE repo = ? AND details LIKE ? ORDER BY id DESC LIMIT ?",
                known.repo,
                f"%{OPTIONS}%",
                _RUNS_TO_SEARCH,
            ):
                stored = json.loads(details).get(OPTIONS)
                options = stored.get("words", []) if isinstance(stored, dict) else []
                if not stored or stored != sealed(history.path, options):
                    continue
                seen = database.rows(
                    "SELECT test, phase FROM failed_executions JOIN traces ON traces.id = trace"
                    " JOIN failures ON failures.id = failure WHERE run = ?"
                    " UNION SELECT test, verdict FROM findings WHERE run = ?",
                    run,
                    run,
                )
                weight = _weight({word for test, word in seen if test in tests})
                if weight > 0 or kind != "why":  # what was merely tried on a test must not stick
                    ranked.append((bool(passes), weight, started_at, options))
    return options_with_references(max(ranked)[-1]) if ranked else []


def _weight(seen: set[str]) -> int:
    """From a test's verdicts and failing phases. A missing option breaks it, or its set-up."""
    if seen & {Verdict.FLAKY.value, Verdict.FRAGILE.value}:
        return 2
    if Verdict.BROKEN.value in seen or "setup" in seen:
        return -1
    return int("call" in seen)
