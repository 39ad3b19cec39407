"""What state a test is in, in words, and the commands that lead on from there."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.history.evidence import PASSES_TO_RELEASE
from pytest_flakedetect.model import Cause, Finding
from pytest_flakedetect.quarantine.policy import Assessment, Status
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.team.scores.results import Owner, Score, Standing
from pytest_flakedetect.team.scores.workspace import lies_under
from pytest_flakedetect.workflows.verify.delivery import Origin
from pytest_flakedetect.workflows.verify.evidence import (
    BAND_AID,
    NOT_PROVEN,
    VERIFIED,
    Verification,
)

FIXED, NOT_APPLIED = "fixed, awaiting clean rounds", "patch verified, not applied"
PATCH_VERIFIED, REFUSED = "patch verified", "fix refused"
ALWAYS_FAILING, FRAGILE, WAS_FRAGILE = "always failing", "fragile", "was fragile"
RESOLVED, NO_FAILURE = "resolved", "no failure"
QUARANTINE_LABELS = {
    Status.ACTIVE: "quarantined",
    Status.EXPIRING: "quarantine expiring",
    Status.EXPIRED: "quarantine expired",
    Status.TOO_FAR: "quarantine too far ahead",
    Status.INVALID: "quarantine invalid",
    Status.UNKNOWN: "quarantine date unreadable",
}
_SETTLED = (RESOLVED, NO_FAILURE, WAS_FRAGILE)
_CHANCY = (None, Cause.UNKNOWN, Cause.NONDETERMINISTIC, Cause.NOT_PARALLEL_SAFE)
_ADVICE = {
    **dict.fromkeys((NOT_APPLIED, PATCH_VERIFIED), "apply"),
    **dict.fromkeys((RESOLVED, WAS_FRAGILE), "ok"),
    FIXED: "confirm",
}


@dataclass(frozen=True)
class Fix:
    at: datetime
    commit: str | None
    branch: str | None
    evidence: Verification
    applied: bool | None = None  # None where the history does not say
    origin: Origin | None = None
    outlived_by: tuple[str, ...] = ()  # its tests that failed on other code since


@dataclass(frozen=True)
class Step:
    name: str
    purpose: str
    command: str


@dataclass(frozen=True)
class State:
    id: str
    state: str
    summary: str
    advice: str | None
    quarantine: str | None  # one of `QUARANTINE_LABELS`
    quarantine_note: str | None
    owner: Owner | None
    diagnosis: Finding | None
    steps: tuple[Step, ...]


class Facts(NamedTuple):
    score: Score
    unresolved: bool
    diagnosis: Finding | None
    fixes: Sequence[Fix]  # newest first
    quarantine: Assessment | None
    standing: Standing | None
    owner: Owner | None


def state_of(facts: Facts) -> State:
    state, summary = _by_runs(facts.score, facts.unresolved)
    fix = None if state in (RESOLVED, WAS_FRAGILE) else _deciding_fix(facts)
    if fix and facts.score.id in fix.outlived_by:
        summary += f" It has failed again since the fix that was verified on {fix.at.date()}."
    # Where only `verify` saw the flake, no later run has anything to clear.
    elif fix and not (fix.applied and state in (NO_FAILURE, "failed")):
        state, summary = _by_fix(fix)
    marker, nameable = facts.quarantine, _can_be_named(facts.score.id)
    return State(
        facts.score.id,
        state,
        summary,
        _advice(facts, state),
        QUARANTINE_LABELS[marker.status] if marker else None,
        quarantine_sentence(marker) if marker else None,
        facts.owner,
        facts.diagnosis,
        tuple(one for one in _steps(facts, state, fix) if nameable or one.name == "Replay"),
    )


def quarantine_sentence(one: Assessment) -> str:
    subject = "" if one.message.startswith("until=") else "The quarantine "
    outcome = "fails on" if one.fails else "warns of"
    gate = "" if one.status is Status.ACTIVE else f" “quarantine check” {outcome} this."
    return f"{subject}{one.message}.{gate}"


def _by_runs(score: Score, unresolved: bool) -> tuple[str, str]:
    if score.always_failing:
        return ALWAYS_FAILING, "It now fails every time, so a rerun will not help."
    if unresolved:
        last = f"{score.last_flake:%Y-%m-%d}"
        if score.life == "relapsed":
            return "relapsed", f"It was resolved once, and flakes again: last on {last}."
        state = "new" if score.life == "new" else "flaky"
        return state, f"It both passes and fails on the same code: last on {last}."
    if score.fragility == "current":
        return FRAGILE, (
            "It passes as you run it now, and fails under a condition that we set on purpose. "
            "That failure counts in no rate."
        )
    if score.status == "flaky":
        return RESOLVED, f"It flaked, but has passed {PASSES_TO_RELEASE} times on later code."
    if score.status == "broken":
        return "broken", "It has never passed."
    if score.status == "failed":
        return "failed", "It has failed, but never on code on which it is known to have passed."
    if score.fragility:
        return WAS_FRAGILE, (
            "A later detection did not find it again, but may not have set the same condition. "
            "The replay settles that."
        )
    return NO_FAILURE, f"It had {wording.no_failure_in(score.runs)}."


def _deciding_fix(facts: Facts) -> Fix | None:
    """A patch that holds says more than a later one that was refused."""
    verified = [one for one in facts.fixes if one.evidence.verdict == VERIFIED]
    holding = [one for one in verified if facts.score.id not in one.outlived_by]
    judged = [
        one for one in facts.fixes if one.evidence.verdict in (VERIFIED, BAND_AID, NOT_PROVEN)
    ]
    return next(iter([one for one in holding if one.applied] or holding or judged), None)


def _by_fix(fix: Fix) -> tuple[str, str]:
    evidence, day = fix.evidence, fix.at.date()
    if evidence.verdict != VERIFIED:
        grounds = [*(one.detail for one in evidence.band_aids), *evidence.reasons, evidence.verdict]
        return REFUSED, f"A change was refused on {day}: {text.one_line(grounds[0]).rstrip('.')}."
    patch = f"A patch to {text.some(evidence.files)} was verified on {day}"
    if fix.applied is None:
        return PATCH_VERIFIED, f"{patch}. The history does not say whether it was applied."
    if fix.applied:
        return FIXED, f"{patch}, and is applied. The figures below stay until new runs clear it."
    return NOT_APPLIED, f"{patch}, but this checkout does not have it."


def _advice(facts: Facts, state: str) -> str | None:
    marker, advice = facts.quarantine, _ADVICE.get(state, facts.score.advice)
    if marker and facts.standing and facts.standing.state == "earned-release":
        return "release"
    is_due = marker and marker.status in (Status.EXPIRED, Status.EXPIRING)
    if is_due and state not in _ADVICE and advice != "repair":
        return "fix or renew"
    return "fix" if marker and advice == "quarantine" else advice


def _can_be_named(test: str) -> bool:
    """Reports of other languages have tests that no command of ours can run."""
    return re.match(r"[^-].*?\.\w+::", test) is not None and text.is_typeable(test)


def _steps(facts: Facts, state: str, fix: Fix | None) -> Iterator[Step]:
    test, finding = facts.score.id, facts.diagnosis

    def ours(name: str, purpose: str, verb: str, *options: str) -> Step:
        return Step(name, purpose, shell_line(["flakedetect", verb, test, *options]))

    if state == FIXED:
        purpose = f"{PASSES_TO_RELEASE} clean rounds on the fixed code resolve it."
        yield Step("Confirm", purpose, f"pytest --flake-detect={PASSES_TO_RELEASE}")
    elif state == NOT_APPLIED and fix and fix.origin is Origin.FIX:
        yield ours("Apply", "Verifies the patch again, and writes it.", "fix", "--apply")
    if finding and (replay := command(finding.replay)):
        purpose = "It may take several tries." if finding.cause in _CHANCY else "Shows the failure."
        cured = state == FIXED or state in _SETTLED
        yield Step("Replay", "It should pass now." if cured else purpose, replay)
    elif state in (ALWAYS_FAILING, "broken"):
        yield Step("Run", "Shows the failure.", shell_line(["pytest", test]))
    elif state not in (*_SETTLED, FIXED):
        yield ours("Diagnose", "Runs the experiments that name the cause.", "why")
    if state in (NOT_APPLIED, PATCH_VERIFIED) and not (fix and fix.origin is Origin.FIX):
        yield ours("Verify", "Apply that patch, and run this before you commit.", "verify")
    elif state in ("new", "flaky", "relapsed", REFUSED, FRAGILE) and finding:
        if finding.replay and finding.cause in (None, Cause.UNKNOWN):
            yield ours("Diagnose", "Searches further for the cause.", "why")
        if wording.may_be_repaired(finding):
            yield ours("Fix", "Proposes a patch and verifies it. --apply writes it.", "fix")
        else:
            yield ours("Verify", "Proves your own repair, before you commit it.", "verify")
    is_excusable = facts.unresolved and state not in (FIXED, ALWAYS_FAILING)
    if facts.quarantine:
        yield from _marker_steps(facts, facts.quarantine, state)
    elif is_excusable and (finding is None or wording.may_be_quarantined(finding)):
        words = ["flakedetect", "quarantine", "add", test]
        yield Step("Quarantine", "Excuses its failures until a date.", shell_line(words))


def _marker_steps(facts: Facts, one: Assessment, state: str) -> Iterator[Step]:
    test, standing = facts.score.id, facts.standing and facts.standing.state
    # The marker may be on its class or file.
    marked = next((name for name in one.marker.tests if lies_under(test, name)), test)
    ours = ["flakedetect", "quarantine"]
    if standing == "earned-release":
        yield Step("Release", "Deletes the marker.", shell_line([*ours, "remove", marked]))
    elif standing == "replay-first":
        purpose = "Tries the order and seeds that failed, which release waits for."
        yield Step("Recheck", purpose, shell_line(["flakedetect", "why", test]))
    elif one.status in (Status.INVALID, Status.UNKNOWN):
        yield Step("Check", "Judges the marker as pytest sees it.", shell_line([*ours, "check"]))
    elif one.status is not Status.ACTIVE and state != ALWAYS_FAILING:
        yield Step("Renew", "Gives the marker a new date.", shell_line([*ours, "add", marked]))
