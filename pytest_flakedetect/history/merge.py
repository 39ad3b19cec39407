"""Copy one history's runs into another. Any order, any number of times, gives the same runs."""

from __future__ import annotations

import os
from datetime import datetime, timezone
from typing import NamedTuple

from pytest_flakedetect.history import importing
from pytest_flakedetect.history.database import HistoryError, decoding, is_url
from pytest_flakedetect.history.old_secrets import learn_secrets, redacted_details
from pytest_flakedetect.history.red_runs import OPTIONS
from pytest_flakedetect.history.store import History, Run

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=timezone.utc).timestamp()


class Merged(NamedTuple):
    runs: int
    executions: int
    already_there: int


def merge(source: History, target: History) -> Merged:
    if not (is_url(source.path) or os.path.isfile(source.path)):
        raise HistoryError(f"There is no history at {source.path}. Check the path.")
    learn_secrets(source.database)
    _refuse_damage(source)
    known = {run.uid: run for run in target.runs()}
    runs = executions = already_there = 0
    for run in source.runs():
        if run.uid in known and not _is_further_on(run, source, known[run.uid], target):
            already_there += 1
            continue
        traces = source.traces(run.uid)
        # Options hold only on the machine that gave them.
        details = {
            key: value for key, value in redacted_details(run.details).items() if key != OPTIONS
        }
        target.put_run(run._replace(details=details), traces, source.findings(run.uid))
        runs += 1
        executions += sum(len(trace.executions) for trace in traces)
    for repo in source.repos():
        if new := dict(source.leftovers(repo).items() - target.leftovers(repo).items()):
            target.update_leftovers(repo, new)
    return Merged(runs, executions, already_there)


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
            if not isinstance(run.details, dict):
                raise ValueError("runs.details is not a JSON object")
            if not abs(run.started_at) < _END_OF_TIME:
                raise ValueError("runs.started_at is not a time")
            redacted_details(run.details)
            source.traces(run.uid)
            source.findings(run.uid)


def _is_further_on(run: Run, source: History, copy: Run, target: History) -> bool:
    """A history may have been copied while this run was still going, or hold only its report."""
    if (run.kind == importing.KIND) != (copy.kind == importing.KIND):
        return copy.kind == importing.KIND
    if copy.finished_at is not None or run.finished_at is not None:
        return copy.finished_at is None
    return len(source.traces(run.uid)) > len(target.traces(run.uid))
