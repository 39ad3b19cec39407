"""The night's issues: file them, and close those of ours whose tests are mended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from pytest_flakedetect.team.github import issue_text, issues
from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.github.comments import marker
from pytest_flakedetect.team.github.results import Results
from pytest_flakedetect.team.github.tally import FlakeSurvey, base_name
from pytest_flakedetect.team.scores.states import State

_OURS = marker("nightly issue")
_WHY_CLOSED = "These tests passed in every round tonight, and the history holds none as flaky."


def mended_titles(
    results: Results, tally: FlakeSurvey, still_flaky: Collection[str], label: str
) -> set[str]:
    """The titles all of whose tests passed tonight, and are not held as flaky.

    A pass under this `label` says nothing of a failure in another job of a matrix.
    """
    elsewhere = {t.test for t in tally.tests if any(seen.job != label for seen in t.sightings)}
    doubtful = {*results.troubled, *still_flaky, *elsewhere}
    by_title: dict[str, set[str]] = defaultdict(set)
    for test in results.tests:
        by_title[_title(test)].add(test)
    return {
        title
        for title, tests in by_title.items()
        if results.complete and tests & results.passed and not tests & doubtful
    }


def close_mended(github: GitHub, mended: Collection[str], tell: Callable[[str], None]) -> None:
    """Only those that a night filed: others may rest on failures that this history lacks."""
    with github.service.expecting_its_format():
        for issue in issues.open_issues(github):
            if issue["title"] in mended and _OURS.strip() in (issue.get("body") or ""):
                path = f"/issues/{issue['number']:d}"
                github.patch(path, {"state": "closed", "state_reason": "completed"})
                github.post(f"{path}/comments", {"body": _WHY_CLOSED})
                tell(f"Closed #{issue['number']}: its tests pass, and are no longer held as flaky.")


def file_new(
    github: GitHub,
    tally: FlakeSurvey,
    states: Mapping[str, State],
    mended: Collection[str],
    max_open: int,
    tell: Callable[[str], None],
) -> None:
    """A mended test's failures stay in the tally for days, and must not bring its issue back."""
    if not (tests := [each for each in tally.tests if _title(each.test) not in mended]):
        return
    with github.service.expecting_its_format():
        closed = github.items("/issues", state="closed", labels=issue_text.LABEL)
        declined = {i["title"] for i in closed if i.get("state_reason") == "not_planned"}
    wanted = [each for each in tests if _title(each.test) not in declined]
    filing = issues.plan(replace(tally, tests=wanted), states, github, max_open)
    for issue in filing.issues:
        issue.body += f"\n{_OURS}"
    issues.file_all(filing, github, lambda issue: tell(f"Filed #{issue.number}."))
    if filing.no_room:
        tell(filing.summary)


def _title(test: str) -> str:
    return issue_text.title_of(base_name(test))
