"""The night's pull requests. None is opened twice, not even one that the team has closed."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect.checkout.vcs.branches import Brancher
from pytest_flakedetect.checkout.vcs.ci_remote import push_diff
from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.github.comments import marker
from pytest_flakedetect.team.http import ServiceError

_AUTHOR = ("github-actions[bot]", "41898282+github-actions[bot]@users.noreply.github.com")


class Proposal(NamedTuple):
    subject: str  # what it is about, in the same words on every night
    title: str
    body: str
    diff: str

    @property
    def branch(self) -> str:
        """Named for the changed lines alone, so it stays the same while the base moves on."""
        changes = [line for line in self.diff.splitlines() if line.startswith(("+", "-"))]
        digest = hashlib.sha256(repr([self.subject, changes]).encode()).hexdigest()
        return f"flakedetect/{digest[:12]}"


class Proposals:
    def __init__(self, github: GitHub, root: Path, base: str) -> None:
        self._github, self._root, self._base = github, root, base
        Brancher(root, base)  # it refuses a checkout that differs from what the remote has
        with github.service.expecting_its_format():
            self._open = [each["body"] or "" for each in github.items("/pulls", state="open")]

    def is_open(self, subject: str) -> bool:
        return any(marker(subject).strip() in body for body in self._open)

    def open(self, proposal: Proposal) -> str | None:
        """Its address, or None if it was opened before."""
        github, branch = self._github, proposal.branch
        # Two findings can have one repair, so the diff is a subject too.
        if self.is_open(proposal.subject) or self.is_open(proposal.diff):
            return None
        with github.service.expecting_its_format():
            head = f"{github.repo.partition('/')[0]}:{branch}"
            earlier = github.items("/pulls", state="all", head=head)
            if any(each["head"]["ref"] == branch for each in earlier):
                return None
            push_diff(str(self._root), proposal.diff, branch, proposal.title, _AUTHOR)
            body = marker(proposal.subject) + marker(proposal.diff) + proposal.body
            fields = {"head": branch, "base": self._base, "title": proposal.title}
            try:
                made = github.post("/pulls", fields | {"body": github.service.redact(body)})
            except ServiceError as error:
                if error.status != 403:
                    raise
                raise ServiceError(
                    f"{error} Also allow GitHub Actions to create pull requests, under Settings > "
                    f"Actions > General. The branch {branch} is pushed."
                ) from error
            self._open.append(body)
            return str(made["html_url"])
