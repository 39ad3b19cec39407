"""What differs between the working tree and the point where it left its base."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from pytest_flakedetect.checkout.vcs.git import Git, GitError
from pytest_flakedetect.checkout.vcs.worktree import Worktree

_HUNK = re.compile(r"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.M)
_USUAL_BRANCHES = ("origin/main", "origin/master", "main", "master")
_FETCH = (
    "Fetch the full history: `git fetch --unshallow`, or `fetch-depth: 0` for GitHub's checkout, "
    "`GIT_DEPTH: 0` on GitLab, `fetchDepth: 0` on Azure"
)
_REPORTS = (".xml", ".json", ".log", ".db", ".txt", ".md")
_DIFF = ("diff", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")


@dataclass(frozen=True)
class FileChange:
    path: Path
    is_new: bool = False
    lines: frozenset[int] = frozenset()  # added or edited, as numbered now
    cuts: frozenset[int] = frozenset()  # lines were deleted just after each of these


class Changes:
    def __init__(self, folder: str) -> None:
        self._git = Git()
        self.top = self._git.top(folder)

    def _run(self, *args: str) -> str:
        return self._git.run(self.top, *args)

    def commit_of(self, ref: str) -> str | None:
        return self._git.commit_of(self.top, ref)

    def default_branch(self) -> str | None:
        try:
            return self._run("symbolic-ref", "--short", "refs/remotes/origin/HEAD").strip()
        except GitError:
            return next(filter(self.commit_of, _USUAL_BRANCHES), None)

    def branch_name(self, ref: str) -> str | None:
        """The branch that a ref names, without its remote."""
        full = self._run("rev-parse", "--symbolic-full-name", ref).strip()
        found = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", full)
        return found[1] if found else None

    def base_ref(self, given: str | None, target_branch: str | None) -> str:
        names = [given, f"origin/{given}"] if given else []
        names = names or ([f"origin/{target_branch}", target_branch] if target_branch else [])
        ref = next(filter(self.commit_of, names), None) if names else self.default_branch()
        if ref is not None:
            return ref
        if self.commit_of("HEAD") is None:
            raise GitError("this checkout has no commit yet. Commit, or leave the option out.")
        wanted = given or target_branch
        problem = (
            f"git does not know the base {wanted!r}" if wanted else "no default branch is known"
        )
        advice = f"This clone is shallow. {_FETCH}" if self._is_shallow() else "Fetch it"
        raise GitError(f"{problem}. {advice}, or name another with --flake-base=REF.")

    def merge_base(self, ref: str) -> str:
        try:
            return self._run("merge-base", "HEAD", ref).strip()
        except GitError:
            if self._is_shallow():
                raise GitError(
                    f"this shallow clone has no merge base with {ref}. {_FETCH}."
                ) from None
            raise GitError(
                f"HEAD shares no commit with {ref}. Name another --flake-base."
            ) from None

    def _is_shallow(self) -> bool:
        return self._run("rev-parse", "--is-shallow-repository").strip() == "true"

    def since(self, commit: str) -> list[FileChange]:
        """Committed, uncommitted and untracked changes, less what tools and runs wrote."""
        fields = self._run(*_DIFF, "--name-status", "-z", commit, "--").split("\0")
        changes = [
            self._change(commit, name) if status == "M" else FileChange(Path(self.top, name), True)
            for status, name in zip(fields[::2], fields[1::2], strict=False)
        ]
        untracked = self._run("ls-files", "--others", "--exclude-standard", "-z").split("\0")
        tree = Worktree(self.top)
        inputs, visible = (
            tree.snapshot().digests,
            set(filter(tree.may_be_input, filter(None, untracked))),
        )
        new = [n for n in untracked if n in inputs or (n in visible and not n.endswith(_REPORTS))]
        return changes + [FileChange(Path(self.top, name), True) for name in new]

    def _change(self, commit: str, name: str) -> FileChange:
        lines: set[int] = set()
        cuts: set[int] = set()
        if name.endswith(".py"):
            diff = self._run(*_DIFF, "-U0", "--text", commit, "--", f":(literal){name}")
            for start, count in _HUNK.findall(diff):
                lines.update(range(int(start), int(start) + int(count or 1)))
                cuts.update([int(start)] if count == "0" else [])
        return FileChange(Path(self.top, name), False, frozenset(lines), frozenset(cuts))
