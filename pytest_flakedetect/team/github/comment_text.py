"""The words of the comment on a pull request: first what its author must do."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from pytest_flakedetect import text
from pytest_flakedetect.reports.markdown_text import COMMENT_LIMIT, Section, code, fenced, fit
from pytest_flakedetect.team.github.results import Flake, Results

# In characters, so that no finding crowds out the others. Part of a command or patch is useless.
_LONGEST_REPLAY = 4_000
_LONGEST_PATCH = 8_000
_MOST_SENTENCES = 8
_KNOWN_BYTES = 8_000
_EXPIRED = (
    "A quarantine has expired, or breaks the project's rules. `flakedetect quarantine check` "
    "names it. Fix the test, or run `flakedetect quarantine renew`.\n"
)
_CUT_SHORT = "Planned rounds are missing, so this run clears no test. See the job's log.\n"


def body_of(results: Results, patches: Mapping[str, str], name: str, mended: bool) -> str:
    """`name` tells one job's comment from another's. `mended` says that an earlier one is there."""
    job = f" for {code(name)}" if name else ""
    commit = f" Tested at {code(results.commit[:7])}." if results.commit else ""
    gate = "**This fails the check.**" if results.fails else "Nothing here fails the check."
    head = f"## flakedetect{job}: {_headline(results, mended)}\n\n{gate}{commit}\n"
    head += f"\n{_EXPIRED}" * results.expired + f"\n{_CUT_SHORT}" * (not results.complete)
    known = _known(results.known)
    sections = [
        Section("", [_finding(flake, patches) for flake in results.new]),
        Section("### Warnings\n", [f"- {code(each, 600)}\n" for each in results.warnings]),
    ]
    return fit(head, sections, COMMENT_LIMIT - len(known.encode())) + known


def _headline(results: Results, mended: bool) -> str:
    if results.new:
        return f"{text.count(len(results.new), 'finding')} to fix"
    if results.expired:
        return "a quarantine needs attention"
    if not results.complete:
        return "the run was cut short"
    return "fixed, no new flaky test is left" if mended else "no new flaky test"


def _finding(flake: Flake, patches: Mapping[str, str]) -> str:
    test, *others = flake.tests
    facts = [flake.tally + ("" if flake.fails_run else ", and only warns")]
    facts += [f"cause: {code(flake.cause)}"] if flake.cause else []
    facts += [f"line: {code(flake.where)}"] if flake.where else []
    points = ["; ".join(facts), *(code(each, 600) for each in flake.sentences[:_MOST_SENTENCES])]
    if unnamed := [c for c in flake.culprits if not any(c in each for each in flake.sentences)]:
        points.append(f"because of {text.some([code(each) for each in unnamed])}")
    if others:
        points.append(f"the same cause fails {text.some([code(each) for each in others])}")
    parts = [f"### {flake.verdict.upper()} {code(test)}\n", "".join(f"- {p}\n" for p in points)]
    if flake.replay and len(flake.replay) <= _LONGEST_REPLAY:
        parts += ["See it fail:\n", fenced(flake.replay, "sh")]
    patch = next(filter(None, map(patches.get, flake.tests)), None)
    if patch and len(patch) <= _LONGEST_PATCH:
        parts += ["This patch is verified to fix it:\n", fenced(patch, "diff")]
    if patch and text.is_typeable(test):
        command = f"flakedetect fix {shlex.quote(test)} --apply"
        parts += ["Write the patch into your checkout:\n", fenced(command, "sh")]
    return "\n".join(parts) + "\n"


def _known(flakes: list[Flake]) -> str:
    if not flakes:
        return ""
    lines = [
        f"- {code(test)}: {flake.verdict}"
        + (f", {code(flake.cause)}" if flake.cause else "")
        + (", quarantined\n" if flake.quarantined else "\n")
        for flake in flakes
        for test in flake.tests
    ]
    title = f"{text.count(len(lines), 'test')} in trouble before this change, or quarantined"
    listing = fit("", [Section("", lines)], _KNOWN_BYTES)
    return f"\n<details><summary>{title}</summary>{listing}\n</details>\n"
