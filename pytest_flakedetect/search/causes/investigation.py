"""Probes and diagnosis after the rounds: their limits, and what they add to the report."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job, Watched
from pytest_flakedetect.engine.obstacles import notes_on
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.hints import hint_for
from pytest_flakedetect.judge import Sighting, commonest_failure, sightings
from pytest_flakedetect.lab.lab import Spent, Trials
from pytest_flakedetect.lab.observations import about
from pytest_flakedetect.lab.proof import Claim
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.model import (
    Cause,
    Execution,
    Failure,
    Finding,
    Note,
    Outcome,
    Purpose,
    Remark,
    Report,
    Trace,
    Verdict,
    note,
)
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.search.causes.diagnoser import Diagnoser
from pytest_flakedetect.search.causes.finder import Subject
from pytest_flakedetect.search.causes.leftovers import Leftovers
from pytest_flakedetect.search.causes.provoked import ProvokedCauses, nearest
from pytest_flakedetect.search.causes.state import StateProof, StateSearch
from pytest_flakedetect.search.probes.leads import Leads
from pytest_flakedetect.search.probes.planning import Knowledge
from pytest_flakedetect.search.probes.prober import Prober
from pytest_flakedetect.search.rounds.detector import Detector
from pytest_flakedetect.text import listing

LEAST_DIAGNOSIS = 120.0  # nominal seconds
STARTS_FOR_A_CAUSE = 10
LEAST_SECONDS_FOR_LEADS = 10.0


class Memory(Protocol):
    """What earlier runs on the same code found."""

    def latest_findings(self) -> dict[str, Finding]: ...

    def failing_traces(self, test: str, limit: int = 5) -> list[Trace]: ...

    def probes_done(self) -> set[str]: ...

    def add_trace(self, trace: Trace) -> None: ...


class Investigation:
    """Make it before the first round, so that it can tell which files the rounds leave."""

    def __init__(self, detector: Detector, root: str, known: Knowledge, memory: Memory) -> None:
        self._detector = detector
        self.states: dict[str, StateProof] = {}
        self._root = root
        self._known = known
        self._memory = memory
        self._leftovers = Leftovers(root, detector.suite.collected_files)
        self._prober: Prober | None = None
        self._claims: dict[str, Claim] = {}
        self._provoked: dict[str, Failure] = {}
        self._cut_short: set[str] = set()
        self._subjects: dict[str, Subject] = {}
        self._remembered: dict[str, Finding] = {}
        self._skipped_after: dict[str, tuple[str, ...]] = {}

    def _deadline(self, seconds: float | None) -> float | None:
        deadlines = (seconds and time.monotonic() + seconds, self._detector.limits.deadline)
        return min(filter(None, deadlines), default=None)

    def watch(self, tests: Sequence[str]) -> Mapping[str, Watched]:
        """See now what the tests touch. The probes then need not."""
        detector = self._detector
        detector.progress.status("watching what the tests touch")
        trials = detector.trials("watching", detector.limits.deadline)
        prober = Prober(trials, detector.plan, detector.observed, self._known)
        prober.watch(list(filter(prober.has_run, tests)))
        self._known = prober.known
        return self._known.watched

    def probe(
        self, focus: Sequence[str], seconds: float | None, others: Sequence[str] = ()
    ) -> None:
        """Try to expose the `focus` tests. Leakers are also sought among the `others`."""
        detector, deadline = self._detector, self._deadline(seconds)
        # The end of the time is kept for checking leads, without which they do not count.
        reserve = min(0.3 * ((deadline or 0) - time.monotonic()), 4 * detector.engine.start_seconds)
        trials = detector.trials("probes", deadline and deadline - max(0.0, reserve))
        prober = self._prober = Prober(trials, detector.plan, detector.observed, self._known)
        prober.is_explained = detector.fixtures.explains
        counts, status = prober.counts, detector.progress.status
        trials.tick = lambda: status(
            f"experiments: {counts.done} of {counts.planned} done"
            if counts.planned
            else "watching what the tests touch"
        )
        prober.run(focus, others, self._memory.probes_done(), everything=seconds is not None)
        self._known = prober.known
        trials.deadline = self._deadline(seconds and max(LEAST_SECONDS_FOR_LEADS, seconds))
        trials.tick = lambda: status("checking what the experiments showed")
        prober.leads.check()
        detector.gather_fixtures()
        prober.leads.forget_cleared()
        self._store(prober.leads)
        trials.tick = lambda: status("proving what the experiments showed")
        steady = (Verdict.PASSED, Verdict.BROKEN)
        self._prove_provoked([t for t in focus if detector.verdict(t) in steady], trials)

    def _store(self, leads: Leads) -> None:
        for result in leads.confirmed:
            for trace in result.traces:
                self._memory.add_trace(about(trace, leads.notes))

    def suspect(self, test: str, factor: str, values: Sequence[str]) -> None:
        """Have the probes try these values first."""
        self._known.suspected[test, factor] = values

    def _prove_provoked(self, tests: Sequence[str], trials: Trials) -> None:
        seen = self._prober.provocations if self._prober else {}
        causes = ProvokedCauses(trials, self._detector.observed, self._known)
        causes.prove({test: seen[test] for test in tests if test in seen})
        if self._prober and not trials.has_time:  # a failure that is not yet proved is no pass
            failing = (t for t in tests if any(each.execution.failure for each in seen.get(t, ())))
            self._prober.counts.unfinished.update(failing)
        for test, claim in causes.claims.items():
            self._claims[test], self._provoked[test] = claim, causes.failures[test]
            self._cut_short.discard(test)
            execution = Execution(test, Outcome.FAILED, 0.0, causes.failures[test])
            self._memory.add_trace(Trace((execution,), Purpose.PROBE, claim.failing.conditions))

    def diagnose(self, tests: Sequence[str], seconds: float | None) -> None:
        detector = self._detector
        flaky = [test for test in tests if detector.verdict(test) is Verdict.FLAKY]
        skipping = list(self._passed_and_skipped(tests))
        twice = self._prober.leads.not_idempotent if self._prober else {}
        if not flaky and not skipping and not twice:
            return
        if detector.plan.provoked and not self._known.watched:  # to see what they connect to
            failures = (commonest_failure(detector.observed.failures_of(t)) for t in flaky)
            self.watch([test for each in failures for test in (*each.before, each.execution.test)])
        trials = detector.trials("diagnosis", self._deadline(seconds))
        if seconds is None:
            rounds = trials.costs.of_rounds(result.job for result in detector.observed.rounds)
            trials.allowance = max(LEAST_DIAGNOSIS, 2 * rounds)
            # Each cause is confirmed in new interpreters, however slowly they start.
            trials.allowance += STARTS_FOR_A_CAUSE * trials.costs.start * len(flaky)
        diagnoser = Diagnoser(trials, self._known.mentions, self._known.leaked, self._leftovers)
        trials.tick = lambda: detector.progress.status(
            f"diagnosis: {len(diagnoser.claims) + len(self._remembered)} of {len(flaky)} causes "
            f"found, now {diagnoser.current}"
        )
        earlier = self._memory.latest_findings()
        diagnoser.known_culprits += dict.fromkeys(
            f.culprits for f in earlier.values() if f.culprits
        )
        for test in flaky:
            if test in earlier and self._still_applies(earlier[test]):
                self._remembered[test] = earlier[test]
            else:
                self._subjects[test] = self._subject(test, resume=test in earlier)
        diagnoser.diagnose(sorted(self._subjects.values(), key=lambda each: each.smallest.place))
        if further := self._further_victims(diagnoser.claims, trials):
            flaky += further
            self._subjects |= {test: self._subject(test, resume=False) for test in further}
            trials.allowance += STARTS_FOR_A_CAUSE * trials.costs.start * len(further)
            diagnoser.diagnose([self._subjects[test] for test in further])
        self._claims |= diagnoser.claims
        self._cut_short = diagnoser.cut_short
        by_chance = [
            test
            for test in self._subjects
            if test not in self._claims or self._claims[test].cause is Cause.NONDETERMINISTIC
        ]
        if by_chance and self._prober is None and detector.plan.provoked:
            self.probe(by_chance, None)
        self._prove_provoked(by_chance, detector.trials("provoking", trials.deadline))
        for test, subject in self._subjects.items():
            if test not in diagnoser.claims and subject.smallest.trace.round is None:
                self._memory.add_trace(about(subject.smallest.trace, [test]))  # to resume from
        with contextlib.suppress(Spent):
            for test, sighting in skipping:
                diagnoser.current = test
                self._skipped_after[test] = diagnoser.explain_skip(test, sighting)
        trials.allowance += trials.work
        search = StateSearch(trials, self._known.mentions)
        with contextlib.suppress(Spent):
            for test, claim in diagnoser.claims.items():
                diagnoser.current = test
                self.states[test] = search.of_claim(test, claim, self._subjects[test].smallest)
            # A function's cases share one description, so the first is enough.
            for test in {function_of(each): each for each in reversed(twice)}.values():
                diagnoser.current = test
                self.states[test] = search.of_second_run(test, twice[test])

    def _further_victims(self, claims: Mapping[str, Claim], trials: Trials) -> list[str]:
        explained: dict[str, Claim | Finding] = {**self._remembered, **claims}
        polluters = {
            test: each.culprits
            for test, each in explained.items()
            if each.cause is Cause.POLLUTED and each.culprits[0] in trials.suite.cases
        }
        if not (polluters and self._prober and "order" in self._detector.plan.vary):
            return []
        leads = self._prober.follow(polluters, trials)
        self._store(leads)
        return list(leads.notes)

    def has_explained(self, test: str) -> bool:
        return test in self._remembered or test in self._claims

    @property
    def probes_to_remember(self) -> list[str]:
        """Where only a share was done, what the next run on this code can leave for last."""
        prober = self._prober
        return (
            prober.fruitless_keys if prober and prober.counts.done < prober.counts.possible else []
        )

    def reproduction(self, test: str) -> Job | None:
        """The smallest job that is known to fail the test, with everything collected."""
        suite = self._detector.suite
        if claim := self._claims.get(test):
            setup, anew = claim.failing, claim.needs_own_interpreter
            job = Job(suite.ending_with(setup.before, test), setup.conditions, anew=anew)
            lacks_import = claim.cause is Cause.BRITTLE and not claim.control.before
            return replace(job, files=suite.files(job.tests)) if lacks_import else job
        if self._prober and (second := self._prober.leads.not_idempotent.get(test)):
            return Job((*suite.ending_with((), test), test), second.conditions)
        if subject := self._subjects.get(test):
            return Job(
                suite.ending_with(subject.smallest.before, test), subject.smallest.conditions
            )
        return None

    def _still_applies(self, earlier: Finding) -> bool:
        suite, replay = self._detector.suite, earlier.replay
        if earlier.verdict is not Verdict.FLAKY or earlier.cause in (None, Cause.UNKNOWN):
            return False
        failures = self._detector.observed.failures_of(earlier.test)
        kinds = {failure.fingerprint for failure in earlier.failed_attempts}
        return (
            commonest_failure(failures).failure.fingerprint in kinds
            and set(earlier.culprits) <= {*suite.ids, *suite.collected_files}
            and bool(replay and replay.tests)
            and os.path.exists(os.path.join(self._root, (replay and replay.ids_file) or ""))
        )

    def _subject(self, test: str, resume: bool) -> Subject:
        observed, cases = self._detector.observed, self._detector.suite.cases
        failures = observed.failures_of(test)
        smallest = self._cheapest(failures)
        for old in sightings(self._memory.failing_traces(test) if resume else (), test):
            failure = old.execution.failure
            usable = old.conditions.keys() == smallest.conditions.keys() and all(
                t in cases for t in old.before
            )
            same = failure is not None and failure.fingerprint == smallest.failure.fingerprint
            if usable and same and old.place < smallest.place:
                smallest = old
        text = "".join({each.failure.message + each.failure.traceback: None for each in failures})
        return Subject(test, smallest, observed.passes_of(test), text)

    def _cheapest(self, failures: Sequence[Sighting]) -> Sighting:
        """To search from. Under the first round's seeds, no interpreter has to start."""
        costs, kind = self._detector.costs, commonest_failure(failures).failure.fingerprint
        usual = factors.start_key(self._detector.observed.rounds[0].job.conditions)

        def cost(each: Sighting) -> float:
            start = costs.start * (factors.start_key(each.conditions) != usual)
            return 2 * sum(map(costs.of_test, each.before)) + start

        return min((each for each in failures if each.failure.fingerprint == kind), key=cost)

    def _passed_and_skipped(self, tests: Sequence[str]) -> Iterator[tuple[str, Sighting]]:
        detector = self._detector
        for test in tests:
            strip = detector.observed.records[test].strip
            # A declared dependency skips by design when what it needs has failed.
            if "." in strip and "s" in strip and not detector.suite.cases[test].needs:
                runs = sightings(detector.observed.traces, test)
                skips = [each for each in runs if each.execution.outcome is Outcome.SKIPPED]
                yield test, min(skips, key=lambda each: each.place)

    def add_to(self, report: Report, replays: Replays) -> None:
        report.findings = [self._explained(finding, replays) for finding in report.findings]
        report.findings = [self.states.get(f.test, StateProof()).add_to(f) for f in report.findings]
        detector = self._detector
        detector.fixtures.move_to(
            report, lambda f: detector.finding(f.test, replays, f.quarantined)
        )
        report.warnings += self._skip_warnings(report.findings)
        report.notes += notes_on(Remark.RATIONED, self._detector.ration.used_up)
        stopped = self._detector.engine.stopped
        if prober := self._prober:
            counts = report.probes = prober.counts
            counts.unfinished.update(self._detector.ration.used_up)
            jobs = [result.job for result in self._detector.observed.rounds]
            jobs += [probe.job for probe in prober.done if probe.job.files is None]
            report.hash_seeds = len({job.conditions.get(HASH_SEED) for job in jobs})
            if counts.done + counts.withheld < counts.planned:
                report.notes.append(note(Remark.PROBES_CUT, counts.done, counts.planned, stopped))
            elif counts.planned < counts.possible:
                report.notes.append(note(Remark.PROBE_SHARE, counts.planned, counts.possible))
            if unchecked := tuple(sorted(prober.leads.unchecked)):
                report.notes.append(note(Remark.UNCHECKED_LEADS, unchecked))
        if self._cut_short:
            report.notes.append(
                note(Remark.DIAGNOSIS_CUT, len(self._cut_short), len(self._subjects), stopped)
            )

    def _explained(self, finding: Finding, replays: Replays) -> Finding:
        test, leads = finding.test, self._prober and self._prober.leads
        if test in self._provoked and finding.verdict is Verdict.PASSED:
            finding = replace(
                finding, verdict=Verdict.FRAGILE, failed_attempts=(self._provoked[test],)
            )
            if not FACTORS[self._claims[test].cause.value].provoked:  # any run may draw so
                probed = note(Remark.FAILED_IN_PROBE, "", ())
                finding = replace(finding, verdict=Verdict.FLAKY, notes=(probed,))
        elif leads and finding.verdict is Verdict.PASSED and test in leads.not_idempotent:
            second = leads.not_idempotent[test]
            order = self._detector.suite.ending_with((), test)
            return replace(
                finding,
                verdict=Verdict.FRAGILE,
                cause=Cause.NOT_IDEMPOTENT,
                replay=replays.of([*order, test], second.conditions),
                failed_attempts=(second.failure,),
            )
        if leads and test in leads.notes:
            finding = replace(finding, notes=(*finding.notes, leads.notes[test]))
        if old := self._remembered.get(test):
            notes = tuple(dict.fromkeys((*old.notes, note(Remark.REMEMBERED))))
            known = replace(finding, cause=old.cause, culprits=old.culprits, state=old.state)
            return replace(
                known, conditions=old.conditions, where=old.where, replay=old.replay, notes=notes
            )
        if claim := self._claims.get(test):
            return self._diagnosed(finding, claim, replays)
        return self._undiagnosed(finding, replays) if test in self._subjects else finding

    def _undiagnosed(self, finding: Finding, replays: Replays) -> Finding:
        subject = self._subjects[finding.test]
        smallest = subject.smallest
        if finding.test in self._cut_short:
            notes = [note(Remark.CUT_SHORT, smallest.place + 1)]
        elif subject.reproduced:
            notes = [note(Remark.UNSETTLED)]
        else:
            notes = [note(Remark.NEVER_AGAIN, len(subject.alone))]
        if subject.suspect_files:
            notes.append(note(Remark.SUSPECT_FILES, subject.suspect_files))
        replay = replays.of([*smallest.before, finding.test], smallest.conditions)
        return replace(finding, replay=replay, notes=(*finding.notes, *notes, *_hints(finding)))

    def _diagnosed(self, finding: Finding, claim: Claim, replays: Replays) -> Finding:
        suite, setup = self._detector.suite, claim.failing
        imports = suite.collected_files if setup.imports is None else setup.imports
        if all(each.remark is not Remark.NEEDS_IMPORTS for each in claim.notes):
            # What the control collected too is no part of the failure.
            imports = tuple(
                file for file in imports if file not in suite.files(claim.control.before)
            )
        # The probe may have run another polluter than the one that is named.
        probed = (Remark.FAILED_IN_PROBE, Remark.PASSED_IN_PROBE)
        kept = [note(each.remark, "", ()) for each in finding.notes if each.remark in probed]
        replay = replays.of(
            suite.ending_with(setup.before, finding.test), setup.conditions, imports
        )
        if claim.cause is Cause.LEFTOVER_FILES and claim.culprits:
            earlier = replays.of(suite.arrange(claim.culprits), setup.conditions)
            replay = replace(replay, earlier=earlier)
        hints = _hints(finding) if claim.cause is Cause.NONDETERMINISTIC else []
        return replace(
            finding,
            cause=claim.cause,
            culprits=claim.culprits,
            state=claim.state,
            conditions=claim.conditions,
            where=self._where(finding, claim),
            replay=replay,
            notes=(*kept, *claim.notes, *hints),
            failed_attempts=_explained_first(finding.failed_attempts, claim),
        )

    def _where(self, finding: Finding, claim: Claim) -> str | None:
        file = self._detector.suite.cases[finding.test].file
        contact = self._known.contact(finding.test, file, claim.cause.value)
        return claim.where or nearest(contact.lines if contact else (), finding.failed_attempts[0])

    def _skip_warnings(self, findings: Sequence[Finding]) -> Iterator[str]:
        by_culprits: dict[tuple[str, ...], list[str]] = {}
        for test, _ in self._passed_and_skipped([finding.test for finding in findings]):
            by_culprits.setdefault(self._skipped_after.get(test, ()), []).append(test)
        for culprits, tests in by_culprits.items():
            if culprits:
                polluters = " then ".join(culprits)
                yield f"pollution by {polluters} turns a pass into a skip:{listing(tests)}"
            else:
                yield f"passed in some rounds and skipped in others:{listing(tests)}"


def _explained_first(attempts: tuple[Failure, ...], claim: Claim) -> tuple[Failure, ...]:
    """Another polluter may fail the same line in another way, and its error is not this one's."""
    if (proved := claim.failure) is None:
        return attempts
    ordered = sorted(attempts, key=lambda each: each.gist != proved.gist)
    if claim.cause is Cause.POLLUTED and ordered[0].gist != proved.gist:
        ordered.insert(0, proved)
    return tuple(ordered)


def _hints(finding: Finding) -> list[Note]:
    hint = hint_for(finding.failed_attempts[0].message)
    return [note(Remark.HINT, hint)] if hint else []
