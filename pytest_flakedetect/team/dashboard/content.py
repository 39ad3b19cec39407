"""What a report holds, whatever its format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pytest_flakedetect.quarantine.policy import assess_all
from pytest_flakedetect.team.plain import plain
from pytest_flakedetect.team.scores import Scoreboard, Triage, results, states
from pytest_flakedetect.team.scores.board import EVERY_BRANCH
from pytest_flakedetect.team.scores.formulas import DAY
from pytest_flakedetect.team.scores.patches import Fix
from pytest_flakedetect.team.scores.results import Detail, Score, moment
from pytest_flakedetect.team.scores.states import State
from pytest_flakedetect.team.scores.trend import TREND_DAYS
from pytest_flakedetect.team.scores.triage import Problem

# A detail takes further looks into the history and git, so only so many tests get one.
DETAILED_TESTS, GRID_TESTS, FIX_FIRST = 300, 25, 5
PERIODS = (7, 30, 90)
# A file holds each branch and period that it offers in full, so it offers few and short ones.
_BRANCHES_IN_A_FILE, _BRIEFLY_DETAILED, _BRIEFLY_LISTED = 5, 40, 1000


@dataclass(frozen=True)
class Quarantined:
    tests: tuple[str, ...]
    state: results.QuarantineState
    days_left: int | None  # 0 on its last day; None where the source does not spell the date out
    standing: results.Standing
    status: str  # as in `quarantine check`
    fails: bool
    label: str
    message: str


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
    fragile: int
    too_new_to_flag: int  # a high score, on too few commits
    failing_now: int


@dataclass(frozen=True)
class Dashboard:
    """Field names are the JSON names. It stays usable after the history is closed."""

    repo: str
    branch: str | None  # as it was asked for
    days: int | None
    made_at: datetime
    summary: Summary
    unresolved: tuple[str, ...]  # the tests that `summary.flaky` counts
    causes: tuple[Problem, ...]  # the costliest first
    fix_first: tuple[str, ...]  # one test of each of the first causes
    trend: results.Trend
    tests: tuple[Score, ...]  # worst first, with the clean ones
    details: tuple[Detail, ...]  # those that need work first
    grid: results.Grid
    quarantines: tuple[Quarantined, ...]  # by expiry
    fixes: tuple[Fix, ...]  # newest first
    left_out: results.LeftOut
    states: tuple[State, ...]  # one for each of `tests`
    source_lines: dict[str, dict[str, str]]  # by test, then by the "file:line" of its diagnosis
    flag_commits: int
    default_branch: str | None  # the one that is meant where none is asked for
    branches: tuple[str, ...]  # all that have runs, the latest first
    has_commits: bool


def describe(board: Scoreboard, is_brief: bool = False) -> Dashboard:
    """Only reads."""
    triage, days, limits = Triage(board), board.filters.days, board.thresholds
    known = board.count_tests()
    scores = board.top(include_clean=not is_brief or known <= _BRIEFLY_LISTED)
    listed = {one.id for one in scores}
    noted = [board.score(test) for test in triage.noted if test not in listed]
    scores += noted
    state_of = {one.id: triage.state(one.id) for one in scores}
    unresolved, causes = board.unresolved(), triage.problems
    troubled = [
        one.id for one in state_of.values() if one.state != states.NO_FAILURE or one.quarantine
    ]
    open_work = [test for one in causes for test in one.tests if test in state_of]
    open_first = list(dict.fromkeys([*open_work, *troubled]))
    detailed = open_first[: _BRIEFLY_DETAILED if is_brief else DETAILED_TESTS]
    to_fix = [one for one in causes if one.tests and one.state != states.FIXED]
    quarantines = list(_quarantines(triage))
    tally = Counter(one.state for one in state_of.values())
    return Dashboard(
        repo=board.repo,
        branch=board.filters.branch,
        days=days,
        made_at=moment(board.now),
        summary=Summary(
            runs=board.runs,
            tests=known + sum(one.status == "no-evidence" for one in noted),
            flaky=len(unresolved),
            flagged=sum(one.flagged for one in scores),
            resolved=tally[states.RESOLVED],
            always_failing=tally[states.ALWAYS_FAILING],
            quarantined=len(quarantines),
            expired=sum((one.days_left or 0) < 0 for one in quarantines),
            fragile=tally[states.FRAGILE],
            too_new_to_flag=sum(
                not one.flagged and one.score > 0 and one.score >= limits.flag_score
                for one in scores
            ),
            failing_now=sum(one.failing_now for one in state_of.values()),
        ),
        unresolved=tuple(unresolved),
        causes=tuple(causes),
        fix_first=tuple(one.tests[0] for one in to_fix[:FIX_FIRST]),
        # N days back from now touch N + 1 dates.
        trend=board.trend(min(TREND_DAYS, days + 1) if days else TREND_DAYS),
        tests=tuple(scores),
        details=tuple(map(board.detail, detailed)),
        grid=board.grid(open_first[:GRID_TESTS]),
        quarantines=tuple(quarantines),
        fixes=tuple(fix for fix in board.repairs.all if fix.at.timestamp() >= (board.since or 0)),
        left_out=board.left_out(),
        states=tuple(state_of.values()),
        source_lines={test: lines for test in detailed if (lines := triage.source_lines(test))},
        flag_commits=limits.flag_commits,
        default_branch=board.scope.lineage.branch if board.scope.lineage else None,
        branches=tuple(board.history.branches(board.scope.repo, board.scope.projects)),
        has_commits=board.workspace.has_commits,
    )


def other_views(board: Scoreboard, first: Dashboard) -> Iterator[Dashboard]:
    """What a reader of a file may switch to. A branch or period that was asked for stays."""
    branches = [] if board.filters.branch else branch_choices(first)[:_BRANCHES_IN_A_FILE]
    for branch in (board.filters.branch, *branches):
        whole = (
            board.narrowed(board.filters._replace(branch=branch)) if branch in branches else board
        )
        if whole is not board:
            yield describe(whole, is_brief=True)
        oldest = min((run.at for run in whole.timeline.runs), default=board.now)
        for days in () if board.filters.days else PERIODS:
            if oldest < board.now - days * DAY:  # or it is the whole history
                yield describe(whole.narrowed(whole.filters._replace(days=days)), is_brief=True)


def branch_choices(dashboard: Dashboard) -> list[str]:
    """Those that would give another answer than the default."""
    others = [name for name in dashboard.branches if name != dashboard.default_branch]
    if dashboard.default_branch is None and not dashboard.left_out.runs_on_other_branches:
        return others if others[1:] else []
    return [EVERY_BRANCH, *others] if others or dashboard.left_out.runs_on_other_branches else []


def _quarantines(triage: Triage) -> Iterator[Quarantined]:
    workspace = triage.board.workspace
    for one in assess_all(workspace.markers.all, triage.policy):
        marker = one.marker
        if state := workspace.quarantine(marker.path, marker):
            yield Quarantined(
                marker.tests,
                state,
                one.days_left,
                triage.board.marker_standing(marker),
                one.status.value,
                one.fails,
                states.QUARANTINE_LABELS[one.status],
                states.quarantine_sentence(one),
            )


def to_json(dashboard: Dashboard) -> dict[str, Any]:
    fields = {name: plain(value) for name, value in vars(dashboard).items() if name != "fixes"}
    fixes = [
        {name: plain(getattr(fix, name)) for name in ("at", "commit", "branch", "applied", "patch")}
        | fix.evidence.to_json()
        for fix in dashboard.fixes
    ]
    return {"schema": 1, **fields, "fixes": fixes}
