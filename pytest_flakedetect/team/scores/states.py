"""The one state that a test is in, in words. Every view shows what `describe` decides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.history.evidence import PASSES_TO_RELEASE
from pytest_flakedetect.model import Finding
from pytest_flakedetect.nodeid import short_name
from pytest_flakedetect.quarantine.policy import Assessment, Status
from pytest_flakedetect.reports import wording
from pytest_flakedetect.team.scores.faults import FailingFixture
from pytest_flakedetect.team.scores.patches import Fix
from pytest_flakedetect.team.scores.results import Owner, Score, Standing

FLAKY, RELAPSED, FRAGILE, WAS_FRAGILE = "flaky", "relapsed", "fragile", "was fragile"
FIXED, NOT_APPLIED = "fixed, awaiting clean rounds", "patch verified, not applied"
ALWAYS_FAILING, BROKEN, FAILED, REFUSED = "always failing", "broken", "failed", "fix refused"
POLLUTER, STOPPED = "polluter", "fixture fails"
RESOLVED, REMOVED, NO_FAILURE, NO_RUNS = "resolved", "removed", "no failure", "no runs"
RED = (ALWAYS_FAILING, BROKEN)
TO_REPAIR = (FLAKY, RELAPSED, FRAGILE, REFUSED)
OPEN = (*RED, *TO_REPAIR, NOT_APPLIED)
QUARANTINE_LABELS = {
    Status.ACTIVE: "quarantined",
    Status.EXPIRING: "quarantine expiring",
    Status.EXPIRED: "quarantine expired",
    Status.TOO_FAR: "quarantine too far ahead",
    Status.INVALID: "quarantine invalid",
    Status.UNKNOWN: "quarantine date unreadable",
}


@dataclass(frozen=True)
class Step:
    name: str
    purpose: str
    command: str


@dataclass(frozen=True)
class State:
    """Field names are the JSON names."""

    id: str
    state: str
    summary: str
    advice: str | None
    quarantine: str | None  # one of `QUARANTINE_LABELS`
    quarantine_note: str | None
    owner: Owner | None
    diagnosis: Finding | None
    is_explained: bool  # the diagnosis names the cause of its present trouble
    steps: tuple[Step, ...]  # the first is the one to run next
    patch: str | None  # the one that the state speaks of
    failing_now: bool  # its latest execution failed
    victims: tuple[str, ...]  # the tests that still fail because of it
    # Whether it has failed without the branch's and the uncommitted changes. None: no run tells.
    predates_change: bool | None
    change_note: str | None


class Facts(NamedTuple):
    """All that the history and the checkout know of one test."""

    score: Score
    is_held: bool  # as flaky
    first_flake: datetime | None
    failing_streak: int
    diagnosis: Finding | None
    diagnosed_at: datetime | None
    fixes: Sequence[Fix]  # newest first
    holding: Fix | None
    fixture: FailingFixture | None
    is_gone: bool  # its file is
    can_replay: bool  # the files of its culprits are still there
    can_verify: bool
    root: str  # as seen from the folder in which commands will be typed
    quarantine: Assessment | None
    marker_holder: str | None
    standing: Standing | None


class Described(NamedTuple):
    state: str
    summary: str
    fix: Fix | None = None


def describe(facts: Facts) -> Described:
    if facts.is_gone:
        return Described(REMOVED, "Its file is not in the checkout any more.")
    state, summary = _by_runs(facts)
    if state in (*RED, FLAKY, RELAPSED, FRAGILE):
        return _with_fixes(facts, state, summary)
    if facts.failing_streak:
        summary += f" {_failing(facts)}"
    if (fix := facts.holding) and state == WAS_FRAGILE:
        return Described(RESOLVED, f"{_cured(facts, fix)} A later detection found nothing.", fix)
    if fix and state == RESOLVED:
        return Described(RESOLVED, f"{_cured(facts, fix)} {summary}", fix)
    return Described(state, summary)


def harm(victims: Sequence[State], is_over: bool = False) -> str:
    """What a polluter does."""
    leaked = [name for one in victims if one.diagnosis for name in one.diagnosis.state]
    how = f" through {text.some(list(dict.fromkeys(leaked)))}" if leaked else ""
    names = text.some([short_name(one.id) for one in victims])
    verb = "made" if is_over else "makes"
    return f"It {verb} {text.count(len(victims), 'other test')} fail{how}: {names}."


def quarantine_sentence(one: Assessment) -> str:
    subject = "" if one.message.startswith("until=") else "The quarantine "
    outcome = "fails on" if one.fails else "warns of"
    gate = "" if one.status is Status.ACTIVE else f" “quarantine check” {outcome} this."
    return f"{subject}{one.message}.{gate}"


def _by_runs(facts: Facts) -> tuple[str, str]:
    score = facts.score
    if score.always_failing:
        return ALWAYS_FAILING, f"{_failing(facts)} A rerun will not help."
    if facts.is_held:
        if not (facts.first_flake and score.last_flake):
            return FLAKY, "It both passed and failed on the same code, in the trials of a repair."
        first, last = facts.first_flake.date(), score.last_flake.date()
        if score.life == "relapsed":
            return RELAPSED, f"It was resolved once, and flakes again: last on {last}."
        when = f"on {last}" if first == last else f"since {first}, and last on {last}"
        return FLAKY, f"It has both passed and failed on the same code, {when}."
    if score.fragility == "current":
        return FRAGILE, (
            "It passes as you run it now, and fails under a condition that we set on purpose. "
            "That failure counts in no rate."
        )
    if score.status == "broken":
        return BROKEN, "It has never passed."
    if facts.fixture:
        return STOPPED, f"The shared fixture {facts.fixture.name} sometimes fails to set up for it."
    if score.status == "flaky" or (facts.holding and not score.fragility and facts.diagnosis):
        return RESOLVED, f"It flaked, but has passed {PASSES_TO_RELEASE} times on later code."
    if score.fragility:
        return WAS_FRAGILE, (
            "A later detection did not find it again, but may not have set the same condition. "
            "The replay settles that."
        )
    if score.status == "failed":
        return FAILED, "It has failed, but never on code on which it is known to have passed."
    if score.status == "no-evidence":
        return NO_RUNS, "No pass or failure of it counts here."
    return NO_FAILURE, f"It had {wording.no_failure_in(score.runs)}."


def _with_fixes(facts: Facts, state: str, summary: str) -> Described:
    """What is in the checkout decides. Of the rest, a verified patch says the most."""
    if fix := facts.holding:
        confirm = "The figures stay until new runs clear it."
        return Described(FIXED, f"{_cured(facts, fix)} {confirm}", fix)
    if fix := next((one for one in facts.fixes if one.applied), None):
        if not fix.is_verified:
            refusal = f"The change in the checkout was refused on {_refusal(fix)}"
            return Described(state if state in RED else REFUSED, f"{summary} {refusal}", fix)
        again = f"It has failed again since the fix that was verified on {fix.at.date()}."
        return Described(RELAPSED if state == FLAKY else state, f"{summary} {again}", fix)
    if fix := next((one for one in facts.fixes if one.is_verified), None):
        lacking = f"{_verified(facts, fix)}, but the checkout does not have it."
        if state == RELAPSED:  # the patch did its work once, and the code has moved on
            return Described(state, f"{summary} {lacking}", fix)
        return Described(NOT_APPLIED, lacking, fix)
    for fix in facts.fixes[:1]:
        summary += f" A change, which the checkout does not have, was refused on {_refusal(fix)}"
    return Described(state, summary)


def _failing(facts: Facts) -> str:
    streak = facts.failing_streak
    return f"Its last {streak} executions failed." if streak > 1 else "Its last execution failed."


def _cured(facts: Facts, fix: Fix) -> str:
    return f"{_verified(facts, fix)}, and is applied."


def _verified(facts: Facts, fix: Fix) -> str:
    tests = fix.evidence.tests
    other = "" if facts.score.id in tests else f" for {short_name(tests[0])}, of the same cause"
    return f"A patch to {text.some(fix.evidence.files)} was verified on {fix.at.date()}{other}"


def _refusal(fix: Fix) -> str:
    evidence = fix.evidence
    grounds = [*(one.detail for one in evidence.band_aids), *evidence.reasons, evidence.verdict]
    return f"{fix.at.date()}: {text.one_line(grounds[0]).rstrip('.')}."
