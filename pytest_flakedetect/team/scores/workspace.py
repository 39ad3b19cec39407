"""What a checkout adds to the history: edits, owners and quarantine markers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cache, cached_property
from pathlib import Path

from pytest_flakedetect.checkout.vcs.owners import Authorship
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.team.scores.results import Owner, QuarantineState

Edit = tuple[str, str, str]  # a test, and two commits


class LocalProject:
    """The project at pytest's rootdir, or with None, the lack of one. It caches what it reads.

    Without `markers`, those written in each test's own file are used.
    """

    def __init__(self, root: Path | None, markers: Sequence[Marker] | None = None) -> None:
        self.root = root
        self._markers = markers
        self._is_file = cache(self._holds)
        self._markers_in = cache(self._scan)
        self._code_owners = cache(lambda path: self._git.code_owners(path))

    def file_of(self, test: str) -> str | None:
        path = test.partition("::")[0]
        return path if self._is_file(path) else None

    def edited(self, questions: Sequence[Edit]) -> set[Edit]:
        """Those in which the test's file differs between the two commits."""
        if not questions:
            return set()
        changes = self._git.changes_between({(old, new) for _, old, new in questions})
        files = {test: self.file_of(test) for test in {one[0] for one in questions}}
        return {one for one in questions if files[one[0]] in changes.get(one[1:], ())}

    def marker(self, test: str) -> Marker | None:
        if self._markers is not None:
            return _marker_of(test, self._markers)
        path = self.file_of(test)
        return _marker_of(test, self._markers_in(path)) if path else None

    def owner(self, test: str, ask_git: bool = True) -> Owner | None:
        marker, path = self.marker(test), self.file_of(test)
        if marker and marker.owner:
            return Owner(marker.owner, "marker")
        if path and (name := self._code_owners(path)):
            return Owner(name, "CODEOWNERS")
        if path and ask_git and (name := self._git.last_author(path)):
            return Owner(name, "last author")
        return None

    def quarantine(self, test: str, marker: Marker | None = None) -> QuarantineState | None:
        """The test's quarantine, or the one by this marker, traced back through its commits."""
        marker = marker or self.marker(test)
        if marker is None:
            return None
        since, renewals, until = None, 0, marker.until
        versions = self._git.marker_edits(marker.path) if self._is_file(marker.path) else ()
        for day, content in versions:
            earlier = _marker_of(test, _markers_in(content, marker.path))
            if earlier is None:
                break
            renewals += bool(until and earlier.until and earlier.until < until)
            since, until = day, earlier.until
        terms = (marker.until, marker.reason, marker.owner, marker.issue)
        return QuarantineState(*terms, marker.path, marker.line, since, renewals)

    @cached_property
    def _git(self) -> Authorship:
        return Authorship(str(self.root))

    def _holds(self, path: str) -> bool:
        # Ids come from anyone's reports, so they may name anything.
        if self.root is None or os.path.isabs(path) or ".." in Path(path).parts:
            return False
        return os.path.isfile(self.root / path)

    def _scan(self, path: str) -> list[Marker]:
        try:
            return _markers_in(Path(self.root or "", path).read_bytes(), path)
        except OSError:
            return []


def lies_under(test: str, name: str) -> bool:
    """By full ids: `name` is the test, or its class or file, or the function of a case."""
    return test == name or test.startswith((f"{name}::", f"{name}["))


def _marker_of(test: str, markers: Iterable[Marker]) -> Marker | None:
    found = [marker for marker in markers if any(lies_under(test, n) for n in marker.tests)]
    return max(found, key=lambda marker: marker.until or date.min, default=None)


def _markers_in(content: bytes, path: str) -> list[Marker]:
    if b"quarantine" not in content or not path.endswith(".py"):
        return []
    # Slow to import, and most files have no marker.
    from pytest_flakedetect.checkout.source.file import Source
    from pytest_flakedetect.quarantine.scan import Scan

    try:
        return [site.marker for site in Scan(Source.decode(content, path)).sites]
    except InputError:
        return []
