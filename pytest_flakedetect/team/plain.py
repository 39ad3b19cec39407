"""Query results as JSON values."""

from __future__ import annotations

from dataclasses import is_dataclass
from datetime import date, datetime
from typing import Any

from pytest_flakedetect.model import Finding, Note, Replay
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.team.scores.results import Detail, Score
from pytest_flakedetect.team.scores.states import State

_PLAIN = (str, int, float, type(None))


def with_state(figures: Score | Detail, state: State) -> dict[str, Any]:
    """An entry of `top`, or all of `show`."""
    fields: dict[str, Any] = plain(figures)
    return fields | state_fields(state)


def state_fields(state: State) -> dict[str, Any]:
    names = ("state", "summary", "advice", "steps", "patch", "failing_now", "victims")
    fields = {
        name: plain(getattr(state, name)) for name in (*names, "is_explained", "predates_change")
    }
    return fields | {"quarantine_status": state.quarantine}


def plain(value: Any) -> Any:
    """Any result, or list of results, as JSON values. Times are ISO 8601, in UTC."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Note):
        return str(value)
    if isinstance(value, Replay):
        return command(value)
    if isinstance(value, Finding):
        names = ("culprits", "state", "notes", "runs", "failures", "where")
        return {"verdict": value.verdict.value, "conditions": dict(value.conditions)} | {
            n: plain(getattr(value, n)) for n in names
        }
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if is_dataclass(value):
        fields: dict[str, Any] = {
            n: f if isinstance(f, _PLAIN) else plain(f) for n, f in vars(value).items()
        }
        return fields.pop("score") | fields if isinstance(value, Detail) else fields
    return [plain(item) for item in value]
