"""Forget old runs, and give their space back."""

from __future__ import annotations

from typing import NamedTuple

from pytest_flakedetect.history.store import History


class Pruned(NamedTuple):
    removed: int  # runs
    kept: int


def count_runs(history: History, before: float, repo: str | None = None) -> Pruned:
    """What `prune` would do."""
    where, values = _selection(before, repo)
    with history.database.reading() as exists:
        if not exists:
            return Pruned(0, 0)
        old = history.database.value(f"SELECT COUNT(*) FROM runs WHERE {where}", *values)
        return Pruned(old, history.database.value("SELECT COUNT(*) FROM runs") - old)


def prune(history: History, before: float, repo: str | None = None) -> Pruned:
    """Test names stay: their numbers are positions in every trace that is kept."""
    counts = count_runs(history, before, repo)
    if counts.removed:
        where, values = _selection(before, repo)
        database = history.database
        with history.writing():
            database.execute(f"DELETE FROM runs WHERE {where}", *values)
            database.execute(
                "DELETE FROM failures WHERE NOT EXISTS"
                " (SELECT 1 FROM failed_executions WHERE failure = failures.id)"
            )
        database.reclaim_space("runs", "traces", "findings", "failed_executions", "failures")
    return counts


def _selection(before: float, repo: str | None) -> tuple[str, list[object]]:
    if repo is None:
        return "started_at < ?", [before]
    return "started_at < ? AND repo IN (SELECT id FROM repos WHERE name = ?)", [before, repo]
