"""The sentences about a finding that several formats share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_flakedetect import factors
from pytest_flakedetect.model import (
    Cause,
    Failure,
    Finding,
    ProbeCounts,
    Report,
    Verdict,
    sentences,
)
from pytest_flakedetect.nodeid import short_name
from pytest_flakedetect.notes import (
    FlakyBefore,
    LeavesGarbage,
    Margin,
    NeverStopped,
    Race,
    Rate,
    SharedSetUp,
    StillRunning,
    Unmarkable,
)
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.search.rounds.garbage import is_complaint
from pytest_flakedetect.stats import clean_run_bound, percent_up
from pytest_flakedetect.text import count, is_typeable, one_line, some

# Worst first.
VERDICT_ORDER = (
    *(Verdict.FLAKY, Verdict.BROKEN, Verdict.FRAGILE, Verdict.NOT_RUN),
    *(Verdict.PASSED, Verdict.SKIPPED, Verdict.XFAILED),
)
_LEFT = {
    NeverStopped: "running",
    StillRunning: "behind",
    LeavesGarbage: "behind",
}
PROVOKED = (
    "We set each of these conditions on purpose. Such a failure counts in no rate, "
    "and only warns unless you give --flake-fail-on=fragile."
)


def headline(failure: Failure) -> str:
    first_line = one_line(failure.message.partition("\n")[0], 160)
    phase = "" if failure.phase == "call" else f", in {failure.phase}"
    return f"{first_line}   ({failure.location}{phase})"


def no_failure_in(runs: int) -> str:
    bound = percent_up(clean_run_bound(runs))
    return f"no failure in {count(runs, 'run')} (rate below {bound} at 95% confidence)"


def tally(finding: Finding) -> str:
    if finding.verdict is Verdict.NOT_RUN:
        return f"only {count(finding.runs, 'run')}"
    if finding.verdict is Verdict.FRAGILE and not finding.failures:
        return "passes as you run it now"
    return f"failed {finding.failures} of {finding.runs}"


def tally_in(report: Report, finding: Finding) -> str:
    """A change's rounds seldom hold the polluter, so their count would make it look harmless."""
    is_about_a_change = finding.test in report.ages or finding.test in report.chosen
    if is_about_a_change and finding.cause == Cause.POLLUTED and _is_certain(finding):
        return f"fails every time after {_culprits(finding, short=True)}"
    return tally(finding)


def _is_certain(finding: Finding) -> bool:
    return not any(isinstance(note, Rate) for note in finding.notes)


def _culprits(finding: Finding, short: bool = False) -> str:
    names = [short_name(each) if short else each for each in finding.culprits]
    culprits = " then ".join(names[:4]) + (" and others" if names[4:] else "")
    by_import = all("::" not in culprit for culprit in finding.culprits)
    return f"the import of {culprits}" if by_import else culprits


def new_polluters(report: Report) -> set[str]:
    """The tests that pass, and with this change make others fail."""
    victims = (f for f in report.findings if f.cause == Cause.POLLUTED and report.is_new(f.test))
    return {culprit for victim in victims for culprit in victim.culprits}


def blame(report: Report, group: Sequence[Finding]) -> str | None:
    """What the author of a change must hear first, where the failing tests are not at fault."""
    first = group[0]
    if first.cause != Cause.POLLUTED or not report.is_new(first.test):
        return None
    is_added = len(first.culprits) == 1 and first.culprits[0] in report.new_culprits
    who = f"{'your new' if is_added else 'with this change,'} {_culprits(first, short=True)}"
    when = "whenever" if _is_certain(first) else "at times when"
    them = "them" if group[1:] else short_name(first.test)
    return f"{who} breaks {count(len(group), 'test')} {when} it runs before {them}"


def explanation(report: Report, finding: Finding) -> list[str]:
    """What is known of the cause, without notes, messages and commands."""
    words = [cause_sentence(finding), advice(finding), *standing(report, finding)]
    return list(filter(None, words))


def standing(report: Report, finding: Finding) -> Iterator[str]:
    """Why a finding does or does not count against the run."""
    if finding.unexcused:
        yield f"its quarantine does not cover this {finding.unexcused}: see raises= and match="
    elif finding.quarantined and not report.quarantine_excuses(finding):
        yield "the change has broken it outright, and no quarantine excuses that"
    elif finding.quarantined and finding.verdict is Verdict.BROKEN:
        yield "it never passed: it is broken, and the quarantine hides that"
    if age := report.ages.get(finding.test):
        yield f"{'new' if age.is_new else 'not new'}: {age.reason}"
    elif finding.test in report.flaky_before:
        yield str(FlakyBefore())


def also_tried(probes: ProbeCounts, tests: Sequence[str]) -> str:
    """What else the clean tests went through."""
    alone = sum(test in probes.alone for test in tests)
    parts = [] if not alone else ["alone" if alone == len(tests) else f"alone ({alone} tried)"]
    values = [count(n, factors.FACTORS[name].words.noun) for name, n in probes.values.items()]
    parts += [f"under {', '.join(values)} where those matter"] if values else []
    return "".join(f", nor {part}" for part in parts)


def advice(*group: Finding) -> str | None:
    """The lines that touch the factor, and the usual honest repair."""
    lines = list(dict.fromkeys(each.where for each in group if each.where))
    for factor, _ in factors.known(group[0].conditions):
        where = f"each of {some(lines)}" if lines[1:] else "".join(lines)
        line = f"{where} {factor.words.verb}; " if where and factor.words.verb else ""
        return f"{line}usual repair: {factor.words.advice}"
    return None


def may_be_repaired(finding: Finding) -> bool:
    """`fix` needs no model for a factor, leftover files, or leaked state that can be named."""
    by_tests = all("::" in culprit for culprit in finding.culprits)
    leaks = finding.cause == Cause.POLLUTED and by_tests and bool(finding.state)
    stays = {StillRunning, LeavesGarbage} & {type(n) for n in finding.notes}
    has_repairs = finding.cause in factors.FACTORS or finding.cause == Cause.LEFTOVER_FILES
    return (has_repairs or (leaks and not stays)) and is_typeable(finding.test)


def may_be_quarantined(finding: Finding) -> bool:
    """Whether `quarantine add` can mark the test, and the marker would excuse its failure."""
    kinds = {type(each) for each in finding.notes}
    markable = is_typeable(finding.test) and not kinds & {Unmarkable, SharedSetUp}
    return markable and not any(map(is_complaint, finding.failed_attempts))


def account(report: Report, finding: Finding) -> list[str]:
    """What a JUnit file or another reporter says of a test that is in trouble."""
    lines = [f"{finding.verdict.value}: {tally_in(report, finding)}", cause_sentence(finding)]
    lines += [*remarks(finding), *standing(report, finding)]
    lines.append(f"replay: {command(finding.replay, report.root)}" if finding.replay else None)
    return list(filter(None, lines))


def remarks(finding: Finding) -> list[str]:
    """Its notes, less what `cause_sentence` has said."""
    if not any(isinstance(note, Race) for note in finding.notes):
        return sentences(finding.notes)
    margins = [str(note) for note in finding.notes if isinstance(note, Margin)]
    others = (note for note in finding.notes if not isinstance(note, Race | Margin))
    return ["; ".join(["nothing orders them", *margins]), *sentences(others)]


def cause_sentence(finding: Finding) -> str | None:
    if race := next((note for note in finding.notes if isinstance(note, Race)), None):
        return f"fails if {race.order}"
    if known := factors.known(finding.conditions):
        return " and ".join(factor.describe(value) for factor, value in known)
    culprits = _culprits(finding)
    state, at = some(finding.state), f" at {finding.where}" if finding.where else ""
    left = next((_LEFT[type(each)] for each in finding.notes if type(each) in _LEFT), "changed")
    match finding.cause:
        case Cause.POLLUTED:
            verb = "leave" if len(finding.culprits) > 1 else "leaves"
            return f"fails after {culprits}" + (
                f", which {verb} {state} {left}{at}" if state else ""
            )
        case Cause.BRITTLE:
            sets = f", which sets up {state}{at}" if state else ""
            return f"fails alone, and passes after {culprits}{sets}"
        case Cause.LEFTOVER_FILES:
            who = (
                f"{culprits} left in an earlier run" if finding.culprits else "an earlier run left"
            )
            return f"fails on what {who}: {state}"
        case Cause.NONDETERMINISTIC:
            return "both passes and fails alone, with nothing changed between the runs"
        case Cause.NOT_IDEMPOTENT:
            leaves = f"; it leaves {state} {left}{at}" if state else ""
            return f"fails when run a second time in one process{leaves}"
        case Cause.NOT_PARALLEL_SAFE if finding.culprits:
            shared = f"; both use {state}" if state else ""
            return f"fails while {culprits} runs in another worker{shared}"
        case Cause.NOT_PARALLEL_SAFE:
            return "fails while other tests run beside it, and never by itself"
        case Cause.UNKNOWN:
            return "cause unknown"
        case None:
            return None
        case cause:  # a finding that came without its conditions
            return f"the outcome follows the {cause.replace('-', ' ')}"
