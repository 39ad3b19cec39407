"""Copy one history's runs into another. Any order, any number of times, gives the same runs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import NamedTuple, Protocol

from pytest_flakedetect.history import importing
from pytest_flakedetect.history.database import HistoryError, decoding, is_url
from pytest_flakedetect.history.old_secrets import learn_secrets, redacted_details
from pytest_flakedetect.history.red_runs import OPTIONS
from pytest_flakedetect.history.store import History, Run
from pytest_flakedetect.model import Finding, Purpose, Trace

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=timezone.utc).timestamp()


class Runs(Protocol):
    """A `History`, or the form of one that a git remote keeps."""

    def runs(self) -> list[Run]: ...

    def traces(self, run: str) -> list[Trace]: ...

    def findings(self, run: str) -> list[Finding]: ...

    def put_run(self, run: Run, traces: Sequence[Trace], findings: Sequence[Finding]) -> None: ...


class Merged(NamedTuple):
    runs: int
    executions: int
    already_there: int


def merge(source: History, target: History) -> Merged:
    if not (is_url(source.path) or os.path.isfile(source.path)):
        raise HistoryError(f"There is no history at {source.path}. Check the path.")
    learn_secrets(source.database)
    _refuse_damage(source)
    new = lacking(source, target)
    executions = copy_runs(new, source, target)
    for repo in source.repos():
        if files := dict(source.leftovers(repo).items() - target.leftovers(repo).items()):
            target.update_leftovers(repo, files)
    return Merged(len(new), executions, len(source.runs()) - len(new))


def lacking(source: Runs, target: Runs) -> list[Run]:
    """The source's runs of which the target has nothing, or less."""
    known = {run.uid: run for run in target.runs()}
    return [
        run
        for run in source.runs()
        if run.uid not in known or _is_further_on(run, source, known[run.uid], target)
    ]


def copy_runs(runs: Iterable[Run], source: Runs, target: Runs) -> int:
    """Returns how many executions they hold."""
    executions = 0
    for run in runs:
        traces = source.traces(run.uid)
        target.put_run(fit_to_travel(run), traces, source.findings(run.uid))
        executions += sum(len(trace.executions) for trace in traces)
    return executions


def fit_to_travel(run: Run) -> Run:
    """Without secrets, and without options, which hold only on the machine that gave them."""
    if not isinstance(run.details, dict):
        raise ValueError("runs.details is not a JSON object")
    if not abs(run.started_at) < _END_OF_TIME:
        raise ValueError("runs.started_at is not a time")
    details = redacted_details(run.details)
    details.pop(OPTIONS, None)
    return run._replace(details=details)


def _refuse_damage(source: History) -> None:
    """Read it all first, so that a damaged history adds nothing."""
    with decoding(source.path):
        with source.database.reading() as exists:
            if not exists:
                raise HistoryError(
                    f"The history {source.path} is empty, so its runs are lost. "
                    "Fetch it again, or repeat the runs that wrote it."
                )
            source.database.check_fields()
        for run in source.runs():
            fit_to_travel(run)
            source.traces(run.uid)
            source.findings(run.uid)


def _is_further_on(run: Run, source: Runs, copy: Run, target: Runs) -> bool:
    """A history may have been copied while this run was still going, or hold only its report."""
    if (run.kind == importing.KIND) != (copy.kind == importing.KIND):
        return copy.kind == importing.KIND
    if copy.finished_at is not None or run.finished_at is not None:
        return copy.finished_at is None
    return _progress(source.traces(run.uid)) > _progress(target.traces(run.uid))


def _progress(traces: Sequence[Trace]) -> int:
    """Probes do not count, since a git remote keeps only some."""
    return sum(trace.purpose is not Purpose.PROBE for trace in traces)
