"""What a report holds, whatever its format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from pytest_flakedetect.history import History
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.reports.plain import plain
from pytest_flakedetect.scores import Filters, LocalProject, Scoreboard, Thresholds, results
from pytest_flakedetect.scores.board import DEFAULT_THRESHOLDS
from pytest_flakedetect.scores.formulas import DAY
from pytest_flakedetect.scores.results import Detail, Score, moment
from pytest_flakedetect.scores.trend import TREND_DAYS
from pytest_flakedetect.verify.evidence import Verification, stored

# A detail takes further looks into the history and git, so only so many tests get one.
DETAILED_TESTS, GRID_TESTS, FIX_FIRST = 300, 25, 5


@dataclass(frozen=True)
class Quarantined:
    tests: tuple[str, ...]
    state: results.QuarantineState
    days_left: int | None  # 0 on its last day; None where the source does not spell the date out
    standing: results.Standing


@dataclass(frozen=True)
class Fix:
    at: datetime
    commit: str | None
    branch: str | None
    evidence: Verification


@dataclass(frozen=True)
class Summary:
    runs: int
    tests: int
    flaky: int  # flaked, and not resolved since
    flagged: int
    resolved: int
    always_failing: int
    quarantined: int  # markers
    expired: int


@dataclass(frozen=True)
class Dashboard:
    """Field names are the JSON names. It stays usable after the history is closed."""

    repo: str
    branch: str | None
    days: int | None
    made_at: datetime
    summary: Summary
    unresolved: tuple[str, ...]  # the tests that `summary.flaky` counts
    fix_first: tuple[str, ...]
    trend: results.Trend
    tests: tuple[Score, ...]  # worst first, with the clean ones
    details: tuple[Detail, ...]  # those that need work first
    grid: results.Grid
    quarantines: tuple[Quarantined, ...]  # by expiry
    fixes: tuple[Fix, ...]  # newest first
    left_out: results.LeftOut


def gather(
    history: History,
    repo: str | None = None,
    branch: str | None = None,
    days: int | None = None,
    *,
    workspace: LocalProject | None = None,
    markers: Sequence[Marker] = (),
    thresholds: Thresholds | None = None,
    now: float | None = None,
) -> Dashboard:
    """Only reads. Raises `InputError` for an unknown repository, or for none among several.

    Owners come from `workspace`, and the list of quarantines from `markers`.
    """
    workspace = workspace or LocalProject(None, markers)
    filters, limits = Filters(days, branch, repo), thresholds or DEFAULT_THRESHOLDS
    board = Scoreboard(history, filters, limits, workspace=workspace, now=now)
    return describe(history, board, workspace, markers)


def describe(
    history: History, board: Scoreboard, workspace: LocalProject, markers: Sequence[Marker]
) -> Dashboard:
    """`gather`, for a caller that keeps the board to note the report on it."""
    scores = board.top(include_clean=True)
    troubled = [one for one in scores if one.status != "clean" or one.quarantined]
    unresolved = set(board.unresolved())
    open_work = [one for one in troubled if one.id in unresolved or one.always_failing]
    open_first = list(dict.fromkeys(one.id for one in (*open_work, *troubled)))
    fix_first = [one.id for one in sorted(open_work, key=lambda one: -one.priority)[:FIX_FIRST]]
    detailed = dict.fromkeys([*open_first[:DETAILED_TESTS], *fix_first])
    quarantines = sorted(
        _quarantines(board, workspace, markers), key=lambda one: one.state.until or date.min
    )
    days = board.filters.days
    return Dashboard(
        repo=board.repo,
        branch=board.filters.branch,
        days=days,
        made_at=moment(board.now),
        summary=Summary(
            runs=board.runs,
            tests=len(scores),
            flaky=len(unresolved),
            flagged=sum(one.flagged for one in scores),
            resolved=sum(one.status == "flaky" and one.id not in unresolved for one in scores),
            always_failing=sum(one.always_failing for one in scores),
            quarantined=len(quarantines),
            expired=sum((one.days_left or 0) < 0 for one in quarantines),
        ),
        unresolved=tuple(sorted(unresolved)),
        fix_first=tuple(fix_first),
        # N days back from now touch N + 1 dates.
        trend=board.trend(min(TREND_DAYS, days + 1) if days else TREND_DAYS),
        tests=tuple(scores),
        details=tuple(map(board.detail, detailed)),
        grid=board.grid(open_first[:GRID_TESTS]),
        quarantines=tuple(quarantines),
        fixes=tuple(_fixes(history, board)),
        left_out=board.left_out(),
    )


def _quarantines(
    board: Scoreboard, workspace: LocalProject, markers: Sequence[Marker]
) -> Iterator[Quarantined]:
    today = moment(board.now).date()
    for marker in markers:
        if marker.tests and (state := workspace.quarantine(marker.tests[0], marker)):
            left = (state.until - today).days if state.until else None
            yield Quarantined(marker.tests, state, left, board.marker_standing(marker))


def _fixes(history: History, board: Scoreboard) -> Iterator[Fix]:
    days, branch = board.filters.days, board.filters.branch
    for run, evidence in reversed(stored(history, board.repo)):
        origin = run.provenance
        is_recent = days is None or run.started_at >= board.now - days * DAY
        if is_recent and branch in (None, origin.branch):
            yield Fix(moment(run.started_at), origin.commit, origin.branch, evidence)


def to_json(dashboard: Dashboard) -> dict[str, Any]:
    fields = {name: plain(value) for name, value in vars(dashboard).items() if name != "fixes"}
    fixes = [
        {"at": plain(fix.at), "commit": fix.commit, "branch": fix.branch} | fix.evidence.to_json()
        for fix in dashboard.fixes
    ]
    return {"schema": 1, **fields, "fixes": fixes}
