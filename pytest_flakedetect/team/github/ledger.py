"""What was read of each workflow run: the input of `issues`, and where an import resumes.

Each is a run of kind "log" with details and no executions, so no score can see it.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from pytest_flakedetect.history import History
from pytest_flakedetect.history.old_secrets import redacted_details
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.model import Provenance

KIND = "log"


class Scope(NamedTuple):
    """Which runs to look at. None leaves a field open."""

    branch: str | None = None
    days: int | None = None
    workflow: str | None = None
    job: str | None = None

    def has_workflow(self, names: list[str]) -> bool:
        return self.workflow is None or self.workflow.lower() in map(str.lower, names)

    def has_job(self, name: str) -> bool:
        return self.job is None or self.job.lower() in name.lower()


@dataclass
class Source:
    """One artifact, or one job's log."""

    job: str  # the job's name, or that of an artifact whose job is not known
    attempt: int
    unread: str = ""  # why, if it could not be read
    failures: dict[str, list[str]] = field(default_factory=dict)  # test -> its output
    passed_too: list[str] = field(default_factory=list)  # of those, on a retry in the same report


@dataclass
class Entry:
    id: int
    at: float
    commit: str
    branch: str | None
    workflow: list[str]  # its name first, then what else it goes by
    attempt: int = 0
    job_filter: str | None = None
    jobs: dict[str, int] = field(default_factory=dict)  # name -> its last good attempt, or 0
    sources: dict[str, Source] = field(default_factory=dict)
    skipped_jobs: list[str] = field(default_factory=list)  # in every attempt; not among `jobs`


class Ledger:
    def __init__(self, history: History, repo: str) -> None:
        self.history, self.repo = history, repo
        self.entries: dict[int, Entry] = {}
        self.last_scope: Scope | None = None
        for run in history.runs():
            if run.kind != KIND or run.provenance.repo != repo:
                continue
            if scope := run.details.get("github_scope"):
                self.last_scope = Scope(**scope)
            elif fields := redacted_details(run.details).get("github_run"):
                sources = {key: Source(**source) for key, source in fields["sources"].items()}
                self.entries[fields["id"]] = Entry(**fields | {"sources": sources})

    def put(self, entry: Entry) -> None:
        origin = Provenance(
            self.repo, entry.commit, entry.branch, "", "", "", str(entry.id), entry.workflow[0]
        )
        self._put(str(entry.id), origin, entry.at, {"github_run": asdict(entry)})
        self.entries[entry.id] = entry

    def note_scope(self, scope: Scope, now: float) -> None:
        """So that `issues` looks at what the last import read."""
        if self.entries and scope != self.last_scope:
            origin = Provenance(self.repo, None, scope.branch, "", "")
            self._put("scope", origin, now, {"github_scope": scope._asdict()})
            self.last_scope = scope

    def _put(self, key: str, origin: Provenance, at: float, details: dict[str, Any]) -> None:
        self.history.put_run(Run(f"github:{self.repo}:{key}", KIND, origin, at, at, details), [])
