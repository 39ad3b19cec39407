"""`flakedetect verify`: does this change fix these flaky tests?"""

from __future__ import annotations

from pathlib import Path

from pytest_flakedetect import text
from pytest_flakedetect.lab import patches
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.workflows.verify import leftovers, scan
from pytest_flakedetect.workflows.verify.delivery import Origin
from pytest_flakedetect.workflows.verify.evidence import Verification
from pytest_flakedetect.workflows.verify.gate import Gate, Terms
from pytest_flakedetect.workflows.verify.log import VerificationLog


def verify(
    workspace: Workspace, log: VerificationLog, terms: Terms, base: str, patch_file: Path | None
) -> Verification:
    """The change is the patch file, or else the working tree."""
    commit, before, after = _trees(workspace, terms, base, patch_file)
    if not patch_file and (
        dropped := leftovers.drop_untracked(workspace, before, after, terms.names)
    ):
        terms.say(
            f"left out of the change, as running the tests writes them: {text.some(dropped)}. "
            "To count one, `git add` it"
        )
    gate = Gate(workspace, before, commit, terms, log.failures_of(terms.names))
    return log.judge(gate, Origin.ELSEWHERE if patch_file else Origin.TREE, after)


def scan_only(
    workspace: Workspace, terms: Terms, base: str, patch_file: Path | None
) -> Verification:
    commit, before, after = _trees(workspace, terms, base, patch_file)
    return scan.scan_only(before, after, workspace.prefix, terms.names, commit, terms.allow)


def _trees(
    workspace: Workspace, terms: Terms, base: str, patch_file: Path | None
) -> tuple[str, Path, Path]:
    """The base's commit, its tree, and the changed tree."""
    commit = workspace.origin.commit_of(base)
    before = workspace.commit_tree(commit)
    if patch_file:
        patches.apply_file(patch_file, after := workspace.copy_of(before))
        return commit, before, after
    if fork := workspace.origin.fork_point(commit):
        terms.say(
            f"warning: {base} has commits that this checkout lacks, so their work counts as "
            f"undone by the change. Merge them, or use --base {fork[:12]}"
        )
    return commit, before, workspace.working_tree()
