"""The server's stand-in for a checkout: what `flakedetect push` last saw in one."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from pydantic import TypeAdapter, ValidationError

from pytest_flakedetect.history import History
from pytest_flakedetect.history.evidence import Scope
from pytest_flakedetect.history.scope import on_trunk
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.history.timeline import RunFacts, Timeline
from pytest_flakedetect.model import Provenance
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.quarantine.policy import Policy, today
from pytest_flakedetect.redaction import redact
from pytest_flakedetect.team.scores import Filters, LocalProject, Scoreboard, Thresholds
from pytest_flakedetect.team.scores.board import EVERY_BRANCH
from pytest_flakedetect.team.scores.faults import FailingFixture
from pytest_flakedetect.team.scores.patches import Fix
from pytest_flakedetect.team.scores.results import Owner, SeenAt, moment
from pytest_flakedetect.team.server import protocol
from pytest_flakedetect.team.server.snapshot import Snapshot

_KIND = "log"  # of the runs that hold details and no executions, so that no score sees them
_SNAPSHOT = TypeAdapter(Snapshot)


class PushedProject(LocalProject):
    def __init__(self, seen: Snapshot) -> None:
        policy = Policy(today(), seen.max_days, frozenset(seen.require), seen.warn_only)
        super().__init__(None, [one.marker for one in seen.markers], policy)
        self.pushed = SeenAt(moment(seen.at), seen.commit, seen.branch)
        self._seen = seen
        self._marked = {one.marker: one for one in seen.markers}

    def missing(self, tests: Sequence[str]) -> set[str]:
        return set(self._seen.missing)

    def owner(self, test: str, ask_git: bool = True) -> Owner | None:
        return super().owner(test) or self._seen.owners.get(test)

    def holder(self, marker: Marker) -> str | None:
        return self._marked[marker].holder

    def age(self, marker: Marker) -> tuple[date | None, int]:
        return self._marked[marker].since, self._marked[marker].renewals

    def line_at(self, place: str, commit: str | None) -> str | None:
        return self._seen.lines.get(place)

    def fixes(self, history: History, timeline: Timeline) -> list[Fix]:
        return self._seen.fixes

    def had_patch(self, fix: Fix, run: RunFacts) -> bool:
        """The sender has judged the earlier runs. A patch that it had not committed is its own."""
        return run.at > self._seen.at and not self._seen.fingerprint

    def fixtures(self, history: History, timeline: Timeline) -> list[FailingFixture]:
        return self._seen.fixtures or []


def board_of(history: History, scope: Scope, filters: Filters, limits: Thresholds) -> Scoreboard:
    """Unless the filters name a branch, the main one is meant."""
    scope = on_trunk(history, scope)
    runs = [run for run in history.runs(_KIND) if _is_snapshot_of(run, scope)]
    if filters.branch not in (None, EVERY_BRANCH):
        runs = [run for run in runs if run.provenance.branch == filters.branch]
    elif scope.lineage:
        runs = [run for run in runs if run.provenance.branch in (None, scope.lineage.branch)]
    if not runs:
        return Scoreboard(history, filters, limits, scope=scope)
    seen = _stored_in(runs[-1])
    scope = replace(scope, source=lambda: (seen.commit, seen.fingerprint))
    return Scoreboard(history, filters, limits, workspace=PushedProject(seen), scope=scope)


def parse(body: bytes) -> Snapshot:
    fields = protocol.body_of(body)
    fields.label("repo")
    fields.optional_label("branch")
    fields.optional_label("project")
    try:
        seen = _SNAPSHOT.validate_json(body)
        for seconds in (seen.at, *(fix.at.timestamp() for fix in seen.fixes)):
            moment(seconds)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "body"
        raise protocol.BadField(field, f"is not valid: {first['msg']}") from None
    except (ValueError, OverflowError, OSError):
        raise protocol.BadField("at", "must be a time") from None
    fixes = [replace(fix, patch=redact(fix.patch)) for fix in seen.fixes if fix.evidence.tests]
    return replace(seen, fixes=fixes, lines={at: redact(line) for at, line in seen.lines.items()})


def store(history: History, seen: Snapshot) -> None:
    """In the place of the last one of its project and branch."""
    uid = f"checkout:{json.dumps([seen.repo, seen.project, seen.branch], ensure_ascii=False)}"
    if seen.fixtures is None:
        for run in history.runs(_KIND):
            if run.uid == uid:
                seen = replace(seen, fixtures=_stored_in(run).fixtures)
    origin = Provenance(seen.repo, None, seen.branch, "", "", project=seen.project)
    history.put_run(Run(uid, _KIND, origin, seen.at, seen.at, {"checkout": seen.to_json()}), ())


def _is_snapshot_of(run: Run, scope: Scope) -> bool:
    origin = run.provenance
    is_ours = origin.repo == scope.repo and scope.has_project(origin.project)
    return is_ours and "checkout" in run.details


def _stored_in(run: Run) -> Snapshot:
    return _SNAPSHOT.validate_python(run.details["checkout"])
