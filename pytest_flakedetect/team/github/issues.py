"""Decide which tests need an issue, and file those for which there is room."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_flakedetect import text
from pytest_flakedetect.team.github import issue_text
from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.github.commits import CommitAnalysis
from pytest_flakedetect.team.github.issue_text import LABEL, PREFIX
from pytest_flakedetect.team.github.tally import FLAKY_PERCENT, Failing, FlakeSurvey, base_name
from pytest_flakedetect.team.http import Uncertain
from pytest_flakedetect.team.scores.states import REMOVED, RESOLVED, State

_OFFLINE = "Not done: it needs a token and a GitHub repository.\n"


@dataclass
class Issue:
    title: str
    body: str
    tests: list[str]
    number: int | None = None  # once filed
    url: str | None = None


@dataclass
class Filing:
    source: str
    runs: int
    broken: int
    flaky: int
    below_threshold: int
    open: int = 0  # before this filing
    issues: list[Issue] = field(default_factory=list)
    already_filed: list[str] = field(default_factory=list)
    no_room: list[str] = field(default_factory=list)
    reason: str | None = None  # why there are no `issues`
    summary: str = ""
    warnings: list[str] = field(default_factory=list)


def plan(
    tally: FlakeSurvey, states: Mapping[str, State], github: GitHub | None, max_open: int
) -> Filing:
    """Changes nothing. Without `github`, it takes no issue to be open."""
    counts = Counter(test.verdict for test in tally.tests)
    filing = Filing(tally.source, tally.runs, counts["broken"], counts["flaky"], counts["noise"])
    groups = _groups([test for test in tally.tests if not _is_over(test, states)])
    current = open_issues(github) if github and groups else []
    filing.open = len(current)
    titles = {issue["title"] for issue in current}
    analysis = github and CommitAnalysis(github, tally.scope.branch)
    for base, tests in groups.items():
        title = issue_text.title_of(base)
        if title in titles:
            filing.already_filed.append(title)
        elif filing.open + len(filing.issues) >= max_open:
            filing.no_room.append(title)
        else:
            commits = analysis.of(base, tests) if analysis else _OFFLINE
            body = issue_text.body_of(tests, tally, commits, states)
            body = github.service.redact(body) if github else body
            filing.issues.append(Issue(title, body, [test.test for test in tests]))
    if github is None and groups:
        filing.warnings.append(
            "Open issues and commits were not looked at: that needs GITHUB_TOKEN and a repository."
        )
    filing.reason, filing.summary = _explain(filing, tally, max_open)
    return filing


def file_all(filing: Filing, github: GitHub, on_filed: Callable[[Issue], None]) -> None:
    for issue in filing.issues:
        try:
            made = github.post(
                "/issues", {"title": issue.title, "body": issue.body, "labels": [LABEL]}
            )
        except Uncertain:
            made = next((i for i in open_issues(github) if i["title"] == issue.title), None)
            if made is None:
                raise
        with github.service.expecting_its_format():
            issue.number, issue.url = made["number"], made.get("html_url")
            if not _is_labelled(made):
                filing.warnings.append(
                    f"GitHub dropped the label {LABEL} from #{issue.number}. "
                    "To keep labels, the token needs push access."
                )
        on_filed(issue)


def _is_over(test: Failing, states: Mapping[str, State]) -> bool:
    return test.test in states and states[test.test].state in (RESOLVED, REMOVED)


def _groups(tests: list[Failing]) -> dict[str, list[Failing]]:
    """By base name, worst first."""
    groups = defaultdict(list)
    for test in sorted(tests, key=lambda t: (t.verdict != "broken", -t.failures / t.runs, t.test)):
        if test.verdict != "noise":
            groups[base_name(test.test)].append(test)
    return groups


def open_issues(github: GitHub) -> list[dict[str, Any]]:
    # Not asked for by label, since GitHub drops labels that a token may not set.
    with github.service.expecting_its_format():
        return [
            issue
            for issue in github.items("/issues", state="open")
            if "pull_request" not in issue
            and (issue["title"].startswith(PREFIX) or _is_labelled(issue))
        ]


def _is_labelled(issue: dict[str, Any]) -> bool:
    labels = issue.get("labels") or ()
    return LABEL in (label if isinstance(label, str) else label["name"] for label in labels)


def _explain(filing: Filing, tally: FlakeSurvey, max_open: int) -> tuple[str | None, str]:
    counts = (
        f"In {issue_text.describe(tally)}: {filing.broken} broken, {filing.flaky} flaky, "
        f"{filing.below_threshold} below the threshold of {FLAKY_PERCENT}%."
    )
    filed = f"{text.count(len(filing.already_filed), 'issue')} already filed"
    no_room = (
        f"no room for {text.count(len(filing.no_room), 'issue')}, with "
        f"{filing.open + len(filing.issues)} open and a limit of {max_open} (--max-open)"
    )
    rest = [
        words for words, any_ in ((filed, filing.already_filed), (no_room, filing.no_room)) if any_
    ]
    if filing.issues:
        return None, counts + (f" Also: {'; '.join(rest)}." if rest else "")
    if filing.no_room:
        reason, why = "no-room", "; ".join(reversed(rest))
    elif filing.already_filed:
        reason, why = "already-filed", f"all already filed ({len(filing.already_filed)} open)"
    elif filing.broken or filing.flaky:
        reason, why = "resolved", "those tests are resolved or removed by now"
    elif tally.tests:
        reason, why = "below-threshold", "all below the threshold"
    elif not tally.runs:
        reason = "no-runs"
        why = "there are no runs. Run flakedetect github import, or widen --days or --branch"
    elif tally.source == "github":
        reason = "no-failures"
        why = (
            f"no test failures in the logs or reports ({text.count(tally.logs, 'log')} of failed "
            f"jobs read, {tally.unread_logs} expired or unreadable)"
        )
    else:
        reason, why = "no-failures", "no test failures in the history"
    return reason, f"Nothing to file: {why}. {counts}"
