"""A chain of commits under a remote's refs/flakedetect/history, each with one file."""

from __future__ import annotations

import contextlib

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.git import Git, GitError

REF = "refs/flakedetect/history"
_FILE = "runs.json"
_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    # CI has no identity of its own, and a person's is not ours to publish.
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "flakedetect"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "flakedetect@invalid"),
}
# Whatever the user has configured, a fetch changes one ref of ours and brings whole files.
_ONLY_OUR_REF = (
    *("--no-write-fetch-head", "--refmap=", "--no-tags", "--no-prune"),
    *("--no-recurse-submodules", "--no-auto-gc", "--no-filter"),
)


class HistoryRef:
    """git runs in the checkout, since that is where CI systems put their credentials."""

    def __init__(self, folder: str, remote: str) -> None:
        self._git, self._folder, self.remote = Git(_VARIABLES), folder, remote
        try:
            remotes = self._run("remote").split()
        except GitError as error:
            raise GitError(f"sync needs a git checkout: {error}.") from error
        if remote not in remotes:
            other = f", or name another with --remote: {text.some(remotes)}" if remotes else ""
            raise GitError(f"There is no remote {remote!r}. Add it with `git remote add`{other}.")
        self._copy = f"refs/flakedetect/remotes/{remote}"

    def _run(self, *args: str, stdin: str = "") -> str:
        return self._git.run(self._folder, *args, stdin=stdin)

    def fetch(self) -> str | None:
        """The remote's newest commit, which is then here too. None if it has no history yet."""
        listed = map(str.split, self._run("ls-remote", "--", self.remote, REF).splitlines())
        tip = next((commit for commit, name in listed if name == REF), None)
        if tip is None or tip == self._git.commit_of(self._folder, self._copy):
            return tip
        try:
            self._run("fetch", "--quiet", *_ONLY_OUR_REF, "--", self.remote, f"+{REF}:{self._copy}")
        except GitError as error:
            if "unknown option" in str(error):
                raise GitError("sync needs git 2.29 or newer") from error
            raise
        return self._run("rev-parse", self._copy).strip()

    def files(self, tip: str | None) -> list[str]:
        """Oldest first. Raises ValueError if the chain is not one of ours."""
        if tip is None:
            return []
        commits = self._run("rev-list", "--reverse", "--first-parent", tip).split()
        wanted = "".join(f"{commit}:{_FILE}\n" for commit in commits)
        # Each file is one line, and follows the line that gives its type.
        lines = self._run("cat-file", "--batch=%(objecttype)", stdin=wanted).split("\n")[:-1]
        if not commits or lines[::2] != ["blob"] * len(commits):
            raise ValueError(f"a commit has no {_FILE} of one line")
        return lines[1::2]

    def push(self, file: str, parent: str | None, merged: str | None) -> None:
        """The remote takes it only if its ref is still at `merged`. No `parent` starts anew."""
        blob = self._run("hash-object", "-w", "--stdin", stdin=file).strip()
        tree = self._run("mktree", stdin=f"100644 blob {blob}\t{_FILE}\n").strip()
        parents = ("-p", parent) if parent else ()
        words = ("commit-tree", "--no-gpg-sign", *parents, "-m", "Add test runs", tree)
        commit = self._run(*words).strip()
        self._run(
            # A pre-push hook is meant for code, and may well run the tests again.
            *("push", "--quiet", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"),
            *(f"--force-with-lease={REF}:{merged or ''}", "--", self.remote, f"{commit}:{REF}"),
        )
        with contextlib.suppress(GitError):  # the copy only saves the next fetch
            self._run("update-ref", self._copy, commit)
