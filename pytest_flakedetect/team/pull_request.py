"""Open a GitHub pull request for a patch that the history holds as verified."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_flakedetect import extras
from pytest_flakedetect.checkout.vcs.branches import Brancher
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.reports import proof
from pytest_flakedetect.workflows.verify.evidence import VERIFIED, Verification, stored


def verified_evidence(history: History, patch: Patch, commit: str) -> Verification:
    """The latest verdict on exactly this patch at this commit, which must be `verified`."""
    digest = patch.digest
    verdicts = [
        evidence
        for run, evidence in stored(history)
        if evidence.patch_digest == digest and run.provenance.commit == commit
    ]
    if not verdicts:
        raise InputError(
            f"The history {history.path} holds no verdict for this patch, so nothing was pushed. "
            "Make that file writable, or name another with --db."
        )
    if verdicts[-1].verdict != VERIFIED:
        raise InputError(
            f"The latest verdict for this patch is {verdicts[-1].verdict}, so nothing was pushed."
        )
    return verdicts[-1]


def name_for(test: str) -> str:
    """Parameters are left out: GitHub would act on a mention or a "fixes #1" in them."""
    return re.sub(r"\W+", "_", test.partition("[")[0].rpartition("::")[2])[:60]


class PullRequest:
    """Make it before the search for a patch: it checks the token and the checkout."""

    def __init__(self, root: Path, base: str | None) -> None:
        with extras.needing("github"):
            from pytest_flakedetect.team.github.client import GitHub, find_repo

        if find_repo() is None:
            raise InputError("origin names no GitHub repository. Set GITHUB_REPOSITORY=OWNER/NAME.")
        self._github = GitHub.from_environment()
        self._brancher = Brancher(root, base)
        self.commit = self._brancher.head

    def open(self, history: History, patch: Patch) -> str:
        """Return its address."""
        evidence = verified_evidence(history, patch, self.commit)
        name = name_for(evidence.tests[0])
        title = f"Fix flaky {name}"
        message = "\n\n".join([title, *(f"Verified: {each}." for each in evidence.bounds.values())])
        branch = self._brancher.push(patch.files, f"flakedetect/{name}", message)
        fields = {"head": branch, "base": self._brancher.base, "title": title}
        try:
            with self._github as github:
                answer = github.post("/pulls", fields | {"body": proof.to_markdown(evidence)})
        except InputError as error:
            raise InputError(
                f"{error}\nThe branch {branch} is pushed. Unless it has a pull request already, "
                "open one by hand or run this again."
            ) from error
        if not isinstance(answer, dict) or not isinstance(answer.get("html_url"), str):
            raise InputError(f"GitHub named no pull request for {branch}. Check GITHUB_API_URL.")
        return str(answer["html_url"])
