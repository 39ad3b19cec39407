"""The body of POST /checkout: what a test's state takes from a checkout, which a server lacks."""

from __future__ import annotations

import json
import time
from dataclasses import asdict, dataclass
from datetime import date
from enum import Enum
from typing import Any

from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.team.scores import Triage
from pytest_flakedetect.team.scores.faults import FailingFixture
from pytest_flakedetect.team.scores.patches import Fix
from pytest_flakedetect.team.scores.results import Owner

_MOST_FIXES = 100


@dataclass(frozen=True)
class SeenMarker:
    marker: Marker
    holder: str | None
    since: date | None
    renewals: int


@dataclass(frozen=True)
class Snapshot:
    repo: str
    project: str | None
    branch: str | None
    commit: str | None
    fingerprint: str
    at: float
    markers: list[SeenMarker]
    max_days: int
    require: list[str]
    warn_only: bool
    owners: dict[str, Owner]  # by test
    lines: dict[str, str]  # the source that diagnoses name, by "file:line"
    missing: list[str]  # test files that are gone
    fixes: list[Fix]
    fixtures: list[FailingFixture] | None  # None if the sender has made no detection

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = json.loads(json.dumps(asdict(self), default=_as_text))
        return fields


def take(triage: Triage, repo: str) -> Snapshot | None:
    """None unless the board's runs are the checkout's. `repo` is its name on the server."""
    board, policy = triage.board, triage.policy
    scope, workspace = board.scope, board.workspace
    if not (scope.source and scope.lineage):
        return None
    troubled = dict.fromkeys([*board.failed_tests(), *triage.noted])
    has_detected = any(run.kind == "detect" for run in board.timeline.runs)
    return Snapshot(
        repo,
        scope.projects[0] if scope.projects else None,
        scope.lineage.branch,
        *scope.source(),
        at=time.time(),
        markers=[
            SeenMarker(marker, workspace.holder(marker), *workspace.age(marker))
            for marker in workspace.markers.all
        ],
        max_days=policy.max_days,
        require=sorted(policy.require),
        warn_only=policy.warn_only,
        owners={test: owner for test in troubled if (owner := triage.state(test).owner)},
        lines={at: line for test in troubled for at, line in triage.source_lines(test).items()},
        missing=sorted(triage.missing_files),
        fixes=board.repairs.all[:_MOST_FIXES],
        fixtures=triage.fixtures if has_detected else None,
    )


def _as_text(value: Enum | date) -> str:
    return str(value.value) if isinstance(value, Enum) else value.isoformat()
