"""Whether a commit since a test's oldest failure may have dealt with it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.reports import markdown_text
from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.github.tally import Failing
from pytest_flakedetect.team.http import ServiceError
from pytest_flakedetect.team.moments import seconds_at, stamp

MOST_COMMITS = 100  # each costs a call, for its files
_MOST_SHOWN = 5


class _Commit(NamedTuple):
    sha: str
    message: str
    at: float


class CommitAnalysis:
    def __init__(self, github: GitHub, branch: str | None) -> None:
        self._github, self._branch = github, branch
        self._files = cache(self._fetch_files)

    def of(self, base: str, tests: Sequence[Failing]) -> str:
        """Markdown. Trouble with the API is part of it, since the issue is filed either way."""
        try:
            with self._github.service.expecting_its_format():
                return self._analyse(base, tests)
        except ServiceError as error:
            return f"The commits could not be read: {markdown_text.code(str(error))}\n"

    def _analyse(self, base: str, tests: Sequence[Failing]) -> str:
        sightings = sorted((s for test in tests for s in test.sightings), key=lambda s: s.at)
        oldest, newest = sightings[0], sightings[-1]
        listed = next(self._github.pages("/commits", sha=self._branch, since=stamp(oldest.at)))
        commits = [_commit(item) for item in listed if item["sha"] != oldest.commit]
        lines = []
        for commit in commits:
            if reason := self._reason(commit, base, tests):
                again = ", but it has failed since" if newest.at > commit.at else ""
                subject = markdown_text.code(commit.message.partition("\n")[0], 100)
                lines.append(
                    f"- This may already be addressed in {commit.sha} ({subject}): "
                    f"{reason}{again}.\n"
                )
        some = "the newest " if len(listed) >= MOST_COMMITS else ""
        looked = (
            f"Looked at {some}{text.count(len(commits), 'commit')} since the oldest failure "
            f"({stamp(oldest.at)})"
        )
        if not lines:
            return f"{looked}: none appears to address this.\n"
        return f"{looked}.\n\n{''.join(lines[:_MOST_SHOWN])}"

    def _reason(self, commit: _Commit, base: str, tests: Sequence[Failing]) -> str | None:
        path, _, rest = base.partition("::")
        name = rest.rpartition("::")[2] or base
        # Go's base name is a prefix: TestSync stands for TestSync_retry too.
        naming = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)" if rest else _go_naming(name))
        if naming.search(commit.message):
            return "its message names the test"
        packages = {file_of(test.test) for test in tests}
        for file in self._files(commit.sha):
            changed = file["filename"]
            # Ids start at pytest's rootdir, which may be below the top of the repository.
            own = f"/{changed}".endswith(f"/{path}")
            if changed.endswith("_test.go"):
                folder = changed.rpartition("/")[0]
                own = bool(naming.search(file.get("patch") or "")) or any(
                    folder and f"/{package}".endswith(f"/{folder}") for package in packages
                )
            if own:
                return f"it changes {markdown_text.code(changed)}"
        return None

    def _fetch_files(self, sha: str) -> list[dict[str, Any]]:
        pages = self._github.pages(f"/commits/{sha}")
        return [file for page in pages for file in page.get("files", ())]


def _go_naming(name: str) -> str:
    return rf"(?<!\w){re.escape(name)}(?![^\W_])"


def _commit(item: dict[str, Any]) -> _Commit:
    if not re.fullmatch(r"\w+", item["sha"]):
        raise ValueError("not a commit id")
    inner = item["commit"]
    date = (inner.get("committer") or inner.get("author") or {}).get("date")
    return _Commit(item["sha"], inner["message"], seconds_at(date) or 0.0)
