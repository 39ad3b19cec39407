"""What a checkout adds to the history: edits, owners, markers, source lines and patches."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache, cached_property
from pathlib import Path

from pytest_flakedetect.checkout.vcs.git import Git, GitError
from pytest_flakedetect.checkout.vcs.owners import Authorship
from pytest_flakedetect.checkout.vcs.top import top_of
from pytest_flakedetect.history import History
from pytest_flakedetect.history.timeline import RunFacts, Timeline
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.quarantine.policy import Policy
from pytest_flakedetect.redaction import redact
from pytest_flakedetect.team.scores import patches
from pytest_flakedetect.team.scores.faults import FailingFixture, failing_fixtures
from pytest_flakedetect.team.scores.markers import Markers, marker_of, sites_in
from pytest_flakedetect.team.scores.patches import Fix
from pytest_flakedetect.team.scores.results import Owner, QuarantineState

Edit = tuple[str, str, str]  # a test, and two commits
_LONGEST_LINE = 200


class LocalProject:
    """The project at pytest's rootdir, or with None, the lack of one. It caches what it reads.

    Without `markers`, it finds them itself. The server has a `PushedProject` in its place.
    """

    def __init__(
        self,
        root: Path | None,
        markers: Sequence[Marker] | None = None,
        policy: Policy | None = None,
        way_there: str = ".",
    ) -> None:
        self.root = root
        self.markers = Markers(root, markers)
        self.policy = policy
        self.way_there = way_there  # to the root, from the folder in which commands will be typed
        self.read = cache(self._read)
        self._is_file = cache(self._holds)
        self._code_owners = cache(lambda path: self._git.code_owners(path))

    @cached_property
    def has_commits(self) -> bool:
        """Whether the commands that compare with a commit can work."""
        return self.root is None or Git().commit_of(str(self.root), "HEAD") is not None

    def file_of(self, test: str) -> str | None:
        path = file_of(test)
        return path if self._is_file(path) else None

    def missing(self, tests: Sequence[str]) -> set[str]:
        """The Python files that these ids name, and that the project no longer has."""
        files = {file for file in map(file_of, tests) if file.endswith(".py")}
        present = set(filter(self._is_file, files))
        return files - present if present else set()  # with none, it is another project's history

    def edited(self, questions: Sequence[Edit]) -> set[Edit]:
        """Those in which the test's file differs between the two commits."""
        if not questions:
            return set()
        changes = self._git.changes_between({(old, new) for _, old, new in questions})
        files = {test: self.file_of(test) for test in {one[0] for one in questions}}
        return {one for one in questions if files[one[0]] in changes.get(one[1:], ())}

    def owner(self, test: str, ask_git: bool = True) -> Owner | None:
        marker, path = self.markers.of(test), self.file_of(test)
        if marker and marker.owner:
            return Owner(marker.owner, "marker")
        if path and (name := self._code_owners(path)):
            return Owner(name, "CODEOWNERS")
        if path and ask_git and (name := self._git.last_author(path)):
            return Owner(name, "last author")
        return None

    def quarantine(self, test: str, marker: Marker | None = None) -> QuarantineState | None:
        """The test's quarantine, or the one by this marker, traced back through its commits."""
        marker = marker or self.markers.of(test)
        if marker is None:
            return None
        since, renewals = self.age(marker)
        terms = (marker.until, marker.reason, marker.owner, marker.issue)
        return QuarantineState(*terms, marker.path, marker.line, since, renewals)

    def holder(self, marker: Marker) -> str | None:
        return self.markers.holder(marker)

    def age(self, marker: Marker) -> tuple[date | None, int]:
        """The day on which it was first committed, and how often it was renewed."""
        since, renewals, until = None, 0, marker.until
        versions = self._git.marker_edits(marker.path) if self._is_file(marker.path) else ()
        for day, content in versions:
            written = [site.marker for site in sites_in(content, marker.path)]
            # Among the cases of one function, and in a hook, only its terms tell a marker apart.
            alike = [one for one in written if one.until == until and not one.tests]
            same = [one for one in written if one.until == until]
            test = next(iter(marker.tests), marker.path)
            earlier = marker_of(test, same) or marker_of(test, written) or next(iter(alike), None)
            if earlier is None:
                break
            renewals += bool(until and earlier.until and earlier.until < until)
            since, until = day, earlier.until
        return since, renewals

    def line_at(self, place: str, commit: str | None) -> str | None:
        """The source at "file:line", in that commit or else in the checkout."""
        path, _, number = place.rpartition(":")
        if not (self.root and self._is_file(path) and number.isdecimal()):
            return None
        name = (self.root / path).relative_to(top_of(self.root)).as_posix()
        lines = (self.read(name, commit) or "").split("\n")
        line = lines[int(number) - 1].strip() if 0 < int(number) <= len(lines) else ""
        return redact(line)[:_LONGEST_LINE] or None

    def fixes(self, history: History, timeline: Timeline) -> list[Fix]:
        return patches.judged_changes(history, timeline, self.root, self.read)

    def had_patch(self, fix: Fix, run: RunFacts) -> bool:
        """Whether a later run may have had this patch, which is in the checkout now."""
        if not (fix.patch and self.root and run.commit) or self.read("", run.commit) is None:
            return True
        if patches.holds(fix.patch, lambda name: self.read(name, run.commit)):
            return True
        return bool(run.fingerprint) and run.branch == fix.branch

    def fixtures(self, history: History, timeline: Timeline) -> list[FailingFixture]:
        return failing_fixtures(history, timeline, self.way_there)

    @cached_property
    def _git(self) -> Authorship:
        return Authorship(str(self.root))

    def _holds(self, path: str) -> bool:
        return self.root is not None and _stays_inside(path) and os.path.isfile(self.root / path)

    def _read(self, path: str, commit: str | None = None) -> str | None:
        """A file, named from the top of the checkout. None if it is not there."""
        if self.root and _stays_inside(path):
            top = top_of(self.root)
            with suppress(OSError, ValueError, GitError):
                if commit:
                    git = Git({"GIT_NO_LAZY_FETCH": "1"})
                    return git.run(str(top), "cat-file", "-p", "--", f"{commit}:{path}")
                if (top / path).is_file():
                    return (top / path).read_bytes().decode(errors="surrogateescape")
        return None


def _stays_inside(path: str) -> bool:
    # Ids and patches come from anyone's history, so they may name anything.
    return not os.path.isabs(path) and ".." not in Path(path).parts
