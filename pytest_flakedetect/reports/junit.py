"""Add verdicts to the JUnit file that pytest wrote, with failed attempts in Surefire's form."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pytest_flakedetect import text
from pytest_flakedetect.history.importing import RUN_PROPERTY
from pytest_flakedetect.model import Failure, Finding, Report, Verdict, sentences
from pytest_flakedetect.reports import wording


class Retried(NamedTuple):
    nodeid: str  # as pytest reported it
    finding: Finding
    fails_session: bool
    shared_teardown_failed: bool  # that error is on this test's case, and stays


@contextmanager
def editing(
    path: str, commit: str | None, run: str | None = None, recount: bool = True
) -> Iterator[Element]:
    """The file's test suite. Afterwards its counts are redone, and it names commit and run."""
    if not os.path.isfile(path):  # reading a pipe or a terminal would wait for ever
        raise OSError("it is not a regular file")
    tree = ElementTree.parse(path)
    suite = next(tree.iter("testsuite"))
    yield suite
    for name, value in (("commit_sha", commit), (RUN_PROPERTY, run)):
        if value and suite.find(f"properties/property[@name='{name}']") is None:
            if (properties := suite.find("properties")) is None:
                suite.insert(0, properties := Element("properties"))
            SubElement(properties, "property", name=name, value=value)
    if recount:
        _recount(suite)
    tree.write(path, encoding="utf-8", xml_declaration=True)


def _recount(suite: Element) -> None:
    cases = suite.findall("testcase")
    suite.set("tests", str(len(cases)))
    for counter, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(counter, str(sum(case.find(tag) is not None for case in cases)))


def case_names(test: str, prefix: str | None) -> dict[str, str]:
    """The class name and name that pytest's own writer gives this id."""
    address, bracket, parameters = test.partition("[")
    file, *names = address.split("::")
    names.insert(0, re.sub(r"\.py$", "", file).replace("/", "."))
    classes = [prefix, *names[:-1]] if prefix else names[:-1]
    name = names[-1] + bracket + parameters
    return {"classname": text.printable(".".join(classes)), "name": text.printable(name)}


def add_attempt(case: Element, tag: str, failure: Failure) -> None:
    attempt = SubElement(case, tag, message=text.printable(failure.message), type=failure.kind)
    if failure.traceback:
        SubElement(attempt, "stackTrace").text = text.printable(failure.traceback)


def add_retries(
    path: str, commit: str | None, run: str | None, retried: Sequence[Retried], prefix: str | None
) -> None:
    """Name the commit and the run, and give each retried test one case with all its attempts."""
    with editing(path, commit, run, recount=bool(retried)) as suite:
        cases = defaultdict(list)
        for case in suite.findall("testcase"):
            cases[case.get("classname"), case.get("name")].append(case)
        for each in retried:
            names = case_names(each.nodeid, prefix)
            if found := cases[names["classname"], names["name"]]:
                # pytest opens a second case for an error in teardown.
                for extra in found[1:]:
                    found[0].extend(extra.findall("failure") + extra.findall("error"))
                    suite.remove(extra)
                _add_retries(found[0], each)


def _add_retries(case: Element, retried: Retried) -> None:
    finding = retried.finding
    if finding.verdict is not Verdict.FLAKY:
        for attempt in finding.failed_attempts[1:]:
            add_attempt(case, "rerunFailure", attempt)
        return
    for result in case.findall("failure") + case.findall("error"):
        if retried.shared_teardown_failed and result.tag == "error":
            continue
        if retried.fails_session:
            # As in detection: the attempts follow, so readers must not count this as another.
            result.set("type", "flaky failure")
            result.text = text.printable("\n".join([*sentences(finding.notes), result.text or ""]))
        else:
            case.remove(result)
    for attempt in finding.failed_attempts:
        add_attempt(case, "flakyFailure", attempt)


def add_verdicts(path: str, report: Report, run: str | None, prefix: str | None) -> None:
    """Trouble with the file becomes one of the report's warnings."""
    if os.path.realpath(path) == os.path.realpath(os.devnull):
        return
    try:
        with editing(path, report.commit, run) as suite:
            for finding in report.findings + report.shared_failures:
                case = SubElement(suite, "testcase", case_names(finding.test, prefix))
                case.set("time", f"{finding.seconds:.3f}")
                _add_properties(case, finding, report.properties.get(finding.test, []))
                _add_result(case, finding, report)
    except (OSError, ElementTree.ParseError) as error:
        report.warnings.append(f"{path} has no verdicts: {error}. Give --junitxml another file.")


def _add_properties(case: Element, finding: Finding, users: list[tuple[str, str]]) -> None:
    ours = {"verdict": finding.verdict.value, "runs": finding.runs, "failures": finding.failures}
    properties = SubElement(case, "properties")
    for name, value in [*users, *((f"flakedetect.{k}", str(v)) for k, v in ours.items())]:
        SubElement(properties, "property", name=text.printable(name), value=text.printable(value))


def _add_result(case: Element, finding: Finding, report: Report) -> None:
    verdict, attempts = finding.verdict, finding.failed_attempts
    fails_session = finding.test in report.failing
    summary, *lines = wording.account(report, finding)
    lines += [each.traceback for each in attempts if each.traceback][:1]
    story = text.printable("\n".join([summary, *lines]))
    if verdict in (Verdict.SKIPPED, Verdict.XFAILED):
        kind = "pytest.xfail" if verdict is Verdict.XFAILED else "pytest.skip"
        SubElement(case, "skipped", type=kind, message=verdict.value)
    elif report.quarantine_excuses(finding) and verdict is not Verdict.PASSED:
        SubElement(
            case, "skipped", type="quarantine", message=f"quarantined, {summary}"
        ).text = story
    elif verdict is Verdict.NOT_RUN:
        SubElement(case, "error" if fails_session else "skipped", type="not-run", message=summary)
    elif verdict is Verdict.BROKEN and report.is_new(finding.test) is False:
        # A CI system that reads this file would otherwise fail the change after all.
        SubElement(case, "skipped", type="not-new", message=f"not new, {summary}").text = story
    elif verdict is Verdict.BROKEN:
        message = text.printable(attempts[0].message) if attempts else summary
        SubElement(case, "failure", type="broken", message=message).text = story
        for attempt in attempts[1:]:
            add_attempt(case, "rerunFailure", attempt)
    elif verdict is not Verdict.PASSED:
        if fails_session:
            SubElement(case, "failure", type="flaky failure", message=summary).text = story
        for attempt in attempts if verdict is Verdict.FLAKY else ():
            add_attempt(case, "flakyFailure", attempt)
        if not fails_session:
            SubElement(case, "system-out").text = story
