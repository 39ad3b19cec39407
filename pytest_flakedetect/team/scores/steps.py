"""What to do about a test in its state: one word of advice, and commands that work as copied."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_flakedetect import text
from pytest_flakedetect.history.evidence import PASSES_TO_RELEASE, names_cause
from pytest_flakedetect.model import Cause, Finding, Replay, Verdict
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.quarantine.policy import Assessment, Status
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.replay_command import command, own_command
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.team.scores import states
from pytest_flakedetect.team.scores.states import Described, Facts, Step
from pytest_flakedetect.workflows.verify.delivery import Origin

_CHANCY = (None, Cause.UNKNOWN, Cause.NONDETERMINISTIC, Cause.NOT_PARALLEL_SAFE)
_ONLY_FOR_A_REPLAY = ("--flake-beside=", "--flake-lag=")
_ADVICE = {
    **dict.fromkeys((*states.RED, states.STOPPED), "repair"),
    **dict.fromkeys((states.RESOLVED, states.WAS_FRAGILE), "ok"),
    states.NOT_APPLIED: "apply",
    states.FIXED: "confirm",
    states.REMOVED: None,
}


def advice(facts: Facts, now: Described) -> str | None:
    marker, recommended = facts.quarantine, facts.score.recommendation
    if marker and facts.standing and facts.standing.state == "earned-release":
        return "release"
    if now.state not in states.TO_REPAIR:
        is_red = facts.failing_streak and now.state in (states.FAILED, states.RESOLVED)
        return "repair" if is_red else _ADVICE.get(now.state, recommended)
    if marker and marker.status in (Status.EXPIRED, Status.EXPIRING):
        return "fix or renew"
    cause = known_cause(facts, now)
    has_repair = cause and wording.may_be_repaired(cause)
    if recommended == "quarantine" and not has_repair and _may_be_quarantined(facts, now):
        return "quarantine"
    return "fix" if cause else "investigate"


def steps(facts: Facts, now: Described) -> tuple[Step, ...]:
    """The one that follows the advice comes first."""
    test, found = facts.score.id, list(_repair_steps(facts, now))
    if facts.quarantine:
        found += _marker_steps(facts, facts.quarantine, now.state)
    elif _may_be_quarantined(facts, now):
        purpose = "Excuses its failures until a date."
        found.append(_ours(facts, "Quarantine", purpose, "quarantine", "add", test))
    # Reports of other languages have tests that no command of ours can run.
    is_pytest = file_of(test).endswith(".py") or (facts.diagnosis and "::" in test)
    if not is_pytest or test.startswith("-") or not text.is_typeable(test):
        found = [step for step in found if step.name == "Replay"]
    word = advice(facts, now)
    return tuple(sorted(found, key=lambda step: step.name.lower() != word))


def _ours(facts: Facts, name: str, purpose: str, *words: str) -> Step:
    return Step(name, purpose, own_command(words, facts.root))


def _may_be_quarantined(facts: Facts, now: Described) -> bool:
    is_open = facts.is_held and now.state in (*states.TO_REPAIR, states.NOT_APPLIED)
    is_excusable = facts.diagnosis is None or wording.may_be_quarantined(facts.diagnosis)
    return is_open and is_excusable and not facts.quarantine


def known_cause(facts: Facts, now: Described) -> Finding | None:
    """A cause from before a patch that did not hold is not known to be today's."""
    finding, fix = facts.diagnosis, now.fix
    if not (finding and facts.diagnosed_at and facts.can_replay and names_cause(finding.cause)):
        return None
    if now.state in states.RED and finding.verdict is not Verdict.BROKEN:
        return None  # something else has broken it since
    is_old = fix and facts.score.id in fix.outlived_by and facts.diagnosed_at <= fix.at
    return None if is_old else finding


def _repair_steps(facts: Facts, now: Described) -> Iterator[Step]:
    test, finding, (state, _, fix) = facts.score.id, facts.diagnosis, now
    diagnose = _ours(facts, "Diagnose", "Runs the experiments that name the cause.", "why", test)
    if state == states.FIXED:
        yield _confirm(facts, f"{PASSES_TO_RELEASE} clean rounds on the fixed code resolve it.")
        yield from _replay(facts, "It should pass now.")
    elif state == states.NOT_APPLIED and fix and fix.origin is Origin.FIX:
        purpose = "Verifies the patch again, and writes it."
        yield _ours(facts, "Apply", purpose, "fix", fix.evidence.tests[0], "--apply")
        yield from _replay(facts)
    elif state == states.NOT_APPLIED:
        yield _prove(facts, "Make the change that was verified, then run this.")
        yield from _replay(facts)
    elif state in states.TO_REPAIR:
        if (cause := known_cause(facts, now)) is None:
            yield diagnose
        elif wording.may_be_repaired(cause):
            yield _ours(
                facts, "Fix", "Proposes a patch and verifies it. --apply writes it.", "fix", test
            )
        yield from _replay(facts)
        if cause and not wording.may_be_repaired(cause):
            yield _prove(facts, "Run it once you have made your own repair.")
    elif state in states.RED and known_cause(facts, now) and finding and finding.replay:
        yield from _replay(facts)
    elif facts.failing_streak and state != states.REMOVED:
        yield Step("Run", "Shows the failure.", _pytest(facts, test))
    elif state == states.STOPPED and facts.fixture and facts.fixture.replay:
        yield Step("Replay", "It may take several tries.", facts.fixture.replay)
    elif state == states.FAILED and facts.score.recommendation != "ok":
        yield diagnose
    elif state == states.WAS_FRAGILE:
        yield from _replay(facts, "It should pass now.")


def _replay(facts: Facts, purpose: str | None = None) -> Iterator[Step]:
    if (
        facts.diagnosis
        and facts.can_replay
        and (line := command(facts.diagnosis.replay, facts.root))
    ):
        is_chancy = facts.diagnosis.cause in _CHANCY
        usual = "Shows the failure, in one of several tries." if is_chancy else "Shows the failure."
        yield Step("Replay", purpose or usual, line)


def _prove(facts: Facts, purpose: str) -> Step:
    if facts.can_verify:
        return _ours(facts, "Verify", purpose, "verify", facts.score.id)
    return _confirm(facts, purpose)


def _confirm(facts: Facts, purpose: str) -> Step:
    return Step("Confirm", purpose, _pytest(facts, f"--flake-detect={PASSES_TO_RELEASE}"))


def _pytest(facts: Facts, word: str) -> str:
    """With the options that the project's tests were found to need."""
    replay = (facts.diagnosis and facts.diagnosis.replay) or Replay()
    options = [each for each in replay.options if not each.startswith(_ONLY_FOR_A_REPLAY)]
    return shell_line([*replay.program, word, *options], folder=facts.root)


def _marker_steps(facts: Facts, one: Assessment, state: str) -> Iterator[Step]:
    standing, holder = facts.standing and facts.standing.state, facts.marker_holder
    is_wrong = one.status in (Status.INVALID, Status.UNKNOWN)
    is_due = one.status is not Status.ACTIVE and state not in states.RED
    if standing == "replay-first":
        purpose = "Tries the order and seeds that failed, which release waits for."
        yield _ours(facts, "Recheck", purpose, "why", facts.score.id)
    if holder and standing == "earned-release":
        yield _ours(facts, "Release", "Deletes the marker.", "quarantine", "release", holder)
    elif holder and is_due and not is_wrong:
        yield _ours(facts, "Renew", "Gives the marker a new date.", "quarantine", "renew", holder)
    elif is_due or standing == "earned-release":
        purpose = f"Edit the marker at {one.marker.path}:{one.marker.line}, then run this."
        yield _ours(facts, "Check", purpose, "quarantine", "check")
