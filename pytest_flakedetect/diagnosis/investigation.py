"""Probes and diagnosis after the rounds: their budgets, and what they add to the report."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from pytest_flakedetect.detection.detector import Detector
from pytest_flakedetect.detection.evidence import Sighting, about, commonest_failure, sightings
from pytest_flakedetect.detection.replay import Replays
from pytest_flakedetect.diagnosis import leaks
from pytest_flakedetect.diagnosis.causes import Subject
from pytest_flakedetect.diagnosis.diagnoser import Diagnoser
from pytest_flakedetect.diagnosis.lab import Lab, OutOfTime
from pytest_flakedetect.diagnosis.leftovers import Leftovers
from pytest_flakedetect.diagnosis.probes import Probes
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.hints import hint_for
from pytest_flakedetect.model import Cause, Finding, Outcome, Report, Trace, Verdict
from pytest_flakedetect.text import duration, listing, some

LEAST_PROBE_SECONDS = 10.0
LEAST_DIAGNOSIS_SECONDS = 60.0


class Memory(Protocol):
    """What earlier runs on the same code found."""

    def latest_findings(self) -> dict[str, Finding]: ...

    def failing_traces(self, test: str, limit: int = 5) -> list[Trace]: ...

    def add_trace(self, trace: Trace) -> None: ...


class Investigation:
    """Make it before the first round, so that it can tell which files the rounds leave."""

    def __init__(self, detector: Detector, root: str, words: leaks.Words, memory: Memory) -> None:
        self._detector = detector
        self._root = root
        self._words = words
        self._memory = memory
        self._leftovers = Leftovers(root, detector.suite.collected_files)
        self._probes: Probes | None = None
        self._diagnoser: Diagnoser | None = None
        self._subjects: dict[str, Subject] = {}
        self._remembered: dict[str, Finding] = {}
        self._skipped_after: dict[str, tuple[str, ...]] = {}

    def _deadline(self, seconds: float) -> float:
        return min(time.monotonic() + seconds, self._detector.limits.deadline or float("inf"))

    def probe(
        self, focus: Sequence[str], seconds: float | None, watch: Sequence[str] | None = None
    ) -> None:
        """Try to expose the `focus` tests. Leakers are sought among `watch`, if it is given."""
        detector = self._detector
        seconds = seconds or max(LEAST_PROBE_SECONDS, detector.round_seconds / 4)
        deadline = self._deadline(seconds)

        def tick() -> None:
            detector.progress.status(
                f"probes: {lab.trials} run, at most {_time_until(deadline)} left"
            )

        # The end of the time is kept for checking leads, without which they do not count.
        reserve = min(seconds * 0.3, 2 * detector.engine.start_seconds)
        lab = Lab(detector.engine, detector.suite, deadline - reserve, tick)
        probes = self._probes = Probes(lab, detector.plan, detector.evidence, self._words, focus)
        probes.run(watch or focus)
        left = deadline - time.monotonic()
        deadline = lab.deadline = self._deadline(max(LEAST_PROBE_SECONDS, seconds / 4, left))
        probes.leads.check()
        for result in probes.leads.confirmed:
            for trace in result.traces:
                self._memory.add_trace(about(trace, probes.leads.notes))

    def diagnose(self, tests: Sequence[str], seconds: float | None) -> None:
        detector = self._detector
        flaky = [test for test in tests if detector.verdict(test) is Verdict.FLAKY]
        skipping = list(self._passed_and_skipped(tests))
        if not flaky and not skipping:
            return

        def tick() -> None:
            settled = len(diagnoser.claims) + len(self._remembered)
            detector.progress.status(
                f"diagnosis: {settled} of {len(flaky)} causes found, "
                f"at most {_time_until(deadline)} left, now {diagnoser.current}"
            )

        seconds = seconds or max(LEAST_DIAGNOSIS_SECONDS, detector.round_seconds)
        deadline = self._deadline(seconds)
        lab = Lab(detector.engine, detector.suite, deadline, tick)
        leaked = self._probes.leaked if self._probes else {}
        rng = detector.plan.rng("diagnosis")
        diagnoser = self._diagnoser = Diagnoser(lab, rng, self._words, leaked, self._leftovers)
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
        for test, subject in self._subjects.items():
            if test not in diagnoser.claims and subject.smallest.trace.round is None:
                # For a later run to resume from.
                self._memory.add_trace(about(subject.smallest.trace, [test]))
        with contextlib.suppress(OutOfTime):
            for test, sighting in skipping:
                diagnoser.current = test
                self._skipped_after[test] = diagnoser.explain_skip(test, sighting)

    def has_explained(self, test: str) -> bool:
        return test in self._remembered or (
            test in self._diagnoser.claims if self._diagnoser else False
        )

    def reproduction(self, test: str) -> Job | None:
        """The smallest job that is known to fail the test."""
        suite = self._detector.suite
        if self._probes and (second := self._probes.leads.not_idempotent.get(test)):
            return Job((*suite.ending_with((), test), test), second.seeds)
        if self._diagnoser is None or test not in self._subjects:
            return None
        smallest, claim = self._subjects[test].smallest, self._diagnoser.claims.get(test)
        before, seeds = (
            (claim.failing.before, claim.failing.seeds)
            if claim
            else (smallest.before, smallest.seeds)
        )
        # With everything collected, which includes any file whose import is the culprit.
        return Job(suite.ending_with(before, test), seeds)

    def _still_applies(self, earlier: Finding) -> bool:
        suite = self._detector.suite
        if earlier.verdict is not Verdict.FLAKY or earlier.cause in (None, Cause.UNKNOWN):
            return False
        failures = self._detector.evidence.failures_of(earlier.test)
        kinds = {failure.fingerprint for failure in earlier.failed_attempts}
        ids_file = re.search(r"--flake-ids=(\S+)", earlier.replay or "")
        return (
            commonest_failure(failures).failure.fingerprint in kinds
            and set(earlier.culprits) <= {*suite.ids, *suite.collected_files}
            and (ids_file is None or os.path.exists(os.path.join(self._root, ids_file[1])))
        )

    def _subject(self, test: str, resume: bool) -> Subject:
        evidence, cases = self._detector.evidence, self._detector.suite.cases
        failures = evidence.failures_of(test)
        smallest = commonest_failure(failures)
        for old in sightings(self._memory.failing_traces(test) if resume else (), test):
            failure = old.execution.failure
            usable = old.trace.random_seed is not None and all(t in cases for t in old.before)
            same = failure is not None and failure.fingerprint == smallest.failure.fingerprint
            if usable and same and old.place < smallest.place:
                smallest = old
        text = "".join({each.failure.message + each.failure.traceback: None for each in failures})
        return Subject(test, smallest, evidence.passes_of(test), text)

    def _passed_and_skipped(self, tests: Sequence[str]) -> Iterator[tuple[str, Sighting]]:
        detector = self._detector
        for test in tests:
            strip = detector.evidence.records[test].strip
            # A declared dependency skips by design when what it needs has failed.
            if "." in strip and "s" in strip and not detector.suite.cases[test].needs:
                runs = sightings(detector.evidence.traces, test)
                skips = [each for each in runs if each.execution.outcome is Outcome.SKIPPED]
                yield test, min(skips, key=lambda each: each.place)

    def add_to(self, report: Report, replays: Replays) -> None:
        report.findings = [self._explained(finding, replays) for finding in report.findings]
        report.warnings += self._skip_warnings(report.findings)
        if self._probes is not None:
            report.hash_seeds = max(report.hash_seeds, len(self._probes.hash_seeds))
            short = [each for each in self._probes.reaches if each.done < each.planned]
            if short:
                reached = listing([f"{e.what}: {e.done} of {e.planned}" for e in short])
                advice = "raise --flake-probe-budget to try the rest:"
                report.notes.append(f"the probes stopped at their time limit; {advice}{reached}")
            if unchecked := sorted(self._probes.leads.unchecked):
                report.notes.append(
                    "these surprised a probe, but there was no time to check, so their verdicts "
                    f"stand. Ask `flakedetect why TEST`:{listing(unchecked)}"
                )
        if self._diagnoser is not None and (late := len(self._diagnoser.out_of_time)):
            report.notes.append(
                f"diagnosis ran out of time for {late} of {len(self._subjects)} tests. Run again "
                "to resume, raise --flake-diagnose-budget, or ask `flakedetect why TEST`"
            )

    def _explained(self, finding: Finding, replays: Replays) -> Finding:
        test, probes = finding.test, self._probes
        if probes and finding.verdict is Verdict.PASSED and test in probes.leads.not_idempotent:
            second = probes.leads.not_idempotent[test]
            changes = leaks.likeliest(probes.leaked.get(test, ()), self._words(test))
            order = self._detector.suite.ending_with((), test)
            return replace(
                finding,
                verdict=Verdict.FRAGILE,
                cause=Cause.NOT_IDEMPOTENT,
                state=tuple(change.name for change in changes),
                replay=replays.command([*order, test], second.seeds),
                failed_attempts=(second.failure,),
            )
        if finding.verdict is not Verdict.FLAKY:
            return finding
        if probes and test in probes.leads.notes:
            finding = replace(finding, notes=(*finding.notes, probes.leads.notes[test]))
        if old := self._remembered.get(test):
            notes = (*(n for n in old.notes if n != _REMEMBERED), _REMEMBERED)
            known = replace(finding, cause=old.cause, culprits=old.culprits, state=old.state)
            return replace(known, replay=old.replay, notes=notes)
        return self._diagnosed(finding, replays) if test in self._subjects else finding

    def _diagnosed(self, finding: Finding, replays: Replays) -> Finding:
        assert self._diagnoser is not None
        test, suite = finding.test, self._detector.suite
        subject, claim = self._subjects[test], self._diagnoser.claims.get(test)
        hint = hint_for(subject.smallest.failure.message)
        hints: tuple[str, ...] = (f"hint, from the message alone: {hint}",) if hint else ()
        if claim is None:
            smallest = subject.smallest
            if test in self._diagnoser.out_of_time:
                why = f"out of time; the replay is the smallest so far ({smallest.place + 1} tests)"
            elif subject.reproduced:
                why = "it failed again in trials, but no experiment settled why"
            else:
                why = f"it did not fail again in its order, or in {len(subject.alone)} trials alone"
            if subject.suspect_files:
                files = some(subject.suspect_files)
                hints += (f"a lead, which no trial has proved: earlier runs left {files}",)
            replay = replays.command([*smallest.before, test], smallest.seeds)
            return replace(finding, replay=replay, notes=(*finding.notes, why, *hints))
        setup = claim.failing
        imports = suite.collected_files if setup.imports is None else setup.imports
        # What the control collected too is no part of the failure.
        spare = set() if claim.notes else set(suite.files(claim.control.before))
        imports = tuple(file for file in imports if file not in spare)
        kept = tuple(note for note in finding.notes if "in a probe" in note)
        if claim.cause is Cause.POLLUTED:  # the probe may have run another polluter
            kept = tuple(note.partition(": right after ")[0] for note in kept)
            kept += tuple(f"{name} is a functools cache" for name in claim.caches[:1])
        return replace(
            finding,
            cause=claim.cause,
            culprits=claim.culprits,
            state=claim.state,
            replay=replays.command(suite.ending_with(setup.before, test), setup.seeds, imports),
            notes=(*kept, *claim.notes, *(hints if claim.cause is Cause.NONDETERMINISTIC else ())),
        )

    def _skip_warnings(self, findings: Sequence[Finding]) -> list[str]:
        by_culprits: dict[tuple[str, ...], list[str]] = {}
        for test, _ in self._passed_and_skipped([finding.test for finding in findings]):
            by_culprits.setdefault(self._skipped_after.get(test, ()), []).append(test)
        return [_skip_warning(*pair) for pair in by_culprits.items()]


_REMEMBERED = "diagnosed by an earlier run on the same code"


def _skip_warning(culprits: tuple[str, ...], tests: Sequence[str]) -> str:
    if culprits:
        return f"pollution by {' then '.join(culprits)} turns a pass into a skip:{listing(tests)}"
    return f"passed in some rounds and skipped in others:{listing(tests)}"


def _time_until(deadline: float) -> str:
    return duration(deadline - time.monotonic())
