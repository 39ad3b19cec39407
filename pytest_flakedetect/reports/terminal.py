"""The summary as lines, for pytest's terminal and for the command."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.model import (
    TROUBLED,
    Cause,
    Failure,
    Finding,
    Report,
    Verdict,
    sentences,
)
from pytest_flakedetect.nodeid import function_of, short_name
from pytest_flakedetect.notes import FlakyBefore
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.shell import shell_line

STRIP_LIMIT = 60
LIST_LIMIT = 10
ERROR_LIMIT = 3
COLOURS = {
    Verdict.FLAKY: "red",
    Verdict.BROKEN: "red",
    Verdict.NOT_RUN: "red",
    Verdict.PASSED: "green",
}


class Line(NamedTuple):
    text: str
    colour: str | None = None
    rule: str | None = None  # the character that pads a heading to the full width


def colour_of(verdict: Verdict) -> str:
    return COLOURS.get(verdict, "yellow")


def totals(report: Report) -> list[tuple[str, str]]:
    """The words and colours of the closing line."""
    excused = [f for f in report.findings if f.quarantined and f.verdict in TROUBLED]
    counts = Counter(finding.verdict for finding in report.findings)
    counts.subtract(finding.verdict for finding in excused)
    parts = [(f"{counts[v]} {v.value}", colour_of(v)) for v in wording.VERDICT_ORDER if counts[v]]
    if report.shared_failures:
        parts.append((text.count(len(report.shared_failures), "shared failure"), "red"))
    return [*parts, (f"{len(excused)} quarantined", "yellow")] if excused else parts


def tracebacks(report: Report) -> Iterator[Line]:
    """One traceback for each distinct failure."""
    tests: dict[str, dict[str, None]] = defaultdict(dict)
    examples: dict[str, Failure] = {}
    for finding in report.findings + report.shared_failures:
        for failure in () if finding.quarantined else finding.failed_attempts:
            key = failure.fingerprint + (failure.message if failure.kind == "Crash" else "")
            tests[key][finding.test] = None
            if failure.traceback:
                examples.setdefault(key, failure)
    if examples:
        yield Line("distinct failures", rule="=")
    for key, failure in examples.items():
        yield Line(text.one_line(text.some(list(tests[key]), 1)), "red", rule="_")
        yield Line(failure.traceback)


def summary(report: Report, verbose: bool = False) -> Iterator[Line]:
    yield from _chosen(report)
    before = FlakyBefore()
    noted = [
        replace(f, notes=(*f.notes, before)) if f.test in report.flaky_before else f
        for f in report.findings
    ]
    open_cases = [finding for finding in noted if not finding.quarantined]
    for verdict in TROUBLED:
        findings = [finding for finding in open_cases if finding.verdict is verdict]
        yield from _section(f"{verdict.value} tests", findings, colour_of(verdict))
    yield from _section("failures that belong to no one test", report.shared_failures, "red")
    quarantined = [finding for finding in report.findings if finding.quarantined]
    yield from _section("quarantined tests", quarantined, "yellow")
    not_run = [finding for finding in open_cases if finding.verdict is Verdict.NOT_RUN]
    if not_run:
        yield Line("tests with too few runs", "red", rule="=")
        for finding in not_run[:LIST_LIMIT]:
            yield Line(f"NOT-RUN {text.one_line(finding.test)}   {wording.tally(finding)}")
        if not_run[LIST_LIMIT:]:
            yield Line(f"and {len(not_run) - LIST_LIMIT} more")
    clean = [finding for finding in open_cases if finding.verdict is Verdict.PASSED]
    yield from _clean_tests(report, [f for f in clean if f.test in report.chosen], "at-risk ")
    rest = [finding for finding in clean if finding.test not in report.chosen]
    yield from _clean_tests(report, rest, "other " if len(rest) < len(report.findings) else "")
    yield from (Line(f"flakedetect: {each}") for each in sentences(report.notes, verbose))
    yield from (Line(f"flakedetect: warning: {warning}", "yellow") for warning in report.warnings)


def _chosen(report: Report) -> Iterator[Line]:
    if report.chosen or report.unmapped_files:
        yield Line(f"{text.count(len(report.chosen), 'test')} at risk", rule="=")
    by_reason: dict[str, list[str]] = defaultdict(list)
    for test, reason in report.chosen.items():
        by_reason[reason].append(test)
    by_reason["changed files that map to no test"] = report.unmapped_files
    for reason, names in by_reason.items():
        yield from [Line(f"{text.one_line(reason)}:")] if names else []
        yield from (Line(f"  {text.one_line(name)}") for name in names[:LIST_LIMIT])
        yield from [Line(f"  and {len(names) - LIST_LIMIT} more")] if names[LIST_LIMIT:] else []


def _section(title: str, findings: list[Finding], colour: str) -> Iterator[Line]:
    if findings:
        yield Line(title, colour, rule="=")
    if any(each.verdict is Verdict.FRAGILE and each.conditions for each in findings):
        yield Line(wording.PROVOKED)
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[_story(finding)].append(finding)
    for group in groups.values():
        yield from describe(group, colour)
        if wording.may_be_repaired(group[0]):
            yield Line(f"  fix:        {shell_line(['flakedetect', 'fix', group[0].test])}")


def _story(finding: Finding) -> object:
    """Equal for the findings that one description serves."""
    if finding.cause in (Cause.POLLUTED, Cause.BRITTLE):
        return finding.cause, finding.culprits, finding.state, finding.notes
    if finding.conditions and finding.where:
        return finding.conditions, finding.where, finding.notes
    if finding.failed_attempts and finding.verdict is not Verdict.FLAKY:
        function = function_of(finding.test)
        places = frozenset(failure.fingerprint for failure in finding.failed_attempts)
        notes = () if finding.cause == Cause.NOT_IDEMPOTENT else finding.notes
        return function, places, finding.verdict, finding.cause, notes
    return finding.test


def describe(group: list[Finding], colour: str) -> Iterator[Line]:
    """Tests with one cause. The first stands for all in the details."""
    for finding in group[:LIST_LIMIT]:
        strip = finding.strip if len(finding.strip) <= STRIP_LIMIT else ""
        name = f"{finding.verdict.value.upper()} {text.one_line(finding.test)}"
        strip = "" if finding.verdict is Verdict.FRAGILE and not finding.failures else strip
        yield Line(f"{name}   {wording.tally(finding)}   {strip}".rstrip(), colour)
    if group[LIST_LIMIT:]:
        alike = "with the same cause" if group[0].cause else "that fail at the same line"
        yield Line(f"and {len(group) - LIST_LIMIT} more {alike}", colour)
    first = group[0]
    if sentence := wording.cause_sentence(first):
        together = f"all {len(group)}: " if len(group) > 1 else ""
        yield Line(f"  {together}{text.one_line(sentence, 600)}")
    if advice := wording.advice(first):
        yield Line(f"  {text.one_line(advice, 600)}")
    yield from (Line(f"  {line}") for line in _errors(group))
    yield from (Line(f"  {text.one_line(each, 600)}") for each in sentences(first.notes))
    if first.quarantined and first.verdict is Verdict.BROKEN:
        yield Line("  it never passed: it is broken, and the quarantine hides that")
    if first.replay:
        yield Line(f"  replay:     {command(first.replay)}")
    is_open = first.verdict is Verdict.FLAKY and not first.quarantined
    if is_open and first.replay and wording.may_be_quarantined(first):
        yield Line(f"  quarantine: {shell_line(['flakedetect', 'quarantine', 'add', first.test])}")


def _errors(group: list[Finding]) -> Iterator[str]:
    """The first test's first error is the one that its cause and replay give."""
    distinct: dict[object, tuple[str, Failure]] = {}
    for finding in group:
        for failure in finding.failed_attempts:
            distinct.setdefault(failure.gist, (finding.test, failure))
    for place, (test, failure) in enumerate(list(distinct.values())[:ERROR_LIMIT]):
        if place == 0:
            yield wording.headline(failure)
        elif test == group[0].test:
            yield f"in other runs: {wording.headline(failure)}"
        else:
            yield f"in {text.one_line(short_name(test), 80)}: {wording.headline(failure)}"
    if len(distinct) > ERROR_LIMIT:
        yield f"and {text.count(len(distinct) - ERROR_LIMIT, 'other error')}"


def _clean_tests(report: Report, clean: list[Finding], other: str) -> Iterator[Line]:
    """Tests whose experiments were withheld or cut short are not said to have passed them."""
    unfinished = report.probes.unfinished
    tried = [each for each in clean if each.test not in unfinished]
    also = wording.also_tried(report.probes, [each.test for each in tried])
    yield from _clean_runs(report, tried, other, also)
    rest = [each for each in clean if each.test in unfinished]
    yield from _clean_runs(report, rest, other, "; some experiments were not run")


def _clean_runs(report: Report, clean: list[Finding], other: str, also: str) -> Iterator[Line]:
    earlier = report.earlier_clean_runs
    runs = Counter((each.strip.count("."), earlier.get(each.test, 0)) for each in clean)
    shown = runs.most_common(3)
    if rest := runs - Counter(dict(shown)):
        shown.append((min(rest, key=sum), rest.total()))
    for (now, before), tests in shown:
        adding = f"; {now} now, and {before} earlier on the same code" if before else ""
        claim = wording.no_failure_in(now + before)
        yield Line(f"{text.count(tests, other + 'test')}: {claim}{adding}{also}")
