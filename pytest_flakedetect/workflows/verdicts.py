"""The verdicts of several shards' rounds, as if one machine had run them all."""

from __future__ import annotations

import base64
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.history import History
from pytest_flakedetect.history.packing import pack_finding, unpack_finding
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.judge import Evidence, Explanation, apply_gate, judge, tally
from pytest_flakedetect.model import Age, Cause, Finding, ProbeCounts, Purpose, Report, Verdict
from pytest_flakedetect.notes import Quoted


def details_of(report: Report, min_runs: int, lost_rounds: bool) -> dict[str, Any]:
    """What a run stores beside its traces and findings, for `joint_report`."""
    return {
        "complete": report.complete,
        "lost_rounds": lost_rounds,
        "expired": "expired" in report.exit_reasons,
        "min_runs": min_runs,
        "probes": [report.probes.possible, report.probes.planned, report.probes.done],
        "chosen": report.chosen,
        "unmapped_files": report.unmapped_files,
        "flaky_before": sorted(report.flaky_before),
        "ages": {test: [age.is_new, str(age.reason)] for test, age in report.ages.items()},
        "new_culprits": sorted(report.new_culprits),
        "locations": report.locations,
        "shared_failures": {
            each.test: base64.b64encode(pack_finding(each)).decode()
            for each in report.shared_failures
        },
    }


def _shard(run: Run) -> tuple[int, int]:
    number, count = run.details.get("shard") or (1, 1)
    return number, count


def _plan(run: Run) -> tuple[object, ...]:
    return run.details["seed"], run.details["rounds"], _shard(run)[1]


def joint_report(
    history: History, commit: str | None, fingerprint: str, fail_on: str, project: str | None = None
) -> Report:
    """For the latest seed on this code. The merging machine's own environment plays no part."""
    # A run that has lost its plan belongs to no shard, and so shows as a missing one.
    detections = [run for run in history.runs() if run.kind == "detect" and "seed" in run.details]
    if project is not None:
        detections = [run for run in detections if run.provenance.project in (None, project)]
    runs = [run for run in detections if run.provenance.code[1:3] == (commit, fingerprint)]
    if not runs:
        same_commit = any(run.provenance.commit == commit for run in detections)
        advice = (
            "It has rounds of this commit with other uncommitted or untracked files: keep "
            "downloads outside the checkout, or git-ignore them"
            if same_commit
            else "Run `pytest --flake-detect=N`, or `flakedetect merge` the shards' histories"
        )
        raise InputError(f"The history {history.path} has no rounds of the current code. {advice}.")
    latest = runs[-1]
    shards = {_shard(run)[0]: run for run in runs if _plan(run) == _plan(latest)}
    count = _shard(latest)[1]
    usable, warnings = [], []
    for number in range(1, count + 1):
        if problem := _problem(shards.get(number), latest):
            warnings.append(f"shard {number}/{count} {problem}")
        else:
            usable.append(shards[number])
            if shards[number].details.get("interrupted"):
                warnings.append(
                    f"shard {number}/{count} was interrupted after its rounds. Run it again"
                )

    def flag(name: str) -> bool:
        return any(run.details[name] for run in usable)

    report = _combine(history, usable, latest)
    report.complete = not warnings and all(run.details["complete"] for run in usable)
    report.warnings = warnings
    apply_gate(
        report,
        fail_on,
        lost_rounds=flag("lost_rounds"),
        expired=flag("expired"),
        min_runs=latest.details.get("min_runs", 1),
    )
    if warnings and "incomplete" not in report.exit_reasons:
        report.exit_reasons.append("incomplete")
    return report


def _problem(run: Run | None, latest: Run) -> str | None:
    if run is None:
        return "is missing. Merge its history, or run it with the same --flake-seed"
    if run.finished_at is None or run.code_changed:
        return "did not finish on unchanged code, so its rounds are left out. Run it again"
    if run.provenance.environment != latest.provenance.environment:
        return "ran with another Python, platform, packages or --flake-env, so it is left out"
    return None


def _combine(history: History, runs: Sequence[Run], latest: Run) -> Report:
    report = Report(
        latest.provenance.commit, latest.details["seed"], latest.details["rounds"], True, []
    )
    traces = [t for run in runs for t in history.traces(run.uid) if t.purpose is Purpose.ROUND]
    traces.sort(key=lambda trace: trace.round or 0)
    stored: dict[str, list[Finding]] = defaultdict(list)
    for run in runs:
        for finding in history.findings(run.uid):
            stored[finding.test].append(finding)
        details = run.details
        possible, planned, done = details.get("probes", (0, 0, 0))
        sums = report.probes
        report.probes = ProbeCounts(
            sums.possible + possible, sums.planned + planned, sums.done + done
        )
        report.chosen |= details["chosen"]
        report.unmapped_files = details["unmapped_files"]
        report.flaky_before.update(details["flaky_before"])
        for test, (is_new, reason) in details.get("ages", {}).items():
            if not report.is_new(test):  # each shard has compared the failures that it saw
                report.ages[test] = Age(is_new, Quoted(reason))
        report.new_culprits.update(details.get("new_culprits", ()))
        report.locations |= {
            test: (file, line) for test, (file, line) in details["locations"].items()
        }
        for name, packed in details["shared_failures"].items():
            if all(name != each.test for each in report.shared_failures):
                report.shared_failures.append(unpack_finding(name, base64.b64decode(packed)))
    tests = dict.fromkeys([*(each.test for trace in traces for each in trace.executions), *stored])
    report.hash_seeds = len({trace.conditions.get(HASH_SEED) for trace in traces})
    asked_runs = latest.details.get("min_runs", 1)
    for test, record in tally(traces, tests).items():
        seen = {finding.verdict for finding in stored[test]}
        spared = bool(report.chosen) and test not in report.chosen
        min_runs = min(asked_runs, 1) if spared else asked_runs
        flaky = Verdict.FLAKY in seen
        evidence = record.evidence(test)
        evidence = replace(
            evidence,
            passed_elsewhere=evidence.passed_elsewhere or flaky,
            failed_elsewhere=flaky,
            failed_when_provoked=Verdict.FRAGILE in seen,
            least_runs=min_runs,
        )
        unexcused = max((finding.unexcused for finding in stored[test]), default="")
        finding = judge(_explained_by(stored[test], evidence))
        report.findings.append(replace(finding, unexcused=unexcused))
    return report


def _explained_by(findings: Sequence[Finding], evidence: Evidence) -> Evidence:
    """With the cause and replay of the shard that best explains the joint verdict."""
    verdict = evidence.verdict
    if not findings:
        return evidence
    best = max(
        findings,
        key=lambda each: (
            each.verdict is verdict,
            each.cause not in (None, Cause.UNKNOWN),
            each.replay is not None,
        ),
    )
    explanation = Explanation.of(best)
    if verdict is Verdict.FLAKY:
        if best.verdict is not verdict:
            explanation = replace(explanation, cause=Cause.UNKNOWN)
    elif verdict is not Verdict.FRAGILE and not (verdict is best.verdict and best.conditions):
        explanation = replace(explanation, cause=None, replay=None)
    failures = evidence.failures or best.failed_attempts
    return replace(
        evidence, failures=failures, quarantined=best.quarantined, explanation=explanation
    )
