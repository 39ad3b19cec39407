"""`flakedetect why`: make one test fail, and find the cause. Other commands begin so too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factors import unprovoked
from pytest_flakedetect.factors.clock import CLOCK
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.model import TROUBLED, Cause, Purpose, Report, Trace, Verdict
from pytest_flakedetect.search.causes.beside import Beside, UseWorkers
from pytest_flakedetect.search.causes.clues import Clue
from pytest_flakedetect.search.causes.diagnosis import diagnose
from pytest_flakedetect.search.causes.first_failure import searching_rounds
from pytest_flakedetect.search.causes.partner import PartnerSearch
from pytest_flakedetect.search.explaining import Results
from pytest_flakedetect.search.probes.probes import Probes
from pytest_flakedetect.search.rounds.checks import Checks, check_failures
from pytest_flakedetect.search.rounds.running import run_round
from pytest_flakedetect.text import count
from pytest_flakedetect.workflows.reporting import report_on, store


@dataclass(frozen=True)
class Plugins:
    """What other plugins let us try."""

    use_workers: UseWorkers | None = None
    asks_for_workers: bool = False  # the user gave -n
    shuffles: bool = False  # pytest-randomly is installed


def why(lab: Lab, test: str, clues: Sequence[Clue], plugins: Plugins) -> Report:
    lab.memory.start_run("why", {"seed": lab.plan.seed, "test": test})
    seeds = lab.plan.conditions(0) | (unprovoked(clues[0].trace.conditions) if clues else {})
    beside = Beside(lab, test, seeds, plugins.use_workers)
    earlier = lab.memory.latest_findings().get(test)
    collided = earlier if earlier and earlier.cause == Cause.NOT_PARALLEL_SAFE else None
    overlapped = [*(collided.culprits if collided else ()), *(t for c in clues for t in c.beside)]

    def found_beside() -> bool:
        if overlapped:
            beside.look(lambda search: search.among(overlapped))
        return beside.found is not None

    moments = [value for clue in clues[:2] for value in clue.clock_values]
    results = hunt(lab, test, [clue.trace for clue in clues], moments, found_beside)

    evidence = results.evidence(test)
    if evidence.verdict in (Verdict.PASSED, Verdict.FRAGILE):
        parallel = [clue for clue in clues if clue.trace.parallel or clue.maybe_parallel]
        is_explained = bool(parallel) and parallel[0].is_like(evidence.failures)
        if (parallel or collided or plugins.asks_for_workers) and not is_explained:
            beside.look(PartnerSearch.among_writers)
        evidence = beside.add_to(evidence)
    report = replace(report_on([evidence], results), shared_failures=[])
    store(lab, report, {})

    (finding,) = report.findings
    if red := next((clue for clue in clues if clue.trace.purpose is Purpose.ORDINARY), None):
        finding = replace(finding, notes=(*finding.notes, *red.notes_on(finding, plugins.shuffles)))
    if finding.verdict not in TROUBLED:  # a pass is not described, so its notes go on the run
        report.notes += finding.notes
    return replace(report, findings=[finding])


def hunt(
    lab: Lab,
    test: str,
    traces: Sequence[Trace],
    moments: Sequence[str] = (),
    found_otherwise: Callable[[], bool] = lambda: False,
) -> Results:
    """`traces` are known failures, and `moments` the times at which they may have happened."""
    if CLOCK not in lab.plan.provoked or CLOCK in lab.suite.cases[test].exempt:
        moments = ()

    def probe() -> Probes:
        if not lab.limits.probes:
            return Probes(lab)
        suspected = {(test, CLOCK): moments}
        return Probes(lab).run([test], lab.limits.probe_seconds, lab.suite.ids, suspected)

    aimed, blind = searching_rounds(lab.suite, lab.plan, test, traces)
    _search(lab, test, aimed)
    has_only_passed = lab.verdict(test) is Verdict.PASSED
    probes = probe() if has_only_passed and _fails_at(lab, test, moments) else Probes(lab)
    if not has_only_passed or not (test in probes.proved or found_otherwise()):
        _search(lab, test, blind)
        if lab.verdict(test) is not Verdict.FLAKY:
            probes = probe()
    diagnosis = diagnose(lab, [test], probes)
    # A diagnosis is confirmed in a fresh interpreter. Without one, the fork is a suspect.
    checks = Checks() if diagnosis.explains(test) else check_failures(lab, only=test)
    lab.observed.discount(lambda other, _: other != test)  # no control has checked them
    return Results(lab, checks, probes, diagnosis)


def _search(lab: Lab, test: str, jobs: Sequence[Job]) -> None:
    for job in jobs:
        if lab.verdict(test) is Verdict.FLAKY or not lab.has_time:
            break
        lab.progress.status(f"search: run {(job.round or 0) + 1}, {count(len(job.tests), 'test')}")
        run_round(lab, job)


def _fails_at(lab: Lab, test: str, moments: Sequence[str]) -> bool:
    """A quick look, which proves nothing. The probes try these moments first in any case."""
    alone = Job(lab.suite.ending_with((), test), lab.plan.conditions(0))
    jobs = (alone.under(CLOCK, moment) for moment in moments)
    return any(test in lab.repeat(job).failures for job in jobs)
