"""Notice that someone changed the code during a run, even if they then changed it back.

A file's times show that it was written, but not by whom. What the tests write, they write each
time they run, so the first few passes through the suite tell their files from a person's.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from contextlib import suppress

from pytest_flakedetect.checkout.vcs.git import GitError
from pytest_flakedetect.checkout.vcs.outputs import Leftovers, is_source
from pytest_flakedetect.checkout.vcs.provenance import Checkout

# Stands in a leftover's digests for a source file that the last run saw rewritten as it was.
REWRITTEN = ("rewritten", "rewritten")
PASSES_TO_COMPARE = 3

Stamp = tuple[int, int, int, int]


class EditWatch:
    def __init__(self, checkout: Checkout, began: float | None = None) -> None:
        """What has been written since `began` is the work of the run's own start-up."""
        self._checkout = checkout
        self._top = checkout.tree.top
        self._first = self._latest = self._stamps(checkout.code_files())
        self._generated = {
            path
            for path, stamp in self._first.items()
            if began and stamp and stamp[-1] > began * 1e9
        }
        self._heads = self._stamps(self._files_of_head())
        self._passes: list[set[str]] = []  # what was written during each
        self._seen_edited: set[str] = set()

    def note_pass(self) -> None:
        """Every test has run once more."""
        if len(self._passes) < PASSES_TO_COMPARE:
            earlier, self._latest = self._latest, self._stamps(self._first)
            self._passes.append(written := _differing(earlier, self._latest))
            if any(map(is_source, written - self._generated)):
                self._seen_edited.update(self._checkout.aftermath({}).edited)

    def edits(self, leftovers: Leftovers) -> tuple[list[str], list[str]]:
        """What a person changed, and the source files that were rewritten as they were."""
        written = _differing(self._first, self._stamps(self._first)) - self._generated
        if not written:
            return [], []
        restored = written - self._checkout.changed_files()
        rewritten = sorted(filter(is_source, restored))
        if len(self._passes) > 1:
            written -= set.intersection(*self._passes)
        git_moved = self._stamps(self._heads) != self._heads

        def is_edit(path: str) -> bool:
            if git_moved and path in restored:
                return True
            if is_source(path):
                return len(self._passes) > 1 or leftovers.get(path) != REWRITTEN
            if not self._passes:
                return False
            if path in self._passes[0] and (len(self._passes) == 1 or path not in restored):
                return False  # a test may write a data file only when it finds it out of date
            return self._checkout.may_be_read(path)

        return sorted({*filter(is_edit, written), *self._seen_edited}), rewritten

    def _files_of_head(self) -> list[str]:
        """git writes to one of them at each switch, reset and stash."""
        with suppress(GitError):
            words = ("rev-parse", "--git-path", "HEAD", "--git-path", "logs/HEAD")
            return self._checkout.tree.git.run(self._top, *words).splitlines()
        return []

    def _stamps(self, paths: Iterable[str]) -> dict[str, Stamp | None]:
        return {path: _stamp(os.path.join(self._top, path)) for path in paths}


def marks(leftovers: Leftovers, rewritten: Collection[str]) -> dict[str, tuple[str, str]]:
    """The leftovers, with the files that this run saw rewritten in place of the last run's."""
    others = {path: digests for path, digests in leftovers.items() if digests != REWRITTEN}
    return dict.fromkeys(rewritten, REWRITTEN) | others


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _differing(before: dict[str, Stamp | None], after: dict[str, Stamp | None]) -> set[str]:
    return {path for path, stamp in before.items() if after[path] != stamp}
