"""What `verify`, `fix` and `bisect` read from the history and add to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_flakedetect.checkout.vcs.provenance import Checkout
from pytest_flakedetect.history import History, HistoryError
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.model import Finding, Provenance, Trace
from pytest_flakedetect.paths import is_inside
from pytest_flakedetect.workflows.verify import evidence as evidence_store
from pytest_flakedetect.workflows.verify.delivery import Delivery, Origin, note_written
from pytest_flakedetect.workflows.verify.evidence import Verification
from pytest_flakedetect.workflows.verify.gate import Gate

MOST_TESTS = 20  # that one name may stand for


class VerificationLog:
    """Trouble with the history is a warning, and never costs the verdict."""

    def __init__(
        self,
        history: History,
        root: Path,
        say: Callable[[str], None],
        describe: Callable[[Finding], str | None],
    ) -> None:
        """`describe` puts a finding's cause into the sentence that is stored."""
        self.history = history
        self._say = say
        self._describe = describe
        self._last_run: str | None = None
        self._own = is_inside(history.path, str(root))
        self._checkout = Checkout(str(root), outputs=[history.path])

    @property
    def provenance(self) -> Provenance:
        repo = self._checkout.name.as_stored(self.history.repos, self._checkout.commit, self._own)
        return self._checkout.provenance(self.history.leftovers(repo), repo)

    def failures_of(self, names: Sequence[str]) -> list[Trace]:
        try:
            provenance = self.provenance
            known = sorted(self.history.known_tests(provenance.repo))
            tests = [test for test in known if any(name in test for name in names)][:MOST_TESTS]
            return [t for test in tests for t in self.history.failing_traces(provenance, test)]
        except HistoryError as error:
            self._say(f"warning: {error}")
            return []

    def judge(self, gate: Gate, origin: Origin, candidate: Path) -> Verification:
        evidence = gate.judge(candidate)
        for baseline in gate.baselines:
            if sentence := self._describe(baseline.finding):
                evidence.causes[baseline.test] = sentence
        diagnoses = [baseline.finding for baseline in gate.baselines if baseline.failing]
        patch = Patch.between(gate.base, candidate, evidence.files)
        details = Delivery.of_patch(origin, patch, gate.workspace.prefix).details()
        self._last_run = None
        try:
            self._last_run = evidence_store.store(
                self.history, self.provenance, evidence, diagnoses, details
            )
        except HistoryError as error:
            self._say(f"warning: {error}")
        return evidence

    def note_written(self) -> None:
        """The patch that was judged last is now in the checkout."""
        try:
            if self._last_run:
                with self.history:
                    note_written(self.history, self._last_run)
        except HistoryError as error:
            self._say(f"warning: {error}")
