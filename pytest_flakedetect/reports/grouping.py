"""One cause, one finding: which tests' findings are told together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from pytest_flakedetect import factors
from pytest_flakedetect.model import Cause, Finding, Report, Verdict

# Findings with one cause. The first stands for all in the details.
Group = list[Finding]

_BY_CULPRITS = (Cause.POLLUTED, Cause.BRITTLE)


def grouped(report: Report, findings: Iterable[Finding]) -> list[Group]:
    findings = list(findings)
    # The search for the leaked state may have stopped before it got to every victim.
    states = {(f.cause, f.culprits): f.state for f in reversed(findings) if f.state}
    groups: dict[object, Group] = defaultdict(list)
    for each in findings:
        standing = each.quarantined, each.test in report.failing, report.is_new(each.test)
        state = each.state or states.get((each.cause, each.culprits))
        groups[each.verdict, standing, _story(each, state)].append(each)
    return [sorted(group, key=lambda each: not each.state) for group in groups.values()]


def _story(finding: Finding, state: object) -> object:
    """Equal for the findings that one description serves."""
    places = frozenset(failure.fingerprint for failure in finding.failed_attempts)
    if finding.cause in _BY_CULPRITS or (finding.culprits and finding.state):
        return finding.cause, finding.culprits, state
    if known := factors.known(finding.conditions):
        # One date or host is one finding, however many lines meet it. A seed names nothing.
        names_the_cause = all(factor.provoked and "@" not in value for factor, value in known)
        return finding.conditions, names_the_cause or finding.where or places
    in_a_fixture = all(failure.phase != "call" for failure in finding.failed_attempts)
    if places and (finding.verdict is not Verdict.FLAKY or in_a_fixture):
        return finding.cause, finding.culprits, places
    return finding.test
