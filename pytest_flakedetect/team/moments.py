"""Times as web services write them."""

from __future__ import annotations

from datetime import datetime, timezone

from pytest_flakedetect.team.importers.values import moment_of


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_at(written: str | None) -> float | None:
    return moment_of(written) if written else None
