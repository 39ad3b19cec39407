"""The sentences about a finding that several formats share."""

from __future__ import annotations

from pytest_flakedetect.model import Cause, Failure, Finding, Verdict
from pytest_flakedetect.stats import clean_run_bound, percent_up
from pytest_flakedetect.text import count, one_line, some

# Worst first.
VERDICT_ORDER = (
    *(Verdict.FLAKY, Verdict.BROKEN, Verdict.FRAGILE, Verdict.NOT_RUN),
    *(Verdict.PASSED, Verdict.SKIPPED, Verdict.XFAILED),
)
TROUBLED = VERDICT_ORDER[:3]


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
    return f"failed {finding.failures} of {finding.runs}"


def cause_sentence(finding: Finding) -> str | None:
    culprits = " then ".join(finding.culprits[:4]) + (" and others" if finding.culprits[4:] else "")
    state = some(finding.state)
    match finding.cause:
        case Cause.POLLUTED:
            by_import = all("::" not in culprit for culprit in finding.culprits)
            verb = "leave" if len(finding.culprits) > 1 else "leaves"
            leaves = f", which {verb} {state} changed" if state else ""
            return f"polluted by {'the import of ' if by_import else ''}{culprits}{leaves}"
        case Cause.BRITTLE:
            sets = f", which sets up {state}" if state else ""
            return f"brittle: fails alone, and passes after {culprits}{sets}"
        case Cause.HASH_SEED:
            return "hash-seed: the outcome follows PYTHONHASHSEED; look for the order of a set"
        case Cause.RANDOM_SEED:
            return "random-seed: the outcome follows the random seed"
        case Cause.LEFTOVER_FILES:
            return f"leftover-files: fails on what an earlier run left: {state}"
        case Cause.NONDETERMINISTIC:
            return "nondeterministic: both passes and fails with the order and both seeds fixed"
        case Cause.NOT_IDEMPOTENT:
            leaves = f"; it leaves {state} changed" if state else ""
            return f"not-idempotent: fails when run a second time in one process{leaves}"
        case Cause.NOT_PARALLEL_SAFE:
            return "not-parallel-safe: fails beside another round, and never in a serial control"
        case Cause.UNKNOWN:
            return "cause unknown"
        case None:
            return None
