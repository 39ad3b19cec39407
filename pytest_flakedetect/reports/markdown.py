"""The report as Markdown, for a CI summary or a comment on a pull request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pytest_flakedetect import text
from pytest_flakedetect.model import TROUBLED, Report, Verdict, sentences
from pytest_flakedetect.reports import terminal, wording
from pytest_flakedetect.reports.grouping import Group, grouped
from pytest_flakedetect.reports.markdown_text import (
    COMMENT_LIMIT,
    Section,
    cell,
    code,
    fenced,
    fit,
)

_UNCLEAN = (*TROUBLED, Verdict.NOT_RUN)


def to_markdown(report: Report, limit: int = COMMENT_LIMIT, markers: Sequence[str] = ()) -> str:
    """At most `limit` bytes. `markers` describes the quarantines that need attention."""
    return fit(_head(report), list(_sections(report, markers)), limit)


def needing_attention(report: Report) -> list[Group]:
    """The findings that are not clean: those that fail the run first, then the worst first."""
    found = [f for f in report.findings + report.shared_failures if f.verdict in _UNCLEAN]
    found.sort(
        key=lambda f: (f.test not in report.failing, f.quarantined, _UNCLEAN.index(f.verdict))
    )
    return grouped(report, found)


def standing(report: Report, group: Group) -> str:
    """Such as "failed 3 of 20, quarantined"."""
    first = group[0]
    others = [f"with {text.count(len(group) - 1, 'other test')}"] if group[1:] else []
    tally = "fails after other tests" if wording.blame(report, group) else wording.tally(first)
    return ", ".join([tally, *others, *["quarantined"] * first.quarantined])


def details(report: Report, group: Group) -> list[str]:
    """What the terminal prints of a finding: cause, messages and commands."""
    others = [f"also: {text.one_line(text.some([f.test for f in group[1:]]), 1_000)}"]
    return [
        *(text.one_line(each, 600) for each in filter(None, [wording.blame(report, group)])),
        *(others if group[1:] else ()),
        *terminal.details(report, group),
        *(line.text.strip() for line in terminal.fix_line(report, group)),
    ]


def _head(report: Report) -> str:
    totals = ", ".join(words for words, _ in terminal.totals(report)) or "no tests ran"
    reasons = ", ".join(report.exit_reasons)
    gate = f"**Fails the run: {reasons}.**" if reasons else "Nothing here fails the run."
    commit = f" at {code(report.commit[:7])}" if report.commit else ""
    missing = "" if report.complete else " Planned rounds are missing."
    run = f"{text.count(report.rounds, 'round')}{commit}, seed {report.seed}.{missing}"
    return f"## flakedetect: {totals}\n\n{gate} {run}\n"


def _sections(report: Report, markers: Sequence[str]) -> Iterator[Section]:
    troubled = needing_attention(report)
    failing = [_entry(report, group) for group in troubled if group[0].test in report.failing]
    others = [_entry(report, group) for group in troubled if group[0].test not in report.failing]
    yield Section("### Warnings\n", [_bullet(warning) for warning in report.warnings])
    yield Section("### Quarantine markers\n", [fenced(marker) for marker in markers])
    yield Section("### Failing the run", failing)
    yield Section("### Not failing the run", others)
    yield Section(
        "### Quarantined, with no failure\n",
        [
            f"- {code(f.test)}: {f.verdict.value}, {text.count(f.runs, 'run')}\n"
            for f in report.findings
            if f.quarantined and f.verdict not in _UNCLEAN
        ],
    )
    yield Section("### Clean tests\n", [f"- {line}\n" for line in _clean_lines(report)])
    yield Section("### Notes\n", [_bullet(note) for note in sentences(report.notes)])
    yield Section(
        "### Changed files that map to no test\n", [_bullet(file) for file in report.unmapped_files]
    )
    runs = {finding.test: finding.runs for finding in report.findings}
    yield Section(
        "### Tests at risk from this change\n\n| Test | Why | Runs |\n| --- | --- | --- |",
        [
            f"| {cell(test)} | {cell(why)} | {runs.get(test, 0)} |\n"
            for test, why in report.chosen.items()
        ],
    )


def _entry(report: Report, group: Group) -> str:
    name = f"**{group[0].verdict.value.upper()}** {code(group[0].test)}"
    lines = details(report, group)
    block = "\n" + fenced("\n".join(lines)) if lines else ""
    return f"\n{name}: {standing(report, group)}\n{block}"


def _bullet(words: str) -> str:
    first, _, rest = words.partition("\n")
    return f"- {code(first, 1_000)}\n" + (f"\n{fenced(rest[-2_000:])}\n" if rest else "")


def _clean_lines(report: Report) -> list[str]:
    """The terminal's summary of the clean tests alone, which is counts and names no test."""
    clean = [f for f in report.findings if f.verdict is Verdict.PASSED and not f.quarantined]
    polluters = wording.new_polluters(report)
    clean = [finding for finding in clean if finding.test not in polluters]
    alone = Report(report.commit, report.seed, report.rounds, complete=True, findings=clean)
    alone.earlier_clean_runs = report.earlier_clean_runs
    return [line.text for line in terminal.summary(alone)]
