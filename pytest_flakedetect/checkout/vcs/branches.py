"""Put a patch on a new branch of the remote. The working tree, index and stash are only read."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from pytest_flakedetect.checkout.vcs.git import Git, GitError
from pytest_flakedetect.checkout.vcs.worktree import Worktree

REMOTE = "origin"
Files = Mapping[str, tuple[bytes | None, bytes | None]]  # before and after


def ignored_in_copy(top: Path, copy: Path) -> set[str]:
    """The files of a copy that the checkout at `top` would ignore."""
    git = Git()
    repository = git.run(str(top), "rev-parse", "--absolute-git-dir").rstrip("\r\n")
    listing = Git({"GIT_DIR": repository, "GIT_WORK_TREE": str(copy)}).run(
        str(copy), "ls-files", "-z", "--others", "--ignored", "--exclude-standard"
    )
    return set(filter(None, listing.split("\0")))


class Brancher:
    """Making one checks that the checkout is a commit of the remote's `base`, and nothing more."""

    def __init__(self, root: Path, base: str | None) -> None:
        self._git = Git({"GIT_TERMINAL_PROMPT": "0"})
        try:
            self._top = self._git.top(str(root))
        except GitError as error:
            raise GitError(f"--pr needs a git checkout: {error}.") from error
        status = self._git.status(self._top)
        base = base or status.branch
        if not status.commit:
            raise GitError("--pr needs a commit to build on. Commit and push the project first.")
        if not base:
            raise GitError("HEAD is on no branch. Name the pull request's base with --pr-base.")
        if not self._git.origin(self._top):
            raise GitError(f"--pr pushes to the remote {REMOTE}. Add it with `git remote add`.")
        self.head, self.base = status.commit, base
        self._require_unchanged()
        self._require_pushed()

    def _run(self, *args: str) -> str:
        return self._git.run(self._top, *args).strip()

    def _require_unchanged(self) -> None:
        status = self._git.status(self._top)
        if status.commit != self.head:
            raise GitError("HEAD moved while the patch was being verified. Run this again.")
        inputs = Worktree(self._top).snapshot().digests
        untracked = [name for name in status.untracked if name in inputs]
        if names := status.changed + untracked:
            shown = ", ".join(map(repr, names[:5])) + (" and more" if names[5:] else "")
            raise GitError(
                f"The verdict would rest on uncommitted changes that a pull request lacks: "
                f"{shown}. Commit and push, stash or ignore them, or leave out --pr."
            )

    def _remote_tip(self, branch: str) -> str | None:
        try:
            listing = self._run("ls-remote", REMOTE, f"refs/heads/{branch}")
        except GitError as error:
            raise GitError(f"Cannot read {REMOTE}: {error}. Check its URL and access.") from error
        return listing.partition("\t")[0] or None

    def _require_pushed(self) -> None:
        """Or the pull request would publish commits that nobody asked to publish."""
        if tip := self._remote_tip(self.base):
            for known in (tip, f"refs/remotes/{REMOTE}/{self.base}"):
                with contextlib.suppress(GitError):
                    self._run("merge-base", "--is-ancestor", self.head, known)
                    return
        raise GitError(
            f"Commit {self.head[:7]} is not on {REMOTE}/{self.base}, so a pull request would carry "
            "more than the patch. Push or fetch that branch, or name another with --pr-base."
        )

    def push(self, files: Files, stem: str, message: str) -> str:
        """Return the branch's name. One that an earlier call pushed is used again, never moved."""
        self._require_unchanged()
        tree = self._tree_with(files)
        branch = f"{stem}-{tree[:8]}"
        if tip := self._remote_tip(branch):
            with contextlib.suppress(GitError):
                if self._run("rev-parse", f"{tip}^{{tree}}", f"{tip}^").split() == [
                    tree,
                    self.head,
                ]:
                    return branch
            raise GitError(f"{REMOTE} already has a branch {branch}. Fetch, merge or delete it.")
        try:
            commit = self._run("commit-tree", tree, "-p", self.head, "-m", message)
        except GitError as error:
            raise GitError(f"Cannot commit: {error}. Set user.name and user.email.") from error
        try:
            self._run(
                "push", "--quiet", "--no-follow-tags", REMOTE, f"{commit}:refs/heads/{branch}"
            )
        except GitError as error:
            raise GitError(f"Cannot push {branch}: {error}. Check your access.") from error
        return branch

    def _tree_with(self, files: Files) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            git = Git({"GIT_INDEX_FILE": os.path.join(scratch, "index")})
            whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
            git.run(self._top, *whole, "read-tree", self.head)
            for name, (old, new) in files.items():
                mode, conversion = self._stored_as(name, old, scratch)
                words = ["--force-remove", "--", name]
                if new is not None:
                    blob = self._blob(new, scratch, "-w", conversion)
                    words = ["--add", "--cacheinfo", mode, blob, name]
                git.run(self._top, *whole, "update-index", *words)
            return git.run(self._top, *whole, "write-tree").strip()

    def _stored_as(self, name: str, old: bytes | None, scratch: str) -> tuple[str, str]:
        """The file's mode, and the conversion, if any, by which its bytes became HEAD's."""
        entry = self._run("--literal-pathspecs", "ls-tree", self.head, "--", name).split()
        if old is None and not entry:
            return "100644", f"--path={name}"
        if old is not None and entry:
            for conversion in ("--no-filters", f"--path={name}"):
                if self._blob(old, scratch, conversion) == entry[2]:
                    return entry[0], conversion
        raise GitError(f"{name!r} is not as in HEAD. Commit and push it, or use --apply instead.")

    def _blob(self, data: bytes, scratch: str, *options: str) -> str:
        Path(scratch, "blob").write_bytes(data)
        return self._run("hash-object", *options, os.path.join(scratch, "blob"))
