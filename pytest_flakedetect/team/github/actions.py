"""Workflow runs and their jobs, as the API lists them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_flakedetect.team.github.client import GitHub
from pytest_flakedetect.team.moments import seconds_at, stamp

_MOST_RUNS_IN_A_QUERY = 1000
_CLOCK_SLACK_SECONDS = 5


class Job(NamedTuple):
    id: int
    name: str
    attempt: int
    conclusion: str | None
    began: float | None
    ended: float | None

    @property
    def failed(self) -> bool:
        return self.conclusion in ("failure", "timed_out")

    def was_running_at(self, moment: float | None) -> bool:
        if moment is None or self.began is None or self.ended is None:
            return False
        return self.began <= moment <= self.ended + _CLOCK_SLACK_SECONDS


def runs_between(github: GitHub, branch: str, first: int, last: int) -> Iterator[dict[str, Any]]:
    """Completed runs created in these seconds, both included.

    Not `status=failure`, which would miss those that were re-run until they passed.
    """
    created = f"{stamp(first)}..{stamp(last)}"
    pages = github.pages("/actions/runs", branch=branch, status="completed", created=created)
    opening = next(pages)
    if opening["total_count"] >= _MOST_RUNS_IN_A_QUERY and first < last:
        middle = (first + last) // 2
        yield from runs_between(github, branch, first, middle)
        yield from runs_between(github, branch, middle + 1, last)
    else:
        for page in itertools.chain([opening], pages):
            yield from page["workflow_runs"]


def is_from_fork(run: dict[str, Any], repo: str) -> bool:
    """`branch=main` also lists pull requests from any fork's main. A deleted fork is null."""
    ours = run.get("repository") or {"full_name": repo}
    head = run.get("head_repository", ours)
    return not head or bool(head["full_name"].lower() != ours["full_name"].lower())


def workflow_names(run: dict[str, Any]) -> list[str]:
    path = (run.get("path") or "").partition("@")[0]
    names = (run.get("name"), path, path.rpartition("/")[2], run.get("workflow_id"))
    return [str(name) for name in names if name] or ["workflow"]


def workflow_key(names: Sequence[str]) -> str:
    """The most lasting of `workflow_names`: `run-name` can give each run a name of its own."""
    return names[-1]


def jobs_of(github: GitHub, run: int) -> list[Job]:
    """Those of every attempt, earliest first."""
    jobs = [
        Job(
            int(job["id"]),
            job["name"],
            job.get("run_attempt") or 1,
            job.get("conclusion"),
            seconds_at(job.get("started_at")),
            seconds_at(job.get("completed_at")),
        )
        for job in github.items(f"/actions/runs/{run}/jobs", "jobs", filter="all")
    ]
    # A job that a re-run did not repeat is listed again, with its old times.
    kept: list[Job] = []
    first_attempt: dict[tuple[Any, ...], int] = {}
    for job in sorted(jobs, key=lambda job: job.attempt):
        same = (job.name, job.conclusion, job.began, job.ended)
        if job.began is None or first_attempt.setdefault(same, job.attempt) == job.attempt:
            kept.append(job)
    return kept


def possible_makers(artifact: str, created: float | None, jobs: Sequence[Job]) -> list[Job]:
    """The API names no job for an artifact: go by its time, then by the words in its name."""
    running = [job for job in jobs if job.was_running_at(created)] or list(jobs)
    shared = [len(_words(job.name) & _words(artifact)) for job in running]
    return [job for job, count in zip(running, shared, strict=True) if count == max(shared)]


def _words(name: str) -> set[str]:
    # Without dots, so that 3.11 meets py311.
    return set(re.findall(r"[a-z]+|\d+", name.lower().replace(".", "")))


def without_matrix(job: str) -> str:
    """`test` for `test (3.12, linux)`, which is how a matrix that never started is listed."""
    return job.partition(" (")[0]


def matrix_values(job: str) -> str:
    """`3.12, linux` for the job `test (3.12, linux)`. A job without any stands for itself."""
    found = re.search(r" \((.+)\)", job)
    return found[1] if found else job
