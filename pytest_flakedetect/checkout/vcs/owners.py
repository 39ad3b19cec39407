"""Who owns a file, and when it changed. Where git cannot say, the answer is empty."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import date, datetime, timezone
from functools import cache, cached_property
from pathlib import Path

from pytest_flakedetect.checkout.vcs.codeowners import read_rules
from pytest_flakedetect.checkout.vcs.git import Git, GitError

_MARKER_LINES = "quarantine|until|[0-9]{4}-[0-9]{2}-[0-9]{2}"
_VERSIONS_READ = 50


class Authorship:
    """Paths start at `root`, which may lie below the top of the checkout."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._git = Git()
        self._ask = cache(self._run)

    def code_owners(self, path: str) -> str | None:
        top, owners_of = self._rules
        name = Path(os.path.relpath(os.path.join(os.path.realpath(self._root), path), top))
        return " ".join(owners_of(name.as_posix())) or None

    def last_author(self, path: str) -> str | None:
        return self._log("-1", "--format=%aN", "--", path).strip() or None

    def marker_edits(self, path: str) -> Iterator[tuple[date, bytes]]:
        """The file after each commit that may have touched a marker, newest first."""
        options = (f"-{_VERSIONS_READ}", "--format=%H %at", "--no-patch", f"-G{_MARKER_LINES}")
        for line in self._log(*options, "--", path).splitlines():
            commit, seconds = line.split()
            day = datetime.fromtimestamp(int(seconds), timezone.utc).date()
            yield day, os.fsencode(self._ask("cat-file", "blob", f"{commit}:./{path}"))

    def changes_between(
        self, pairs: Collection[tuple[str, str]]
    ) -> dict[tuple[str, str], set[str]]:
        """The files that differ from one commit to another, where this checkout has both."""
        names = sorted({name for pair in pairs for name in pair if _is_sha(name)})
        found = self._feed([f"{name}^{{tree}}" for name in names], "cat-file", "--batch-check")
        trees = {
            name: line.split()[0]
            for name, line in zip(names, found.splitlines(), strict=False)
            if line.split()[1] == "tree"
        }
        asked = {
            pair: f"{trees[pair[0]]} {trees[pair[1]]}" for pair in pairs if {*pair} <= trees.keys()
        }
        options = ("--stdin", "-r", "-z", "--name-only", "--relative", "--diff-filter=M")
        output = self._feed(sorted(set(asked.values())), "diff-tree", *options)
        # Git repeats each question on a line of its own, and then gives the files.
        parts = re.split(r"([0-9a-f]{40,64} [0-9a-f]{40,64})\n", output)
        files = {
            key: set(text.split("\0")) for key, text in zip(parts[1::2], parts[2::2], strict=True)
        }
        return {pair: files.get(question, set()) for pair, question in asked.items()}

    @cached_property
    def _rules(self) -> tuple[str, Callable[[str], list[str]]]:
        top = os.path.realpath(self._root)
        with suppress(GitError):
            top = self._git.top(self._root)
        return top, read_rules(top, self._git.origin(top))

    def _log(self, *args: str) -> str:
        return self._ask("--literal-pathspecs", "log", "--no-show-signature", *args)

    def _run(self, *args: str) -> str:
        try:
            return self._git.run(self._root, *args)
        except GitError:
            return ""

    def _feed(self, lines: list[str], *args: str) -> str:
        if not lines:
            return ""
        # In a partial clone, git would fetch each commit that it lacks.
        git = Git({"GIT_NO_LAZY_FETCH": "1"})
        try:
            return git.run(self._root, *args, stdin="".join(f"{line}\n" for line in lines))
        except GitError:
            return ""


def _is_sha(name: str) -> bool:
    return re.fullmatch(r"[0-9a-fA-F]{7,64}", name) is not None
