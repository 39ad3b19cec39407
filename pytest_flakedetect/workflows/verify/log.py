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
MOST_RUNS = 10  # that are read for an earlier diagnosis
_DIAGNOSING = ("detect", "why", evidence_store.RUN_KIND)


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
        self._runs: dict[str, str] = {}  # by the digest of the patch that each judged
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

    def found_on_other_code(self, names: Sequence[str]) -> list[Finding]:
        """The latest diagnosis of each such test, unless it is of the code as it is now."""
        latest: dict[str, Finding | None] = {}
        try:
            now = self.provenance
            runs = [run for run in self.history.runs() if run.provenance.repo == now.repo]
            for run in [run for run in runs if run.kind in _DIAGNOSING][-MOST_RUNS:]:
                for finding in self.history.findings(run.uid):
                    if finding.cause and any(name in finding.test for name in names):
                        latest[finding.test] = None if run.provenance.code == now.code else finding
        except HistoryError as error:
            self._say(f"warning: {error}")
        return list(filter(None, latest.values()))

    def judge(self, gate: Gate, origin: Origin, candidate: Path) -> Verification:
        evidence = gate.judge(candidate)
        for baseline in gate.baselines:
            if sentence := self._describe(baseline.finding):
                evidence.causes[baseline.test] = sentence
        diagnoses = [baseline.finding for baseline in gate.baselines if baseline.failing]
        patch = Patch.between(gate.base, candidate, evidence.files)
        details = Delivery.of_patch(origin, patch, gate.workspace.prefix).details()
        try:
            self._runs[evidence.patch_digest] = evidence_store.store(
                self.history, self.provenance, evidence, diagnoses, details
            )
        except HistoryError as error:
            self._say(f"warning: {error}")
        return evidence

    def note_written(self, patch: Patch) -> None:
        """This patch, which was judged, is now in the checkout."""
        try:
            if run := self._runs.get(patch.digest):
                with self.history:
                    note_written(self.history, run)
        except HistoryError as error:
            self._say(f"warning: {error}")
