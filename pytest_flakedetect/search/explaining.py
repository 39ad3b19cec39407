"""Join what the rounds, the checks, the probes and the diagnosis say of one test."""

from __future__ import annotations

from dataclasses import dataclass, replace

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.hints import hint_for
from pytest_flakedetect.judge import Evidence, Explanation, commonest_failure
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.proof import Difference
from pytest_flakedetect.model import Cause, Failure, Note, Replay, Verdict
from pytest_flakedetect.notes import (
    CutShort,
    FailedInProbe,
    Hint,
    NeedsImports,
    NeverAgain,
    Remembered,
    RerunMarker,
    SeenInProbe,
    SuspectFiles,
    Unmarkable,
    Unsettled,
)
from pytest_flakedetect.search.causes.diagnosis import Diagnosis
from pytest_flakedetect.search.probes.probes import Probes
from pytest_flakedetect.search.probes.provoked import nearest
from pytest_flakedetect.search.rounds.checks import Checks
from pytest_flakedetect.search.watching import contact_of

# A rerun shares the process and the disk, and with them these causes.
_OUTLAST_A_RERUN = (Cause.POLLUTED, Cause.BRITTLE, HASH_SEED, Cause.LEFTOVER_FILES)


@dataclass(frozen=True)
class Results:
    """What the steps of a workflow have returned."""

    lab: Lab
    checks: Checks
    probes: Probes
    diagnosis: Diagnosis

    def evidence(self, test: str) -> Evidence:
        evidence = self._with_probes(self.of_rounds(test))
        if evidence.explanation is None:
            return evidence
        explanation = self._diagnosed(evidence, evidence.explanation)
        if state := self.diagnosis.states.get(test):
            explanation = state.add_to(explanation)
        if evidence.verdict is Verdict.FLAKY:
            explanation = self._with_marker_notes(evidence, explanation)
        failures = evidence.failures
        if test in self.diagnosis.proved and test not in self.diagnosis.remembered:
            failures = _explained_first(failures, self.diagnosis.proved[test])
        return replace(evidence, failures=failures, explanation=explanation)

    def smallest_failing_job(self, test: str) -> Job | None:
        """It collects everything, unless the failure is the lack of an import."""
        suite = self.lab.suite
        if difference := self.diagnosis.proved.get(test):
            setup, anew = difference.failing, difference.needs_own_interpreter
            job = Job(suite.ending_with(setup.tests, test), setup.conditions, anew=anew)
            lacks_import = difference.cause == Cause.BRITTLE and not difference.control.tests
            return replace(job, imports=suite.files(job.tests)) if lacks_import else job
        if second := self.probes.leads.not_idempotent.get(test):
            return Job((*suite.ending_with((), test), test), second.conditions)
        if flaky := self.diagnosis.searched.get(test):
            return Job(suite.ending_with(flaky.smallest.before, test), flaky.smallest.conditions)
        return None

    def of_rounds(self, test: str) -> Evidence:
        """A test that is in no trouble gets no explanation."""
        lab, evidence = self.lab, self.lab.evidence(test)
        if evidence.verdict is Verdict.FRAGILE:
            explanation = Explanation(Cause.NOT_PARALLEL_SAFE)
            if partner := self.checks.partners.get(test):
                replay = lab.replays.beside(test, *partner)
                explanation = replace(explanation, culprits=partner[:1], replay=replay)
            failures = (lab.observed.not_parallel_safe[test],)
            return replace(evidence, failures=failures, explanation=explanation)
        is_flaky = evidence.verdict is Verdict.FLAKY
        # Another shard may see a broken test pass.
        if is_flaky or (evidence.verdict is Verdict.BROKEN and lab.plan.shard):
            shortest, note = (
                commonest_failure(lab.observed.failures_of(test)),
                self.checks.notes.get(test),
            )
            explanation = Explanation(
                Cause.UNKNOWN if is_flaky else None,
                replay=lab.replays.of([*shortest.before, test], shortest.conditions),
                notes=(note,) if note else (),
            )
            return replace(evidence, explanation=explanation)
        return evidence

    def _with_probes(self, evidence: Evidence) -> Evidence:
        test, leads, explanation = evidence.test, self.probes.leads, evidence.explanation
        has_only_passed = evidence.verdict is Verdict.PASSED
        if difference := self.probes.proved.get(test):
            explanation = explanation or Explanation()
            if has_only_passed and difference.failure:
                evidence = replace(evidence, failures=(difference.failure,))
                if FACTORS[difference.cause].provoked:
                    evidence = replace(evidence, failed_when_provoked=True)
                else:  # any plain run may draw such a value
                    evidence = replace(evidence, failed_elsewhere=True)
                    explanation = Explanation(notes=(FailedInProbe(),))
        elif has_only_passed and (second := leads.not_idempotent.get(test)):
            order = (*self.lab.suite.ending_with((), test), test)
            replay = self.lab.replays.of(order, second.conditions)
            explanation = Explanation(Cause.NOT_IDEMPOTENT, replay=replay)
            evidence = replace(evidence, failures=(second.failure,), failed_when_provoked=True)
        if explanation and test in leads.notes:
            explanation = replace(explanation, notes=(*explanation.notes, leads.notes[test]))
        return replace(evidence, explanation=explanation)

    def _diagnosed(self, evidence: Evidence, so_far: Explanation) -> Explanation:
        test, diagnosis = evidence.test, self.diagnosis
        if old := diagnosis.remembered.get(test):
            notes = tuple(dict.fromkeys((*old.notes, Remembered())))
            return replace(Explanation.of(old), notes=notes)
        if difference := diagnosis.proved.get(test):
            return self._proved(evidence, so_far, difference)
        return self._unexplained(evidence, so_far) if test in diagnosis.searched else so_far

    def _proved(
        self, evidence: Evidence, so_far: Explanation, difference: Difference
    ) -> Explanation:
        # The probe may have run another polluter than the one that is named.
        notes: list[Note] = [type(each)() for each in so_far.notes if isinstance(each, SeenInProbe)]
        notes += difference.notes
        if difference.cause == Cause.NONDETERMINISTIC:
            notes += _hints(evidence.failures[0])
        contact = contact_of(self.lab, evidence.test, difference.cause)
        return Explanation(
            difference.cause,
            difference.culprits,
            difference.state,
            difference.conditions,
            difference.where or nearest(contact.lines if contact else (), evidence.failures[0]),
            self._replay(evidence.test, difference),
            tuple(notes),
        )

    def _replay(self, test: str, difference: Difference) -> Replay:
        suite, replays, setup = self.lab.suite, self.lab.replays, difference.failing
        imports = suite.collected_files if setup.imports is None else setup.imports
        if not any(isinstance(each, NeedsImports) for each in difference.notes):
            # What the control collected too is no part of the failure.
            of_control = suite.files(difference.control.tests)
            imports = tuple(file for file in imports if file not in of_control)
        replay = replays.of(suite.ending_with(setup.tests, test), setup.conditions, imports)
        if difference.cause == Cause.LEFTOVER_FILES and difference.culprits:
            earlier = replays.of(suite.arrange(difference.culprits), setup.conditions)
            return replace(replay, earlier=earlier)
        return replay

    def _unexplained(self, evidence: Evidence, so_far: Explanation) -> Explanation:
        flaky, notes = self.diagnosis.searched[evidence.test], list(so_far.notes)
        smallest = flaky.smallest
        if flaky.test in self.diagnosis.cut_short:
            notes.append(CutShort(smallest.place + 1))
        elif flaky.reproduced:
            notes.append(Unsettled())
        else:
            notes.append(NeverAgain(len(flaky.alone)))
        if flaky.suspect_files:
            notes.append(SuspectFiles(flaky.suspect_files))
        replay = self.lab.replays.of([*smallest.before, flaky.test], smallest.conditions)
        return replace(so_far, replay=replay, notes=(*notes, *_hints(evidence.failures[0])))

    def _with_marker_notes(self, evidence: Evidence, explanation: Explanation) -> Explanation:
        traits, notes = self.lab.project.traits(evidence.test), list(explanation.notes)
        if traits.is_rerun_on_failure:
            notes.append(RerunMarker(explanation.cause not in _OUTLAST_A_RERUN))
        if not evidence.quarantined and not traits.takes_a_decorator:
            notes.append(Unmarkable())
        return replace(explanation, notes=tuple(dict.fromkeys(notes)))


def _explained_first(failures: tuple[Failure, ...], difference: Difference) -> tuple[Failure, ...]:
    """Another polluter may fail the same line in another way, and its error is not this one's."""
    if (proved := difference.failure) is None:
        return failures
    ordered = sorted(failures, key=lambda each: each.gist != proved.gist)
    if difference.cause == Cause.POLLUTED and ordered[0].gist != proved.gist:
        ordered.insert(0, proved)
    return tuple(ordered)


def _hints(failure: Failure) -> list[Note]:
    hint = hint_for(failure.message)
    return [Hint(hint)] if hint else []
