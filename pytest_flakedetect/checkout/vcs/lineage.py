"""Which runs bear on a checkout: those of its branch, and of the commits that it builds on."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from pytest_flakedetect.checkout.vcs.changes import Changes
from pytest_flakedetect.checkout.vcs.ci import current_build
from pytest_flakedetect.checkout.vcs.git import Git, GitError

USUAL_TRUNKS = ("main", "master")


class Ran(Protocol):
    """Where a run took place."""

    @property
    def branch(self) -> str | None: ...

    @property
    def commit(self) -> str | None: ...

    @property
    def fingerprint(self) -> str: ...


@dataclass(frozen=True)
class Lineage:
    """A commit that git does not know, as in a shallow clone, is in none of the sets."""

    branch: str | None
    trunks: frozenset[str]  # the default branch, and a pull request's target
    ancestors: frozenset[str]  # of HEAD, which is among them
    elsewhere: frozenset[str] = frozenset()
    head: str | None = None
    own: frozenset[str] | None = None  # the commits that no trunk has; None on a trunk

    def includes(self, run: Ran) -> bool:
        if run.branch is not None and run.branch == self.branch:
            return True  # whatever its commit, which a rebase may have replaced
        if run.branch is None or run.branch in self.trunks:
            return run.commit not in self.elsewhere
        # What was uncommitted on another branch is that branch's work, even on a commit of ours.
        return not run.fingerprint and run.commit in self.ancestors

    def has_change(self, run: Ran) -> bool:
        """Whether an included run had work at hand in it: this branch's, or uncommitted."""
        if run.fingerprint and run.commit == self.head:
            return True
        if self.own is None:
            return False
        is_inherited = not run.fingerprint and run.commit in self.ancestors
        return run.commit in self.own or (run.branch == self.branch and not is_inherited)


def lineage_of(root: str, commits: Collection[str]) -> Lineage | None:
    """`commits` are those that the runs name. None where git has no HEAD to go by."""
    git = Git({"GIT_NO_LAZY_FETCH": "1"})  # or a partial clone would fetch each that it lacks

    def ask(*args: str, lines: Collection[str] = ()) -> list[str]:
        return git.run(root, *args, stdin="".join(f"{line}\n" for line in lines)).splitlines()

    build = current_build()
    try:
        shallow, head, ref = ask(
            "rev-parse", "--is-shallow-repository", "HEAD", "--symbolic-full-name", "HEAD"
        )
        changes = Changes(root)
        default = changes.default_branch()
        named = [default and changes.branch_name(default), build.target_branch]
        names = [name for name in commits if re.fullmatch("[0-9a-fA-F]{7,64}", name)]
        found = ask("cat-file", "--batch-check", lines=[f"{name}^{{commit}}" for name in names])
        pairs = zip(names, map(str.split, found), strict=True)
        known = {name: words[0] for name, words in pairs if words[1] == "commit"}
        not_ours = set(ask("rev-list", "--stdin", lines=[*known.values(), f"^{head}"]))
        branch = ref.removeprefix("refs/heads/") if ref != "HEAD" else build.branch
        trunks = frozenset(filter(None, named)) or frozenset(USUAL_TRUNKS)
        own = None
        if default and branch not in trunks:
            # The local trunk may be ahead of the remote's, or behind it.
            refs = [f"{place}{name}" for name in trunks for place in ("", "origin/")]
            bases = [f"^{commit}" for commit in map(changes.commit_of, refs) if commit]
            own = frozenset(ask("rev-list", "--stdin", lines=[head, *bases]))
    except (GitError, ValueError):
        return None
    beside = frozenset(name for name, commit in known.items() if commit in not_ours)
    # In a shallow clone, a commit that seems to lie elsewhere may lie behind the cut.
    elsewhere = frozenset() if shallow == "true" else beside
    return Lineage(branch, trunks, frozenset(known) - beside, elsewhere, head, own)
