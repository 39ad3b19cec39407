"""A verification's evidence, for the terminal and as Markdown."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_flakedetect import text
from pytest_flakedetect.reports.markdown_text import COMMENT_LIMIT, Section, cell, code, fit
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.workflows.verify.evidence import (
    NO_BAND_AID,
    VERIFIED,
    OrderResult,
    Verification,
)


def _counts(row: OrderResult) -> tuple[str, str]:
    before = f"{row.base_failures} of {row.base_runs}" if row.base_runs else "-"
    return before, f"{row.failures} of {row.runs}" if row.runs else "-"


def _base(evidence: Verification) -> str:
    return evidence.base[:7] if evidence.base else "the working tree"


def _further_checks(evidence: Verification) -> list[str]:
    checks = ["a new search with other seeds found nothing"] if evidence.searched_again else []
    return checks + [
        f"{test} still catches the {text.count(number, 'planted bug')} that it caught before"
        if number
        else f"whether {test} still catches bugs is untested: no planted one could be compared"
        for test, number in evidence.bugs_caught.items()
    ]


def lines(evidence: Verification) -> Iterator[Line]:
    for test in evidence.tests:
        yield Line(text.one_line(test))
        if test in evidence.causes:
            yield Line(f"  on the base: {text.one_line(evidence.causes[test], 600)}")
        if rows := [row for row in evidence.orders if row.test == test]:
            yield Line(f"  {'failed before':>13}  {'failed after':>12}  order")
            for row in rows:
                before, after = _counts(row)
                yield Line(f"  {before:>13}  {after:>12}  {text.one_line(row.order)}")
        if test in evidence.bounds:
            yield Line(f"  {evidence.bounds[test]}")
    yield from (Line(f"  {text.one_line(each)}") for each in _further_checks(evidence))
    yield from (Line(f"BAND-AID {text.one_line(str(each))}", "red") for each in evidence.band_aids)
    yield from (Line(f"ALLOWED {text.one_line(str(each))}", "yellow") for each in evidence.allowed)
    yield from (Line(f"WARNING {text.one_line(str(each))}", "yellow") for each in evidence.warnings)
    yield from (Line(reason, "red") for reason in evidence.reasons)
    files = text.count(len(evidence.files), "changed file")
    closing = f"{evidence.verdict}: {files} against {_base(evidence)}"
    if evidence.warnings:
        closing += f", {text.count(len(evidence.warnings), 'warning')} for the reviewer"
    yield Line(closing, "green" if evidence.verdict in (VERIFIED, NO_BAND_AID) else "red", rule="=")


def to_markdown(evidence: Verification, limit: int = COMMENT_LIMIT) -> str:
    head = f"## flakedetect verify: {evidence.verdict}\n\nCompared with {_base(evidence)}.\n"
    if evidence.verdict == NO_BAND_AID:
        head += "No test was run, so this proves no fix.\n"
    facts = [
        f"- {code(test)}: {code(sentences[test], 600)}\n"
        for test in evidence.tests
        for sentences in (evidence.causes, evidence.bounds)
        if test in sentences
    ]
    facts += [f"- {code(each)}\n" for each in _further_checks(evidence)]
    table = "| Test | Order | Failed before | Failed after |\n| --- | --- | --- | --- |"
    rows = [
        f"| {cell(row.test)} | {cell(row.order)} | {' | '.join(_counts(row))} |\n"
        for row in evidence.orders
    ]
    sections = [
        Section("\n### Band-aids\n\n", [f"- {code(str(each))}\n" for each in evidence.band_aids]),
        Section(
            "\n### Allowed by hand\n\n", [f"- {code(str(each))}\n" for each in evidence.allowed]
        ),
        Section(
            "\n### For the reviewer\n\n", [f"- {code(str(each))}\n" for each in evidence.warnings]
        ),
        Section(
            "\n### Not shown to be fixed\n\n", [f"- {code(each)}\n" for each in evidence.reasons]
        ),
        Section("\n### Tests\n\n", facts),
        Section(f"\n### Runs\n\n{table}", rows),
    ]
    return fit(head, sections, limit)
