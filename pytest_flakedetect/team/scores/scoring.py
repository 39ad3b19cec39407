"""One test's record, reduced to its scores."""

from __future__ import annotations

from bisect import bisect_left
from itertools import compress, pairwise

from pytest_flakedetect.history.evidence import DIAGNOSING_KINDS
from pytest_flakedetect.history.timeline import FAIL, PASS
from pytest_flakedetect.model import Verdict
from pytest_flakedetect.team.scores import formulas
from pytest_flakedetect.team.scores.formulas import DAY, MONTH, Thresholds, share
from pytest_flakedetect.team.scores.records import Record, has_any, last_rows
from pytest_flakedetect.team.scores.results import Score, moment

_LUCK = 0.01
_MARKS = bytes.maketrans(bytes([PASS, FAIL]), b".F")


def score_of(record: Record, repo: str, limits: Thresholds, now: float, quarantined: bool) -> Score:
    layout, rated = record.layout, record.rated
    times = layout.times
    failures, runs = _tally(rated)
    round_failures, rounds = _tally(record.rounds)
    flaky_commits, commits = layout.commit_counts(record.number)
    score = share(flaky_commits, commits)

    flips = pairs = 0
    recent_failing = recent_flipping = 0.0
    if failures:
        flips, pairs = formulas.flips_and_pairs(layout.by_branch(rated))
        latest = last_rows(rated, formulas.RECENT_RUNS)
        fortnight = bisect_left(times, times[latest[0]] - formulas.RECENT_DAYS * DAY)
        recent_failing = share(*_tally(rated[fortnight:]))
        if FAIL in (tail := rated[latest[-1] :]):
            outcomes = layout.by_branch(tail.rjust(len(rated), b"\0"))
            recent_flipping = share(*formulas.flips_and_pairs(outcomes))

    last_flake = times[record.flakes[-1]] if record.flakes else None
    priority = formulas.priority(
        recent_failing,
        len({layout.rows[index].run.pipeline for index in record.failures if rated[index]}),
        None if last_flake is None else max(0, int((now - last_flake) // DAY)),
        _tally(rated[bisect_left(times, now - MONTH * DAY) :])[1] / MONTH,
    )
    _, finding = layout.timeline.finding(record.number) or (None, None)
    return Score(
        id=record.id,
        repo=repo,
        status=_status(record, failures + round_failures),
        score=score,
        flagged=formulas.is_flagged(score, commits, limits),
        flaky_commits=flaky_commits,
        commits=commits,
        basis=record.basis,
        runs=runs,
        failures=failures,
        flips=flips,
        flip_rate=share(flips, pairs),
        failure_rate=share(failures, runs),
        failure_rate_interval=formulas.interval(failures, runs),
        recent_failure_rate=recent_failing,
        recent_flip_rate=recent_flipping,
        recommendation=formulas.recommendation(recent_failing, recent_flipping, runs, limits),
        retry_heavy=record.retried_share() > limits.retry_heavy_rate,
        priority=priority,
        urgency=formulas.urgency(priority, limits),
        rounds=rounds,
        round_failures=round_failures,
        strip=rated.translate(_MARKS, b"\0")[-formulas.RECENT_RUNS :].decode(),
        always_failing=record.failing_streak() >= max(1, limits.recommend_runs),
        life="quarantined" if quarantined else _life(record),
        quarantined=quarantined,
        last_flake=None if last_flake is None else moment(last_flake),
        cause=finding.cause if finding else None,
        replay=finding.replay if finding else None,
        probe_findings=record.probe_findings(),
        fragility=_fragility(record),
    )


def resolved_row(record: Record) -> int | None:
    """Where it earned release after its last flake."""
    timeline = record.layout.timeline
    return timeline.resolved(record.evidence, record.flakes) if record.flakes else None


def _tally(column: bytes) -> tuple[int, int]:
    return column.count(FAIL), len(column) - column.count(0)


def _status(record: Record, failures: int) -> str:
    if record.flakes:
        return "flaky"
    if not has_any(record.evidence):
        return "no-evidence"
    if PASS not in record.evidence:
        return "broken"
    return "failed" if failures else "clean"


def _fragility(record: Record) -> str | None:
    run, finding = record.layout.timeline.finding(record.number) or (None, None)
    if run is None or finding is None or finding.verdict is not Verdict.FRAGILE:
        return None
    # On the same source a detection goes on to other probes, so its silence says nothing.
    timeline = record.layout.timeline
    found = (one.run for one in timeline.findings[record.number])
    exposing = [one for one in found if one.kind not in DIAGNOSING_KINDS]
    sources = {one.source for one in exposing}
    rounds = (row.run for row in compress(record.layout.rows, record.rounds))
    later = any(one.at > run.at and one.source not in sources for one in rounds)
    return "earlier" if later and not any(map(timeline.is_checked_out, exposing)) else "current"


def _life(record: Record) -> str | None:
    if not record.flakes:
        return None
    if resolved_row(record) is not None:
        return "resolved"
    return "relapsed" if _was_fixed_once(record) else "new"


def _was_fixed_once(record: Record) -> bool:
    """Whether it earned release between two flakes, in a quiet spell too long to be luck."""
    flakes, evidence = record.flakes, record.evidence
    if len(flakes) < 2:
        return False
    quiet, after = max(
        (evidence.count(PASS, start, end), number)
        for number, (start, end) in enumerate(pairwise(flakes), 1)
    )
    usual_rate = len(flakes) / (_tally(evidence)[1] - quiet)
    by_luck = len(flakes) * (1 - usual_rate) ** quiet
    return by_luck < _LUCK and record.release(after) is not None
