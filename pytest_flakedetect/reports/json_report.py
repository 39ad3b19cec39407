"""The JSON report. Its fields are a contract: add to them, never change them."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_flakedetect.model import TROUBLED, Cause, Finding, Report, sentences
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.grouping import grouped
from pytest_flakedetect.reports.replay_command import command

SCHEMA = 1
REPORT_FIELDS = {
    "schema": f"{SCHEMA}",
    "commit": "The commit, or null.",
    "seed": "The number from which all orders and seeds derive.",
    "rounds": "The rounds asked for.",
    "complete": "False where planned rounds are missing.",
    "exit_reasons": "What fails the session: verdicts, `expired` and `incomplete`.",
    "hash_seeds": "How many hash seeds all tests were tried under.",
    "isolation": "`fork` or `spawn`.",
    "probes": "How many probes were `planned` and `done`, of all that are `possible`; and how "
    "many were `withheld`, from one test or more, because they could change something lasting.",
    "notes": "What the run did not reach, and why it ran as it did.",
    "warnings": "Trouble with rounds, git or the history.",
    "chosen": "With `--flake-changed`: each test at risk, and why.",
    "unmapped_files": "With `--flake-changed`: changed files that map to no test.",
    "flaky_before": "The flaky tests that the history holds as flaky on the base branch.",
    "shared_failures": "Entries for failing shared fixtures and leaks, which are no one test's.",
    "tests": "One entry for each selected test.",
}
ENTRY_FIELDS = {
    "id": "pytest's node id.",
    "verdict": "See [detection](detection.md#verdicts).",
    "runs": "The rounds that it ran in.",
    "failures": "The rounds that it failed in.",
    "quarantined": "Whether a quarantine is in force.",
    "cause": "See [causes](causes.md). Null where it does not apply.",
    "culprits": "The tests, or imported files, that cause it, in order.",
    "state": "What the culprits leave changed, such as `shop.settings`; or the leftover files.",
    "changes": "The same, down to the key: `shop.settings['currency']`.",
    "conditions": "The factors whose values make it fail, as `--flake-with` takes them.",
    "where": "The `file:line`, from the rootdir, that touches that factor or leaks. Or null.",
    "replay": "A shell command that shows the failure, from the rootdir. Or null.",
    "outcomes": "By round: `.` passed, `F` failed, `s` skipped, `x` xfailed, `~` discounted.",
    "notes": "Conditions, rates and hints, in words.",
    "errors": "Each distinct failure's `message`, `location`, `phase` and `count`.",
    "new": "With `--flake-only-new`: whether its finding [is new](gate.md). Otherwise null.",
    "fails_run": "Whether it fails the session.",
    "explanation": "Its cause, and why that does or does not count, in sentences.",
    "group": "The test that stands for all with this one's cause, or null if it is clean.",
    "breaks": "The tests that this one pollutes.",
}
_PROBE_COUNTS = ("planned", "done", "possible", "withheld")
_KEYED_STATE = ("os.environ[", "sys.modules[")


def _state_holder(name: str) -> str:
    """shop.settings for shop.settings['currency']. A key stays if the user knows only that."""
    holder = name.partition("[")[0]
    in_private_module = "._" in holder.rpartition(".")[0] and holder.rpartition(".")[2][:1] == "_"
    return name if name.startswith(_KEYED_STATE) or in_private_module else holder


def entry(finding: Finding) -> dict[str, Any]:
    counts = Counter(failure.gist for failure in finding.failed_attempts)
    distinct = {failure.gist: failure for failure in reversed(finding.failed_attempts)}
    # The error that the culprits cause comes first.
    errors = counts.items() if finding.culprits else counts.most_common()
    return {
        "id": finding.test,
        "verdict": finding.verdict.value,
        "runs": finding.runs,
        "failures": finding.failures,
        "quarantined": finding.quarantined,
        "cause": finding.cause,
        "culprits": list(finding.culprits),
        "state": list(dict.fromkeys(map(_state_holder, finding.state))),
        "changes": list(finding.state),
        "conditions": dict(finding.conditions),
        "where": finding.where,
        "replay": command(finding.replay),
        "outcomes": finding.strip,
        "notes": sentences(finding.notes),
        "errors": [
            {
                "message": distinct[gist].message,
                "location": distinct[gist].location,
                "phase": distinct[gist].phase,
                "count": count,
            }
            for gist, count in errors
        ],
    }


def _entries(report: Report, findings: Sequence[Finding]) -> Iterator[dict[str, Any]]:
    """With what only the whole run can tell of each."""
    troubled = [finding for finding in findings if finding.verdict in TROUBLED]
    groups = {each.test: group for group in grouped(report, troubled) for each in group}
    victims = defaultdict(list)
    for finding in troubled:
        for culprit in finding.culprits if finding.cause == Cause.POLLUTED else ():
            victims[culprit].append(finding.test)
    for finding in findings:
        group = groups.get(finding.test)
        words = (
            [wording.blame(report, group), *wording.explanation(report, finding)] if group else []
        )
        yield entry(finding) | {
            "new": report.is_new(finding.test),
            "fails_run": finding.test in report.failing,
            "explanation": list(filter(None, words)),
            "group": group[0].test if group else None,
            "breaks": victims.get(finding.test, []),
        }


def to_json(report: Report) -> str:
    head = {
        "schema": SCHEMA,
        "commit": report.commit,
        "seed": report.seed,
        "rounds": report.rounds,
        "complete": report.complete,
        "exit_reasons": report.exit_reasons,
        "hash_seeds": report.hash_seeds,
        "isolation": report.isolation,
        "probes": {name: getattr(report.probes, name) for name in _PROBE_COUNTS},
        "notes": sentences(report.notes),
        "warnings": report.warnings,
        "chosen": report.chosen,
        "unmapped_files": report.unmapped_files,
        "flaky_before": sorted(report.flaky_before),
        "shared_failures": list(_entries(report, report.shared_failures)),
    }
    # One test a line: quick to write, and easy to grep.
    tests = ",\n".join(f"  {json.dumps(each)}" for each in _entries(report, report.findings))
    return f'{json.dumps(head, indent=1)[:-2]},\n "tests": [\n{tests}\n ]\n}}\n'
