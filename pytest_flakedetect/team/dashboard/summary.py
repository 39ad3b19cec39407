"""A report in words: the sentences that its formats share, and its Markdown."""

from __future__ import annotations

from pytest_flakedetect import text
from pytest_flakedetect.reports.markdown_text import COMMENT_LIMIT, Section, cell, code, fit
from pytest_flakedetect.team import scoreboard
from pytest_flakedetect.team.dashboard.content import FIX_FIRST, Dashboard, Quarantined
from pytest_flakedetect.team.scores.board import EVERY_BRANCH
from pytest_flakedetect.team.scores.patches import Fix
from pytest_flakedetect.team.scores.results import Score, SinceLastReport
from pytest_flakedetect.team.scores.states import FIXED, State
from pytest_flakedetect.team.scores.triage import Problem

WORST_SHOWN, FIXES_SHOWN, WEEKS_SHOWN = 20, 10, 6


NO_RUNS = (
    "The history has no runs yet. Fill it with pytest --flake-detect=20, "
    "pytest --flake-record or flakedetect import."
)


def headline(dashboard: Dashboard, no_runs: str = NO_RUNS) -> str:
    totals = dashboard.summary
    if not (totals.runs or totals.tests):
        is_narrow = dashboard.days or dashboard.branch or dashboard.left_out.runs_on_other_branches
        if dashboard.repo and is_narrow:
            return "No run matches. Widen --days or --branch."
        return no_runs
    return (
        f"{text.count(totals.flaky, 'flaky test')} among {totals.tests}, in "
        f"{text.count(totals.runs, 'run')}: {totals.flagged} flagged, {totals.resolved} resolved, "
        f"{totals.always_failing} always failing."
        + (f" Also {totals.fragile} fragile." if totals.fragile else "")
    )


def branch_label(branch: str | None) -> str:
    return "All branches" if branch in (None, EVERY_BRANCH) else f"Branch {branch}"


def change_sentence(change: SinceLastReport | None) -> str:
    if change is None:
        return "No earlier report to compare with."
    return (
        f"Since the last report, on {change.since:%Y-%m-%d}: from {change.before} to {change.now} "
        f"({len(change.added)} new, {len(change.gone)} gone)."
    )


def expiry(quarantine: Quarantined) -> str:
    left = quarantine.days_left
    if left is None:
        return "no readable date"
    if left < 0:
        return f"expired {text.count(-left, 'day')} ago"
    return f"{text.count(left, 'day')} left" if left else "last day"


def to_markdown(dashboard: Dashboard, limit: int = COMMENT_LIMIT) -> str:
    """Short enough for an issue or a job summary."""
    branch = dashboard.branch or dashboard.default_branch
    scope = [
        f"{dashboard.made_at:%Y-%m-%d %H:%M} UTC",
        *([f"branch {code(branch)}"] if branch and branch != EVERY_BRANCH else []),
        *([f"last {text.count(dashboard.days, 'day')}"] if dashboard.days else []),
    ]
    title = f"## Flaky tests in {code(dashboard.repo)}" if dashboard.repo else "## Flaky tests"
    change = dashboard.trend.change
    head = f"{title}\n\n{', '.join(scope)}\n\n{headline(dashboard)}"
    head += f" {change_sentence(change)}\n" if dashboard.summary.runs else "\n"
    first = [_cause_entry(one) for one in dashboard.causes if one.state != FIXED][:FIX_FIRST]
    moved = {"new": change.added, "gone": change.gone} if change else {}
    changes = [f"- {word}: {code(test)}\n" for word, tests in moved.items() for test in tests]
    states = {one.id: one for one in dashboard.states}
    worst = [one.score for one in dashboard.details][:WORST_SHOWN]
    jumps = [f"- {day.day}: {day.label}\n" for day in dashboard.trend.days if day.jump]
    notes = [
        f"- {code(line.text.removeprefix('Left out: '))}\n"
        for line in scoreboard.left_out(dashboard.left_out)
    ]
    columns = ("Test", "Score", "Flip rate", "Failed", "Advice", "State", "Cause", "Owner")
    sections = [
        Section("### Fix first\n", first),
        Section(_table("Worst tests", *columns), [_test_row(one, states[one.id]) for one in worst]),
        Section(_table("Trend", "7 days to", "Runs", "Flaky tests per day"), _weeks(dashboard)),
        Section("### Sudden jumps\n", jumps),
        Section(
            _table("Quarantines", "Until", "Test", "Owner", "Age", "Standing"),
            [_quarantine_row(one) for one in dashboard.quarantines],
        ),
        Section(
            _table("Latest fixes", "Date", "Verdict", "Tests", "Evidence"),
            [_fix_row(one) for one in dashboard.fixes[:FIXES_SHOWN]],
        ),
        Section("### Since the last report\n", changes),
        Section("### Left out\n", notes),
    ]
    return fit(head, sections, limit)


def _cause_entry(one: Problem) -> str:
    tests = f"{text.count(len(one.tests), 'test')}, " if one.tests else ""
    entry = f"1. {code(one.subject)}: {tests}{scoreboard.cost(one)}. {code(one.summary, 500)}\n"
    return entry + "".join(f"   - {s.name}: {code(s.command, 4000)}\n" for s in one.steps[:1])


def _table(heading: str, *columns: str) -> str:
    return f"### {heading}\n\n{_row(*columns)}{_row(*['---'] * len(columns))}".rstrip("\n")


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |\n"


def _weeks(dashboard: Dashboard) -> list[str]:
    days = dashboard.trend.days
    weeks = [days[max(0, end - 7) : end] for end in range(len(days), 0, -7)][:WEEKS_SHOWN]
    return [
        _row(
            str(week[-1].day),
            str(runs),
            " ".join(str(day.flaky) if day.runs else "-" for day in week),
        )
        for week in weeks
        if (runs := sum(day.runs for day in week))
    ]


def _test_row(score: Score, state: State) -> str:
    where = state.diagnosis and state.diagnosis.where
    return _row(
        cell(score.id),
        f"{score.score:.2f}{' (flagged)' if score.flagged else ''}",
        f"{score.flip_rate:.2f}",
        f"{score.failures} of {score.runs}{' rounds' if score.basis == 'rounds' else ''}",
        state.advice or "-",
        "; ".join(filter(None, (state.state, state.quarantine))),
        (score.cause or "-") + (f" at {cell(where)}" if where else ""),
        cell(state.owner.name) if state.owner else "-",
    )


def _quarantine_row(one: Quarantined) -> str:
    return _row(
        f"{one.state.until} ({expiry(one)})" if one.state.until else expiry(one),
        cell(text.some(one.tests) or one.state.path),
        cell(one.state.owner) if one.state.owner else "-",
        scoreboard.quarantine_age(one.state),
        cell(one.standing.message if one.status == "active" else one.message),
    )


def _fix_row(fix: Fix) -> str:
    evidence = fix.evidence
    found = [f"{one.kind} at {one.file}:{one.line}" for one in evidence.band_aids]
    grounds = "; ".join([*found, *evidence.reasons] or evidence.bounds.values())
    return _row(
        f"{fix.at:%Y-%m-%d}",
        cell(evidence.verdict),
        cell(text.some(evidence.tests)),
        cell(grounds) if grounds else "-",
    )
