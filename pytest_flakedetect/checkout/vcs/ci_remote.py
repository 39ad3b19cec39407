"""What a CI job does with its remote: fetch the base, and push a diff as a branch."""

from __future__ import annotations

import os
import tempfile

from pytest_flakedetect.checkout.vcs.branches import REMOTE
from pytest_flakedetect.checkout.vcs.git import Git

_NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}


def fetch_base(folder: str, branch: str) -> None:
    """CI checks out one commit by default, and then there is no merge base."""
    git, ref = Git(_NO_PROMPT), f"refs/remotes/{REMOTE}/{branch}"
    shallow = git.run(folder, "rev-parse", "--is-shallow-repository").strip() == "true"
    if shallow or git.commit_of(folder, ref) is None:
        options = ["--quiet", "--no-tags", "--no-recurse-submodules", *["--unshallow"] * shallow]
        git.run(folder, "fetch", *options, REMOTE, f"+refs/heads/{branch}:{ref}")


def push_diff(folder: str, diff: str, branch: str, message: str, author: tuple[str, str]) -> None:
    """Commit the diff on HEAD, apart from the index and the files. No branch is ever moved."""
    top, ref = Git().top(folder), f"refs/heads/{branch}"
    identity = {
        f"GIT_{role}_{field}": value
        for role in ("AUTHOR", "COMMITTER")
        for field, value in zip(("NAME", "EMAIL"), author, strict=True)
    }
    with tempfile.TemporaryDirectory() as scratch:
        git = Git({"GIT_INDEX_FILE": os.path.join(scratch, "index"), **identity, **_NO_PROMPT})
        if git.run(top, "ls-remote", REMOTE, ref):
            return
        git.run(top, "read-tree", "HEAD")
        git.run(top, "apply", "--cached", "--whitespace=nowarn", stdin=diff)
        tree = git.run(top, "write-tree").strip()
        commit = git.run(top, "commit-tree", tree, "-p", "HEAD", "-m", message).strip()
        git.run(top, "push", "--quiet", "--no-follow-tags", REMOTE, f"{commit}:{ref}")
