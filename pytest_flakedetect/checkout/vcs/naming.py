"""What a repository and a commit are called, so that pytest runs and imports agree."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect.checkout.vcs.ci import current_build
from pytest_flakedetect.checkout.vcs.git import Git, GitError, hosted_name
from pytest_flakedetect.checkout.vcs.top import top_of
from pytest_flakedetect.checkout.vcs.worktree import Worktree
from pytest_flakedetect.errors import InputError

_SHORTEST_ABBREVIATION, _FULL_SHA = 7, 40


class RepoName(NamedTuple):
    name: str
    is_guess: bool  # taken from a folder, which may be renamed

    def as_stored(
        self, repos: Callable[[str | None], list[str]], commit: str | None, own_history: bool
    ) -> str:
        """The name under which a history knows this project, which may have moved since.

        `repos` is `History.repos`, and `own_history` says that it lies inside the project.
        """
        known = repos(None)
        if not known or self.name in known:
            return self.name
        if len(known) == 1 and own_history:
            return known[0]
        return next(iter(repos(commit)), self.name) if self.is_guess and commit else self.name


def repo_name(tree: Worktree) -> RepoName:
    """By CI variables, else the origin remote, else the folder."""
    if remote := current_build().repo:
        return RepoName(hosted_name(remote) or remote, is_guess=False)
    origin = None if tree.git_trouble else tree.git.origin(tree.top)
    if origin and (name := hosted_name(origin)):
        return RepoName(name, is_guess=False)
    folder = (origin or tree.top).rstrip("/\\").removesuffix(".git").rstrip("/\\")
    return RepoName(os.path.basename(folder) or "project", is_guess=True)


def project_name(root: str | Path) -> str | None:
    """A rootdir's folder within its checkout: "." at the top, and None outside any."""
    folder = Path(os.path.realpath(root))
    top = top_of(folder)
    return folder.relative_to(top).as_posix() if (top / ".git").exists() else None


def branch_at(root: str, commit: str) -> str | None:
    """The branch that is checked out, if this commit is its newest."""
    try:
        head, ref = Git().run(root, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split()
    except (GitError, ValueError):
        return None
    return ref.removeprefix("refs/heads/") if head == commit and ref != "HEAD" else None


def hosted_as_stored(name: str, known: Sequence[str], adopt_folder: bool) -> str:
    """Which of a history's repositories a host's "owner/name" means, else that name itself.

    Hosts ignore case. `adopt_folder` also matches a lone one that was recorded without a remote.
    Stricter than `as_stored`, because the name may be that of any repository, not this checkout's.
    """
    if name in known:
        return name
    if adopt_folder and len(known) == 1 and "/" not in known[0]:
        return known[0]
    return next((other for other in known if other.lower() == name.lower()), name)


def commit_named(root: str, given: str) -> str:
    """The full id for a --commit that the checkout knows. Any other stays as it is given.

    Stored as typed, a short id would be a commit of its own, and every HEAD would be the same one.
    """
    if re.fullmatch("[0-9a-fA-F]*", given):
        if len(given) == _FULL_SHA:
            return given.lower()
        if len(given) < _SHORTEST_ABBREVIATION:  # it could match by chance
            return given
    commit = Git().commit_of(root, given)
    if commit is None and re.fullmatch(r"HEAD([~^]\d*)*", given):
        refusal = Git().refusal(root)
        problem = (
            f"cannot be looked up.{refusal} Or give"
            if refusal
            else f"names no commit in {root}. Give"
        )
        raise InputError(f"--commit {given} {problem} the commit's SHA.")
    return commit or given
