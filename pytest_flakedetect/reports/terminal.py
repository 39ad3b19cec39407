"""The summary as lines, for pytest's terminal and for the command."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.model import TROUBLED, Failure, Finding, Report, Verdict, sentences
from pytest_flakedetect.nodeid import short_name
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.grouping import Group, grouped
from pytest_flakedetect.reports.replay_command import command, own_command

STRIP_LIMIT = 60
LIST_LIMIT = 10
ERROR_LIMIT = 3
# Without -v: the tests that a finding names, its tracebacks, and the findings that a section
# describes. A broken test has no cause to tell of, and any plain run shows it.
NAMES_LIMIT = 5
TRACEBACK_LIMIT = 2
FINDINGS_LIMIT, BROKEN_LIMIT = 25, 5
_NO_REPORT = Report(None, 0, 0, True, [])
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


class Section(NamedTuple):
    title: str
    colour: str
    groups: list[Group]

    def described(self, verbose: bool) -> list[Group]:
        all_broken = all(g[0].verdict is Verdict.BROKEN and not g[0].cause for g in self.groups)
        limit = BROKEN_LIMIT if all_broken else FINDINGS_LIMIT
        if verbose or len(self.groups) <= limit:
            return self.groups
        return sorted(self.groups, key=lambda group: (not group[0].cause, -len(group)))[:limit]


def colour_of(verdict: Verdict) -> str:
    return COLOURS.get(verdict, "yellow")


def totals(report: Report) -> list[tuple[str, str]]:
    """The words and colours of the closing line."""
    counts, polluters = Counter[Verdict | str](), wording.new_polluters(report)
    for finding in report.findings:
        if finding.verdict in TROUBLED and report.quarantine_excuses(finding):
            counts["quarantined"] += 1
        elif finding.verdict is Verdict.PASSED and finding.test in polluters:
            counts["polluter"] += 1
        else:
            counts[finding.verdict] += 1
    parts = [(f"{counts[v]} {v.value}", colour_of(v)) for v in wording.VERDICT_ORDER if counts[v]]
    if counts["polluter"]:
        parts.append((text.count(counts["polluter"], "new polluter"), "red"))
    if report.shared_failures:
        parts.append((text.count(len(report.shared_failures), "shared failure"), "red"))
    if counts["quarantined"]:
        parts.append((f"{counts['quarantined']} quarantined", "yellow"))
    return parts


def _sections(report: Report) -> list[Section]:
    """Each finding is in the first that fits. What is new comes last, where a log is read."""
    shared = {finding.test for finding in report.shared_failures}
    old, new = ("not new, so not failing the run", "yellow"), ("new with this change", "red")
    of_no_test = "failures that belong to no one test", "red"
    quarantined = "quarantined tests", "yellow"
    by_verdict = {each: (f"{each.value} tests", colour_of(each)) for each in TROUBLED}
    found: dict[tuple[str, str], list[Finding]] = {
        heading: [] for heading in (*by_verdict.values(), of_no_test, quarantined, old, new)
    }
    for finding in report.findings + report.shared_failures:
        if report.quarantine_excuses(finding) and finding.test not in shared:
            found[quarantined].append(finding)
        elif finding.test in report.ages:
            found[new if report.is_new(finding.test) else old].append(finding)
        elif finding.test in shared:
            found[of_no_test].append(finding)
        elif finding.verdict in TROUBLED:
            found[by_verdict[finding.verdict]].append(finding)
    return [Section(*heading, grouped(report, some)) for heading, some in found.items() if some]


def tracebacks(report: Report, verbose: bool = False) -> Iterator[Line]:
    """One traceback for each distinct failure of the findings that the summary describes."""
    tests: dict[str, dict[str, None]] = defaultdict(dict)
    formatted: dict[str, str] = {}  # a run formats each of a test's failures only once
    for finding in report.findings + report.shared_failures:
        for failure in finding.failed_attempts:
            tests[_place(failure)][finding.test] = None
            if failure.traceback:
                formatted.setdefault(_place(failure), failure.traceback)
    shown: dict[str, None] = {}
    for group in (group for each in _sections(report) for group in each.described(verbose)):
        if not report.quarantine_excuses(group[0]) and report.is_new(group[0].test) is not False:
            errors = _distinct_errors(group)[
                : None if verbose or not group[1:] else TRACEBACK_LIMIT
            ]
            shown |= {_place(each): None for _, each in errors if _place(each) in formatted}
    if shown:
        yield Line("distinct failures", rule="=")
    for place in shown:
        yield Line(text.one_line(text.some(list(tests[place]), 1)), "red", rule="_")
        yield Line(formatted[place])


def _place(failure: Failure) -> str:
    return failure.fingerprint + (failure.message if failure.kind == "Crash" else "")


def summary(report: Report, verbose: bool = False) -> Iterator[Line]:
    yield from _chosen(report)
    for section in _sections(report):
        yield from _section(report, section, verbose)
    polluters = wording.new_polluters(report)
    open_cases = [f for f in report.findings if not f.quarantined and f.test not in polluters]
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


def _section(report: Report, section: Section, verbose: bool) -> Iterator[Line]:
    yield Line(section.title, section.colour, rule="=")
    firsts = [group[0] for group in section.groups]
    if any(each.verdict is Verdict.FRAGILE and each.conditions for each in firsts):
        yield Line(wording.PROVOKED)
    described = section.described(verbose)
    for group in described:
        if blame := wording.blame(report, group):
            yield Line(text.one_line(blame, 600), section.colour)
        yield from describe(group, section.colour, report, verbose)
        yield from fix_line(report, group)
    told = {group[0].test for group in described}
    if rest := [each for group in section.groups if group[0].test not in told for each in group]:
        yield from _names(report, rest[:NAMES_LIMIT], section.colour)
        more = f"and {len(rest) - NAMES_LIMIT} more. " if rest[NAMES_LIMIT:] else ""
        yield Line(f"{more}-v describes every test, and so does --flake-json", section.colour)


def fix_line(report: Report, group: Group) -> Iterator[Line]:
    if wording.may_be_repaired(group[0]):
        yield Line(f"  fix:        {own_command(['fix', group[0].test], report.root)}")
    elif wording.blame(report, group):
        yield Line("  fix:        undo what it changes, with monkeypatch or a fixture's teardown")


def _names(report: Report, findings: Sequence[Finding], colour: str) -> Iterator[Line]:
    for finding in findings:
        name = f"{finding.verdict.value.upper()} {text.one_line(finding.test)}"
        tally = wording.tally_in(report, finding)
        only_provoked = finding.verdict is Verdict.FRAGILE and not finding.failures
        is_telling = not only_provoked and tally == wording.tally(finding)
        strip = finding.strip if is_telling and len(finding.strip) <= STRIP_LIMIT else ""
        yield Line(f"{name}   {text.one_line(tally)}   {strip}".rstrip(), colour)


def describe(
    group: Group, colour: str, report: Report = _NO_REPORT, verbose: bool = False
) -> Iterator[Line]:
    """Tests with one cause. The first stands for all in the details."""
    named = group if verbose else group[:NAMES_LIMIT]
    yield from _names(report, named, colour)
    if len(group) > len(named):
        alike = "with the same cause" if group[0].cause else "that fail at the same line"
        yield Line(f"and {len(group) - len(named)} more {alike}", colour)
    yield from (Line(f"  {line}") for line in details(report, group))


def details(report: Report, group: Group) -> Iterator[str]:
    """What follows the names of a finding's tests: cause, messages and commands."""
    first = group[0]
    if sentence := wording.cause_sentence(first):
        together = f"all {len(group)}: " if len(group) > 1 else ""
        yield f"{together}{text.one_line(sentence, 600)}"
    if advice := wording.advice(*group):
        yield text.one_line(advice, 600)
    yield from _errors(group)
    for each in (*wording.remarks(first), *wording.standing(report, first)):
        yield text.one_line(each, 600)
    if first.replay:
        yield f"replay:     {command(first.replay, report.root)}"
    # What a change brings is for its author to fix, and its victims may be other people's tests.
    is_the_changes = report.is_new(first.test) or not report.chosen.keys().isdisjoint(
        first.culprits
    )
    is_open = first.verdict is Verdict.FLAKY and not first.quarantined and not is_the_changes
    if is_open and first.replay and wording.may_be_quarantined(first):
        yield f"quarantine: {own_command(['quarantine', 'add', first.test], report.root)}"


def _distinct_errors(group: Group) -> list[tuple[str, Failure]]:
    """The first test's, which its cause and replay give, and then those that say something else."""
    first, *others = group
    own: dict[tuple[str, str], Failure] = {}
    for failure in first.failed_attempts:
        own.setdefault(failure.gist, failure)
    errors = [(first.test, failure) for failure in own.values()]
    said = {words for _, words in own}
    for finding in others:
        for failure in finding.failed_attempts:
            if failure.gist[1] not in said:
                said.add(failure.gist[1])
                errors.append((finding.test, failure))
    return errors


def _errors(group: Group) -> Iterator[str]:
    distinct = _distinct_errors(group)
    for place, (test, failure) in enumerate(distinct[:ERROR_LIMIT]):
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
        yield Line(f"{text.count(tests, other + 'test')}: {claim}{also}{adding}")
