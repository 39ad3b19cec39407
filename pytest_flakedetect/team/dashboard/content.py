"""What a report holds, whatever its format."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from pytest_flakedetect.history import History
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.model import Cause
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.quarantine.policy import Policy, assess, assess_all
from pytest_flakedetect.redaction import redact
from pytest_flakedetect.team.dashboard import states
from pytest_flakedetect.team.dashboard.states import Fix, State
from pytest_flakedetect.team.plain import plain
from pytest_flakedetect.team.scores import Filters, LocalProject, Scoreboard, Thresholds, results
from pytest_flakedetect.team.scores.board import DEFAULT_THRESHOLDS
from pytest_flakedetect.team.scores.formulas import DAY
from pytest_flakedetect.team.scores.results import Detail, Score, moment
from pytest_flakedetect.team.scores.trend import TREND_DAYS
from pytest_flakedetect.workflows.verify.delivery import Delivery, Origin
from pytest_flakedetect.workflows.verify.evidence import VERIFIED, stored

# A detail takes further looks into the history and git, so only so many tests get one.
DETAILED_TESTS, GRID_TESTS, FIX_FIRST = 300, 25, 5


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
class Polluter:
    """Open flakes that one repair would cure."""

    culprits: tuple[str, ...]
    victims: tuple[str, ...]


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
    states: tuple[State, ...]  # one for each of `tests`
    polluters: tuple[Polluter, ...]  # most victims first
    flag_commits: int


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
    history: History,
    board: Scoreboard,
    workspace: LocalProject,
    markers: Sequence[Marker],
    policy: Policy | None = None,
) -> Dashboard:
    """`gather`, for a caller that keeps the board to note the report on it."""
    policy = policy or Policy(moment(board.now).date())
    scores, unresolved = board.top(include_clean=True), set(board.unresolved())
    fixes = list(_fixes(history, board, workspace))
    troubled = [one for one in scores if one.status != "clean" or one.quarantined or one.cause]
    open_work = [
        one
        for one in troubled
        if one.id in unresolved or one.always_failing or one.fragility == "current"
    ]
    open_first = list(dict.fromkeys(one.id for one in (*open_work, *troubled)))
    # The last author takes a git process a file.
    files = set(map(file_of, open_first[:DETAILED_TESTS]))
    standing_of = cache(board.marker_standing)
    fixes_of = defaultdict(list)
    for fix in fixes:
        for test in fix.evidence.tests:
            fixes_of[test].append(fix)

    def facts(score: Score) -> states.Facts:
        marker = workspace.marker(score.id) if score.quarantined else None
        return states.Facts(
            score,
            score.id in unresolved,
            board.diagnosis(score.id),
            fixes_of.get(score.id, ()),
            assess(marker, policy) if marker else None,
            standing_of(marker) if marker else None,
            workspace.owner(score.id, ask_git=file_of(score.id) in files),
        )

    state_of = {one.id: states.state_of(facts(one)) for one in scores}
    by_priority = sorted(open_work, key=lambda one: (one.status == "clean", -one.priority))
    to_fix = [one.id for one in by_priority if state_of[one.id].state != states.FIXED]
    polluters = _polluters([state_of[test] for test in to_fix])
    cured_with_another = {test for one in polluters for test in one.victims[1:]}
    fix_first = [test for test in to_fix if test not in cured_with_another][:FIX_FIRST]
    detailed = dict.fromkeys([*open_first[:DETAILED_TESTS], *fix_first])
    quarantines = list(_quarantines(board, workspace, markers, policy))
    limits = board.thresholds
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
            fragile=sum(one.state == states.FRAGILE for one in state_of.values()),
            too_new_to_flag=sum(
                not one.flagged and one.score > 0 and one.score >= limits.flag_score
                for one in scores
            ),
        ),
        unresolved=tuple(sorted(unresolved)),
        fix_first=tuple(fix_first),
        # N days back from now touch N + 1 dates.
        trend=board.trend(min(TREND_DAYS, days + 1) if days else TREND_DAYS),
        tests=tuple(scores),
        details=tuple(map(board.detail, detailed)),
        grid=board.grid(open_first[:GRID_TESTS]),
        quarantines=tuple(quarantines),
        fixes=tuple(fixes),
        left_out=board.left_out(),
        states=tuple(state_of.values()),
        polluters=tuple(polluters),
        flag_commits=limits.flag_commits,
    )


def _polluters(to_fix: Sequence[State]) -> list[Polluter]:
    victims = defaultdict(list)
    for one in to_fix:
        if one.diagnosis and one.diagnosis.cause == Cause.POLLUTED and one.diagnosis.culprits:
            victims[one.diagnosis.culprits].append(one.id)
    found = [Polluter(culprits, tuple(tests)) for culprits, tests in victims.items()]
    return sorted(found, key=lambda one: -len(one.victims))


def _quarantines(
    board: Scoreboard, workspace: LocalProject, markers: Sequence[Marker], policy: Policy
) -> Iterator[Quarantined]:
    for one in assess_all(markers, policy):
        marker = one.marker
        if state := workspace.quarantine(next(iter(marker.tests), marker.path), marker):
            yield Quarantined(
                marker.tests,
                state,
                one.days_left,
                board.marker_standing(marker),
                one.status.value,
                one.fails,
                states.QUARANTINE_LABELS[one.status],
                states.quarantine_sentence(one),
            )


def _fixes(history: History, board: Scoreboard, workspace: LocalProject) -> Iterator[Fix]:
    days, branch, known = board.filters.days, board.filters.branch, set(board.tests)
    for run, evidence in reversed(stored(history, board.repo)):
        place = run.provenance
        is_recent = days is None or run.started_at >= board.now - days * DAY
        if not (is_recent and branch in (None, place.branch)):
            continue
        evidence.reasons = list(map(redact, evidence.reasons))  # they quote failures
        fix = (moment(run.started_at), place.commit, place.branch, evidence)
        if evidence.verdict != VERIFIED:
            yield Fix(*fix)
            continue
        delivery = Delivery.of_run(run)
        applied = delivery.is_in_place(workspace.root) if delivery else None
        origin = delivery.origin if delivery else None
        tests = [] if applied is False else filter(known.__contains__, evidence.tests)
        outlived = (test for test in tests if _failed_since(board, test, run, origin))
        yield Fix(*fix, applied, origin, tuple(outlived))


def _failed_since(board: Scoreboard, test: str, fix: Run, origin: Origin | None) -> bool:
    """On source that may have the fix. A rerun of the old commit says nothing against it."""
    failing = board.failing_runs(test)
    unfixed = {(run.commit, run.fingerprint) for run in failing if run.at <= fix.started_at}
    if origin is not Origin.TREE:
        unfixed.add((fix.provenance.commit, fix.provenance.fingerprint))
    return any((run.commit, run.fingerprint) not in unfixed for run in failing)


def to_json(dashboard: Dashboard) -> dict[str, Any]:
    fields = {name: plain(value) for name, value in vars(dashboard).items() if name != "fixes"}
    fixes = [
        {"at": plain(fix.at), "commit": fix.commit, "branch": fix.branch, "applied": fix.applied}
        | fix.evidence.to_json()
        for fix in dashboard.fixes
    ]
    return {"schema": 1, **fields, "fixes": fixes}
