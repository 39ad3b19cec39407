"""flakedetect verify"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import click

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.provenance import Checkout
from pytest_flakedetect.cli.printing import echo_lines, say, write_text
from pytest_flakedetect.cli.project import Project, db_option, find_project, json_option
from pytest_flakedetect.cli.remembered import forget_option, with_remembered
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import HistoryError
from pytest_flakedetect.lab import patches
from pytest_flakedetect.lab.surroundings import Progress
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.model import Provenance, Trace
from pytest_flakedetect.paths import is_inside
from pytest_flakedetect.repairs.bandaids import KINDS
from pytest_flakedetect.reports import proof, wording
from pytest_flakedetect.reports.progress import LiveProgress
from pytest_flakedetect.workflows.verify import evidence as evidence_store
from pytest_flakedetect.workflows.verify import leftovers, scan
from pytest_flakedetect.workflows.verify.delivery import Delivery, Origin, note_written
from pytest_flakedetect.workflows.verify.evidence import NO_BAND_AID, VERIFIED, Verification
from pytest_flakedetect.workflows.verify.gate import DEFAULT_RUNS, Gate

runs_option = click.option(
    "--runs",
    type=click.IntRange(min=1),
    help=f"Reruns of the changed code. Default: {DEFAULT_RUNS}, or more for a rare failure.",
)
pytest_args_option = click.option(
    "--pytest-arg", "pytest_args", multiple=True, metavar="ARG", help="Pass to pytest. Repeatable."
)
markdown_option = click.option(
    "--markdown", "markdown_path", metavar="PATH", help="Also write the evidence as Markdown."
)
allow_option = click.option(
    "--allow",
    multiple=True,
    metavar="FILE:LINE|KIND",
    help=f"Accept the finding at this line, or all of one kind: {', '.join(KINDS)}. Repeatable.",
)


class VerificationLog:
    """The history, for a gate. Trouble with it is a warning, and never costs the verdict."""

    def __init__(self, project: Project, db: str | None, origin: Origin = Origin.ELSEWHERE) -> None:
        self.history = project.history(db)
        self._origin = origin
        self._last_run: str | None = None
        self._own = is_inside(self.history.path, str(project.root))
        self._checkout = Checkout(str(project.root), outputs=[self.history.path])

    @property
    def provenance(self) -> Provenance:
        repo = self._checkout.name.as_stored(self.history.repos, self._checkout.commit, self._own)
        return self._checkout.provenance(self.history.leftovers(repo), repo)

    def failures_of(self, names: Sequence[str]) -> list[Trace]:
        try:
            provenance = self.provenance
            known = self.history.known_tests(provenance.repo)
            tests = [test for test in sorted(known) if any(name in test for name in names)][:20]
            return [t for test in tests for t in self.history.failing_traces(provenance, test)]
        except HistoryError as error:
            say(f"warning: {error}")
            return []

    def judge(self, gate: Gate, candidate: Path) -> Verification:
        evidence = gate.judge(candidate)
        for baseline in gate.baselines:
            if sentence := wording.cause_sentence(baseline.finding):
                evidence.causes[baseline.test] = sentence
        diagnoses = [baseline.finding for baseline in gate.baselines if baseline.failing]
        patch = patches.Patch.between(gate.base, candidate, evidence.files)
        details = Delivery.of_patch(self._origin, patch, gate.workspace.prefix).details()
        self._last_run = None
        try:
            self._last_run = evidence_store.store(
                self.history, self.provenance, evidence, diagnoses, details
            )
        except HistoryError as error:
            say(f"warning: {error}")
        return evidence

    def note_written(self) -> None:
        """The patch that was judged last is now in the checkout."""
        try:
            if self._last_run:
                with self.history:
                    note_written(self.history, self._last_run)
        except HistoryError as error:
            say(f"warning: {error}")


def indented_progress() -> Progress:
    """For the work of a lab, under the line that says what the work is for."""

    def write(line: str) -> None:
        say(f"  {line.strip().removeprefix('flakedetect: ')}")

    return LiveProgress(write, is_terminal=False, width=0)


def from_rootdir(name: str, project: Project) -> str:
    """An id whose path was typed from a subfolder, as pytest spells it."""
    file, colons, rest = name.partition("::")
    path = Path(os.path.realpath(file))
    # Unlike Path.is_file, this takes a name that is too long for a file.
    if os.path.isfile(path) and path.is_relative_to(project.root.resolve()):
        return path.relative_to(project.root.resolve()).as_posix() + colons + rest
    return name


def allowances(given: Collection[str], project: Project) -> list[str]:
    """Kinds, and places spelled as findings spell them."""
    allow = []
    for each in given:
        if place := re.fullmatch(r"(.+):([0-9]{1,9})", each):
            file = from_rootdir(place[1], project).replace("\\", "/").removeprefix("./")
            allow.append(f"{file}:{int(place[2])}")
        elif each in KINDS:
            allow.append(each)
        else:
            raise InputError(
                f"--allow takes a finding's FILE:LINE, or one of {', '.join(KINDS)}; not {each!r}."
            )
    return allow


def advise_on_allowances(evidence: Verification, allow: Collection[str]) -> None:
    for place in sorted({*allow} - {*KINDS, *map(scan.place_of, evidence.allowed)}):
        say(f"warning: --allow {place} accepts nothing, as the scan has no finding at that line")
    if evidence.band_aids:
        place = text.one_line(scan.place_of(evidence.band_aids[0]))
        say(f"to accept a finding that you have checked, name its line: --allow {place}")


def _candidate(workspace: Workspace, base: Path, patch_file: Path | None) -> Path:
    if not patch_file:
        return workspace.working_tree()
    patches.apply_file(patch_file, tree := workspace.copy_of(base))
    return tree


def _drop_leftovers(workspace: Workspace, base: Path, tree: Path, names: Sequence[str]) -> None:
    if dropped := leftovers.drop_untracked(workspace, base, tree, names):
        say(
            f"left out of the change, as running the tests writes them: {text.some(dropped)}. "
            "To count one, `git add` it"
        )


@click.command()
@click.argument("tests", nargs=-1)
@click.option("--base", default="HEAD", show_default=True, metavar="REF", help="The unfixed code.")
@runs_option
@allow_option
@click.option(
    "--scan-only",
    is_flag=True,
    help="Only look for band-aids, and run no test. TESTS are then optional. Exits with 0 if none.",
)
@click.option(
    "--patch",
    "patch_file",
    type=click.Path(path_type=Path),
    help="Judge the base with this diff applied, instead of the working tree.",
)
@pytest_args_option
@forget_option
@markdown_option
@db_option
@json_option
def verify(
    tests: tuple[str, ...],
    base: str,
    runs: int | None,
    allow: Collection[str],
    scan_only: bool,
    patch_file: Path | None,
    pytest_args: tuple[str, ...],
    forget: bool,
    markdown_path: str | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Prove that the working tree fixes flaky TESTS. Only `verified` exits with 0."""
    if not tests and not scan_only:
        raise click.UsageError("Name the flaky TESTS, or use --scan-only.")
    project = find_project()
    allow = allowances(allow, project)
    names = [from_rootdir(test, project) for test in tests]
    ledger = VerificationLog(project, db, Origin.ELSEWHERE if patch_file else Origin.TREE)
    options = with_remembered(ledger.history, names, pytest_args, forget or scan_only)
    with ledger.history, Workspace(project.root, options, indented_progress()) as workspace:
        commit = workspace.origin.commit_of(base)
        if not patch_file and (fork := workspace.origin.fork_point(commit)):
            say(
                f"warning: {base} has commits that this checkout lacks, so their work counts as "
                f"undone by the change. Merge them, or use --base {fork[:12]}"
            )
        before = workspace.commit_tree(commit)
        candidate = _candidate(workspace, before, patch_file)
        if scan_only:
            evidence = scan.scan_only(before, candidate, workspace.prefix, names, commit, allow)
        else:
            if not patch_file:
                _drop_leftovers(workspace, before, candidate, names)
            traces = ledger.failures_of(names)
            gate = Gate(
                workspace,
                before,
                names,
                commit=commit,
                traces=traces,
                runs=runs,
                allow=allow,
                say=say,
            )
            evidence = ledger.judge(gate, candidate)
    if as_json:
        click.echo(json.dumps(evidence.to_json(), indent=1))
    else:
        echo_lines(proof.lines(evidence))
    if markdown_path:
        write_text(markdown_path, proof.to_markdown(evidence))
    advise_on_allowances(evidence, allow)
    raise SystemExit(0 if evidence.verdict in (VERIFIED, NO_BAND_AID) else 1)
