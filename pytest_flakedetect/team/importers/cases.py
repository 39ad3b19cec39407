"""The attempts that one JUnit <testcase> stands for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from xml.etree.ElementTree import Element

from pytest_flakedetect.model import Failure, Outcome
from pytest_flakedetect.team.importers.values import failure_of, seconds_of
from pytest_flakedetect.team.importers.xmlstream import tag_of

Attempt = tuple[Outcome, float, Failure | None]

BUILD_PLACEHOLDERS = frozenset({"[build failed]", "[setup failed]"})
_GROUPS = {
    "error": "failure",
    "flakyError": "flakyFailure",
    "rerunError": "rerunFailure",
}
_SKIPPED = frozenset({"notrun", "disabled", "skipped", "skip", "ignored", "pending"})
_FAILED = frozenset({"fail", "failed", "failure", "error", "errored"})


def attempts_of(case: Element, properties: Mapping[str, str], placeholder: bool) -> list[Attempt]:
    children: defaultdict[str, list[Element]] = defaultdict(list)
    for child in case:
        tag = tag_of(child)
        children[_GROUPS.get(tag, tag)].append(child)
    seconds = seconds_of(case.get("time"))
    # This type marks a test that passed in the end, and was made to fail the run all the same.
    failures = [each for each in children["failure"] if each.get("type") != "flaky failure"]
    earlier = [_failed(each, seconds) for each in children["flakyFailure"]]
    if case.get("flaky", "").lower() == "true":  # Flank's: it passed after these failures
        earlier, failures = earlier or [_failed(each, seconds) for each in failures], []
    later = [_failed(each, seconds) for each in children["rerunFailure"]]
    status = case.get("status", "").strip().lower()
    verdict = properties.get("flakedetect.verdict")

    final: Attempt = (Outcome.PASSED, seconds, None)
    if verdict == "not-run":
        final = (Outcome.SKIPPED, seconds, None)
    elif verdict == "flaky":
        # A quarantine hides the attempts of our own detection behind a skip.
        earlier = earlier or [_failed(next(iter(children["skipped"]), case), seconds)]
    elif verdict == "fragile":
        pass  # it failed only under our own repeating
    elif failures and any(each.get("type") == "todo" for each in children["skipped"]):
        final = (Outcome.XFAILED, seconds, None)
    elif failures:
        final = _failed(failures[0], seconds)
    elif children["skipped"]:
        final = _skipped(children["skipped"][0], seconds, verdict)
    elif status in _SKIPPED:
        final = (Outcome.SKIPPED, seconds, None)
    elif placeholder or (not earlier and (status in _FAILED or children["failure"])):
        final = _failed(next(iter(children["failure"]), case), seconds)
    return [*earlier, final, *later]


def _failed(element: Element, seconds: float) -> Attempt:
    traces = (child.text for child in element if tag_of(child) == "stackTrace")
    trace = next(traces, element.text) or ""
    failure = failure_of(element.get("message", ""), element.get("type", ""), trace)
    own_time = element.get("time")
    return Outcome.FAILED, seconds if own_time is None else seconds_of(own_time), failure


def _skipped(element: Element, seconds: float, verdict: str | None) -> Attempt:
    expected = element.get("type") == "pytest.xfail"
    # Left as a skip, a quarantined failure would make the test look ready for release.
    if verdict == "broken" or (expected and element.get("message", "").startswith("quarantined ")):
        return Outcome.FAILED, seconds, failure_of("failed in quarantine", "", element.text or "")
    return Outcome.XFAILED if expected else Outcome.SKIPPED, seconds, None
