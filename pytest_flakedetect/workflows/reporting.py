"""The last steps of `detect` and `why`: judge each test, and store the findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_flakedetect.engine.obstacles import notes_on
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.judge import Evidence, judge
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.model import TROUBLED, Cause, Note, Report
from pytest_flakedetect.run_notes import (
    DiagnosisCut,
    ProbesCut,
    ProbeShare,
    Rationed,
    UncheckedLeads,
)
from pytest_flakedetect.search.causes.diagnosis import passed_and_skipped
from pytest_flakedetect.search.explaining import Results
from pytest_flakedetect.search.rounds.running import troubles_of
from pytest_flakedetect.search.rounds.shared_failures import fixture_failures
from pytest_flakedetect.text import listing


def report_on(evidence: Sequence[Evidence], results: Results) -> Report:
    lab, checks, probes = results.lab, results.checks, results.probes
    rounds, tests = lab.observed.rounds, [each.test for each in evidence]
    jobs = [result.job for result in rounds]
    jobs += [probe.job for probe in probes.done if probe.job.imports is None]
    report = Report(
        commit=None,
        seed=lab.plan.seed,
        rounds=lab.plan.rounds,
        complete=sum(result.finished for result in rounds) == lab.observed.planned_rounds,
        findings=list(map(judge, evidence)),
        shared_failures=[*fixture_failures(lab.observed), *checks.strays],
        hash_seeds=len({job.conditions.get(HASH_SEED) for job in jobs}),
        isolation="fork" if lab.engine.forking else "spawn",
        earlier_clean_runs=lab.memory.earlier_clean_runs(),
        probes=probes.counts,
        notes=list(_notes(results)),
        warnings=[*checks.warnings, *troubles_of(rounds), *_skip_warnings(tests, results)],
    )
    report.probes.unfinished.update(lab.ration.used_up)
    if checks.fixtures:
        checks.fixtures.move_to(report, results.of_rounds)
    for result in reversed(rounds):
        report.properties |= result.properties
    for each in report.findings:
        if each.verdict in TROUBLED and (location := lab.project.traits(each.test).location):
            report.locations[each.test] = location
    return report


def store(lab: Lab, report: Report, details: dict[str, Any], checked: bool = False) -> None:
    """`checked` says that the controls ended before any interrupt."""
    # A cause is proved in fresh interpreters, which is control enough.
    causes = {finding.cause for finding in report.findings}
    proved = bool(causes) and causes.isdisjoint((None, Cause.UNKNOWN))
    if not lab.engine.stopped:
        lab.memory.finish_run(report.findings, details)
    elif checked or proved:
        lab.memory.finish_run(report.findings, details | {"interrupted": True})
    else:
        lab.memory.leave_unfinished()


def _notes(results: Results) -> Iterator[Note]:
    """What was left undone."""
    counts, diagnosis, stopped = (
        results.probes.counts,
        results.diagnosis,
        results.lab.engine.stopped,
    )
    yield from notes_on(Rationed, results.lab.ration.used_up)
    if counts.done + counts.withheld < counts.planned:
        yield ProbesCut(counts.done, counts.planned, stopped)
    elif counts.planned < counts.possible:
        yield ProbeShare(counts.planned, counts.possible)
    if unchecked := results.probes.leads.unchecked:
        yield UncheckedLeads(tuple(sorted(unchecked)))
    if diagnosis.cut_short:
        yield DiagnosisCut(len(diagnosis.cut_short), len(diagnosis.searched), stopped)


def _skip_warnings(tests: Sequence[str], results: Results) -> Iterator[str]:
    by_culprits: dict[tuple[str, ...], list[str]] = {}
    for test, _ in passed_and_skipped(results.lab, tests):
        by_culprits.setdefault(results.diagnosis.skipped_after.get(test, ()), []).append(test)
    for culprits, victims in by_culprits.items():
        if culprits:
            polluters = " then ".join(culprits)
            yield f"pollution by {polluters} turns a pass into a skip:{listing(victims)}"
        else:
            yield f"passed in some rounds and skipped in others:{listing(victims)}"
