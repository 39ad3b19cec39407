"""The Action's steps, for a change and for a night.

Only the tests decide its result. Trouble with git or GitHub is a warning.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.branches import REMOTE
from pytest_flakedetect.checkout.vcs.ci_remote import fetch_base
from pytest_flakedetect.checkout.vcs.history_ref import HistoryRef
from pytest_flakedetect.checkout.vcs.provenance import Checkout
from pytest_flakedetect.cli.github import (
    add_to_job_summary,
    states_of,
    stored_name,
    tally_of,
)
from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import Project
from pytest_flakedetect.cli.services import LOCK_PATIENCE_SECONDS
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.reports.markdown_text import Section, code, fit
from pytest_flakedetect.team.github import comments, nightly_issues
from pytest_flakedetect.team.github.client import GitHub, find_repo
from pytest_flakedetect.team.github.comment_text import body_of
from pytest_flakedetect.team.github.event import Event
from pytest_flakedetect.team.github.ledger import Scope
from pytest_flakedetect.team.github.proposals import Proposal, Proposals
from pytest_flakedetect.team.github.results import Flake, Results, read_report, verified_patches
from pytest_flakedetect.team.http import Patience
from pytest_flakedetect.team.pull_request import name_for
from pytest_flakedetect.team.sync import sync

MOST_PATCHES = 5  # for one comment, since its author is waiting


@dataclass
class Job:
    project: Project
    event: Event
    token: str
    label: str  # the matrix values
    scratch: Path
    options: Sequence[str]
    users_options: Sequence[str]

    def judge_change(self, fail_on: str) -> bool:
        """Returns whether the change fails the check."""
        with _only_warning():
            fetch_base(str(self.project.root), self.event.branch)
        self._sync(read_only=True)
        gate = ["--flake-changed", "--flake-only-new", f"--flake-base={REMOTE}/{self.event.branch}"]
        # The comment takes the place of pytest's own summary.
        results = self._detect([*gate, f"--flake-fail-on={fail_on}"], GITHUB_STEP_SUMMARY="")
        patches = {
            flake.tests[0]: repair.diff
            for flake in _repairable(results.new, results)[:MOST_PATCHES]
            if (repair := self._repair(flake))
        }
        add_to_job_summary(body_of(results, patches, self._name, mended=False))
        if not results.complete:
            _warn("planned rounds are missing, so this run clears no test")
        if not self.event.from_fork:
            self._sync()
            if number := self.event.pull_request:
                job = f"{os.environ.get('GITHUB_WORKFLOW')} {os.environ.get('GITHUB_JOB')}"
                with _only_warning(), self._github() as github:
                    comments.comment(github, number, results, patches, self._name, job)
        return results.fails

    def look_after_branch(self, pull_requests: bool, max_open: int) -> bool:
        """Findings become issues, so only an expired quarantine fails the night."""
        self._sync(read_only=True)
        results = self._detect(["--flake-fail-on=never"])
        self._sync()
        with _only_warning(), self._github() as github:
            self._tend_issues(github, results, max_open)
        if pull_requests:
            with _only_warning(), self._github() as github:
                proposals = Proposals(github, self.project.root, self.event.branch)
                for flake in _repairable([*results.new, *results.known], results):
                    if not proposals.is_open(self._subject(flake)):
                        _propose(proposals, self._repair(flake))
                _propose(proposals, self._release())
            self._sync()
        return results.fails

    @property
    def _folder(self) -> str:
        folder = relative_path(str(self.project.root), os.environ.get("GITHUB_WORKSPACE") or ".")
        return "" if folder == "." else folder

    @property
    def _name(self) -> str:
        """Each project of a repository, and each job of a matrix, has a comment of its own."""
        return ", ".join(filter(None, [self._folder, self.label]))

    def _github(self) -> GitHub:
        environ = {**os.environ, "GITHUB_TOKEN": self.token} if self.token else os.environ
        return GitHub.from_environment(patience=Patience(say=say), environ=environ)

    def _sync(self, read_only: bool = False) -> None:
        with _only_warning(), self.project.history(None) as history:
            history.wait_for_locks(LOCK_PATIENCE_SECONDS)
            done = sync(history, HistoryRef(str(self.project.root), REMOTE), read_only)
            say(done.summary)
            for warning in done.warnings:
                _warn(warning)

    def _detect(self, options: Sequence[str], **variables: str) -> Results:
        report = self.scratch / "report.json"
        words = [*self.options, *options, *self.users_options, f"--flake-json={report}"]
        command = [sys.executable, "-m", "pytest", *words]
        status = subprocess.run(command, env=os.environ | variables).returncode
        results = read_report(report) if report.exists() else None
        if results is None or (status > 1 and not results.tests):
            raise InputError(f"pytest exited with code {status} and judged no test: see above.")
        if outputs := os.environ.get("GITHUB_OUTPUT"):
            with open(outputs, "a", encoding="utf-8") as file:
                file.write(f"report={report}\n")
        return results

    def _ask(self, *words: str) -> Any:
        """One of our commands, in a process of its own so that its trouble costs no result."""
        command = [sys.executable, "-m", "pytest_flakedetect", *words]
        done = subprocess.run(command, cwd=self.project.root, stdout=subprocess.PIPE)
        try:
            return json.loads(done.stdout)
        except ValueError:
            _warn(f"`flakedetect {words[0]}` exited with code {done.returncode}: see above")
            return None

    def _subject(self, flake: Flake) -> str:
        """A polluter's victims may come in another order tomorrow."""
        return f"repair {self._folder} {flake.culprits or flake.tests[0]}"

    def _repair(self, flake: Flake) -> Proposal | None:
        test, proof = flake.tests[0], self.scratch / "proof.md"
        answer = self._ask("fix", "--json", f"--markdown={proof}", "--", test)
        if not (diff := answer and verified_patches(answer).get(test)):
            return None
        title = f"Fix flaky {name_for(test)}"
        return Proposal(self._subject(flake), title, proof.read_text(encoding="utf-8"), diff)

    def _release(self) -> Proposal | None:
        answer = self._ask("quarantine", "release", "--all", "--dry-run", "--json")
        if not (answer and answer["patch"]):
            return None
        title = f"Release {text.count(len(answer['released']), 'test')} from quarantine"
        tests = Section("", [f"- {code(test)}\n" for test in answer["released"]])
        body = fit("The history shows that these tests have earned release.\n", [tests])
        return Proposal(f"release {self._folder}", title, body, answer["patch"])

    def _tend_issues(self, github: GitHub, results: Results, max_open: int) -> None:
        branch, root = self.event.branch, str(self.project.root)
        with self.project.history(None) as history:
            repo = stored_name(history, find_repo())
            tally = tally_of(self.project, history, repo, Scope(branch), "history")
            states = states_of(self.project, history, repo, tally)
            here = Checkout(root, outputs=[history.path]).provenance(history.leftovers(repo), repo)
            still_flaky = history.known_flaky(here, branch)
        mended = nightly_issues.mended_titles(results, tally, still_flaky, self.label)
        nightly_issues.close_mended(github, mended, _tell)
        nightly_issues.file_new(github, tally, states, mended, max_open, _tell)


def _repairable(flakes: Sequence[Flake], results: Results) -> list[Flake]:
    """`fix` starts from a test's cause, and a shared fixture's failure is no test's."""
    explained = [flake for flake in flakes if flake.cause not in (None, "unknown")]
    return [flake for flake in explained if flake.tests[0] in results.tests]


def _propose(proposals: Proposals, proposal: Proposal | None) -> None:
    with _only_warning():
        if proposal and (url := proposals.open(proposal)):
            _tell(f"Opened {url}: {proposal.title}")


def _tell(words: str) -> None:
    say(words)
    add_to_job_summary(code(words, 1_000))


def _warn(words: str) -> None:
    line = text.inert(re.sub(r"\s+", " ", words)).replace("%", "%25")
    click.echo(f"::warning title=flakedetect::{line}")


@contextlib.contextmanager
def _only_warning() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        _warn(str(error))
