"""The commits between two others."""

from __future__ import annotations

from pathlib import Path

from pytest_flakedetect.checkout.vcs.git import Git, GitError


class Ancestry:
    def __init__(self, folder: Path, good: str, bad: str) -> None:
        self._git = Git()
        self._top = self._git.top(str(folder))
        self.good, self.bad = self._commit_of(good), self._commit_of(bad)
        if self.good == self.bad or self._run("rev-list", "-1", f"{self.bad}..{self.good}"):
            raise GitError(
                f"{good} is not an ancestor of {bad}. Give --good an earlier commit, such as the "
                "one that `git merge-base` prints. In a shallow clone, fetch more first."
            )
        order = ("--parents", "--topo-order", "--reverse")
        lines = self._run("rev-list", *order, f"{self.good}..{self.bad}").splitlines()
        # From the good commit to the bad one, parents first.
        self.parents = {commit: own for commit, *own in map(str.split, [self.good, *lines])}

    def _run(self, *args: str) -> str:
        return self._git.run(self._top, *args).strip()

    def _commit_of(self, ref: str) -> str:
        if (commit := self._git.commit_of(self._top, ref)) is None:
            raise GitError(f"git does not know {ref!r}. Fetch it, or name another commit.")
        return commit

    def title(self, commit: str) -> str:
        return self._run("log", "-1", "--no-show-signature", "--format=%h %s", commit, "--")
