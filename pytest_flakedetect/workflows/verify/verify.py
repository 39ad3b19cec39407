"""`flakedetect verify`: does this change fix these flaky tests?"""

from __future__ import annotations

from pathlib import Path

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.changes import Changes
from pytest_flakedetect.checkout.vcs.git import Git, GitError
from pytest_flakedetect.checkout.vcs.outputs import is_source
from pytest_flakedetect.lab import patches
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.quarantine.policy import Policy
from pytest_flakedetect.workflows.verify import leftovers, scan
from pytest_flakedetect.workflows.verify.delivery import Origin
from pytest_flakedetect.workflows.verify.evidence import NOT_PROVEN, Verification
from pytest_flakedetect.workflows.verify.gate import Gate, Terms
from pytest_flakedetect.workflows.verify.log import VerificationLog


def verify(
    workspace: Workspace,
    log: VerificationLog,
    terms: Terms,
    base: str | None,
    patch_file: Path | None,
) -> tuple[Verification, list[str]]:
    """The change is the patch file, or else the working tree. Also gives the quarantined tests."""
    commit, before, after = _trees(workspace, terms, base, patch_file)
    if not patch_file and (
        dropped := leftovers.drop_untracked(workspace, before, after, terms.names)
    ):
        terms.say(
            f"left out of the change, as running the tests writes them: {text.some(dropped)}. "
            "To count one, `git add` it"
        )
    if not (patch := Patch.between(before, after)).files:
        tests = [scan.find_in_source(name, [after / workspace.prefix]) for name in terms.names]
        reason = f"nothing differs from {commit[:7]}. Name the unfixed code with --base"
        return Verification(NOT_PROVEN, tests, commit, patch.digest, [], [reason]), []
    gate = Gate(workspace, before, commit, terms, log.failures_of(terms.names))
    evidence = log.judge(gate, Origin.ELSEWHERE if patch_file else Origin.TREE, after)
    return evidence, [each.test for each in gate.baselines if each.finding.quarantined]


def scan_only(
    workspace: Workspace, terms: Terms, base: str | None, patch_file: Path | None, policy: Policy
) -> Verification:
    commit, before, after = _trees(workspace, terms, base, patch_file)
    return scan.scan_only(before, after, workspace.prefix, terms.names, commit, terms.allow, policy)


def _trees(
    workspace: Workspace, terms: Terms, base: str | None, patch_file: Path | None
) -> tuple[str, Path, Path]:
    """The base's commit, its tree, and the changed tree."""
    commit = workspace.origin.commit_of(base or "HEAD")
    if not base and not patch_file:
        commit = _branch_point(workspace, terms, commit) or commit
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


def _branch_point(workspace: Workspace, terms: Terms, head: str) -> str | None:
    """With nothing left to commit, the change is what the branch has committed."""
    top = str(workspace.origin.top)
    status, changes = Git().status(top), Changes(top)
    if status.changed or any(map(is_source, status.untracked)):
        return None
    if not (branch := changes.default_branch()):
        return None
    try:
        commit = changes.merge_base(branch)
    except GitError as error:
        terms.say(f"warning: {str(error).replace('--flake-base', '--base')}")
        return None
    if commit != head:
        terms.say(f"nothing is uncommitted, so the base is {commit[:7]}, where HEAD left {branch}")
    return commit
