"""The title and body of one issue."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from pytest_flakedetect import text
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.markdown_text import Section, code, fenced, fit
from pytest_flakedetect.team.github.actions import matrix_values
from pytest_flakedetect.team.github.tally import Failing, FlakeSurvey
from pytest_flakedetect.team.moments import stamp
from pytest_flakedetect.team.scores.states import State

LABEL = "flaky-test"
PREFIX = f"[{LABEL}] "
_TITLE_LIMIT = 256
_FEWEST_SAMPLE_LINES = 5
_LIST_BYTES = 12_000
_MOST_VERSIONS = 30


def title_of(base: str) -> str:
    # A Jest or Mocha title is free text, and may hold an @.
    title = PREFIX + " ".join(text.printable(base).split()).replace("@", "@\u200b")
    if len(title) <= _TITLE_LIMIT:
        return title
    digest = hashlib.sha256(title.encode()).hexdigest()[:8]
    return f"{title[: _TITLE_LIMIT - 12]}... {digest}"


def describe(tally: FlakeSurvey) -> str:
    kind = "workflow run" if tally.source == "github" else "recorded run"
    branch = f" on {code(tally.scope.branch)}" if tally.scope.branch else ""
    days = text.count(tally.scope.days or 0, "day")
    return f"{text.count(tally.runs, kind)}{branch} in the last {days}"


def body_of(
    tests: Sequence[Failing], tally: FlakeSurvey, commits: str, states: Mapping[str, State]
) -> str:
    """Each part has a bound of its own, so that all five fit GitHub's limit."""
    opening = f"From {describe(tally)}. A test counts once per run."
    if tally.unread_logs:
        unread = text.count(tally.unread_logs, "log")
        opening += f" {unread} of failed jobs could not be read, so the counts may be low."
    sections = {
        "Broken Tests": _listing([t for t in tests if t.verdict == "broken"], states),
        "Flaky Tests": _listing([t for t in tests if t.verdict == "flaky"], states),
        "Commit Analysis": commits,
        "Sample Failure Output": _sample(max(tests, key=_useful_lines)),
        "Affected Versions": _versions(tests),
    }
    return f"{opening}\n" + "".join(f"\n## {name}\n\n{part}" for name, part in sections.items())


def _listing(tests: Sequence[Failing], states: Mapping[str, State]) -> str:
    entries = [_entry(test, states.get(test.test)) for test in tests]
    return fit("", [Section("", entries)], _LIST_BYTES).lstrip("\n") or "None.\n"


def _entry(test: Failing, state: State | None) -> str:
    # Only a test that failed in every run shows 100%.
    percent = min(round(100 * test.failures / test.runs), 100 - (test.failures < test.runs))
    entry = f"- {code(test.test)}: failed in {test.failures}/{test.runs} runs ({percent}%)"
    if test.failures == test.runs and test.passed_too:
        entry += ", and also passed on the same code"
    if state:
        words = "; ".join(filter(None, (state.state, state.quarantine)))
        entry += f"\n  - State: {words}. {code(state.summary, 500)}"
        if state.diagnosis and state.is_explained:
            cause = str(wording.cause_sentence(state.diagnosis))
            entry += f"\n  - Cause: {code(cause, 500)}"
        for number, step in enumerate(state.steps):
            if number == 0 or step.name == "Replay":
                entry += f"\n  - {step.name}: {code(step.command, 4000)}"
    return f"{entry}\n"


def _useful_lines(test: Failing) -> int:
    """A Go test that failed only through its subtests has no output of its own."""
    return min(_FEWEST_SAMPLE_LINES, max(len(sighting.output) for sighting in test.sightings))


def _sample(test: Failing) -> str:
    seen = max(test.sightings, key=lambda sighting: (bool(sighting.output), sighting.at))
    facts = [
        f"test: {test.test}",
        f"run: {seen.run}",
        f"commit: {seen.commit or 'unknown'}",
        f"time: {stamp(seen.at)}",
        f"job: {seen.job or 'unknown'}",
    ]
    # Short output is headed by where it was seen.
    heading = facts[: max(0, _FEWEST_SAMPLE_LINES - len(seen.output))]
    return fenced("\n".join([*(text.one_line(f"[{fact}]", 200) for fact in heading), *seen.output]))


def _versions(tests: Sequence[Failing]) -> str:
    values = sorted({matrix_values(s.job) for test in tests for s in test.sightings if s.job})
    lines = [f"- {code(value, 100)}\n" for value in values[:_MOST_VERSIONS]]
    if len(values) > _MOST_VERSIONS:
        lines.append(f"- and {len(values) - _MOST_VERSIONS} more\n")
    return "".join(lines) or "Not known: the failing runs name no job or environment.\n"
