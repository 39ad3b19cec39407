"""Which exceptions the history has seen of a flaky test: those that its marker is to excuse."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_flakedetect.history import History
from pytest_flakedetect.judge import sightings
from pytest_flakedetect.model import Failure, Finding, Provenance


def kinds_of(failures: Iterable[Failure]) -> tuple[str, ...]:
    """Nothing, if one of them came from a report that did not say what was raised."""
    failures = list(failures)
    if any(not each.location for each in failures):
        return ()
    kinds = dict.fromkeys(each.kind.rpartition(".")[2] for each in failures)
    return tuple(kinds) if all(kind.isidentifier() for kind in kinds) else ()


def failures_seen(
    history: History, provenance: Provenance, test: str, diagnosis: Finding | None
) -> list[Failure]:
    """Those by which it was found flaky, and failing that its last. A later break is no flake."""
    if diagnosis and diagnosis.failed_attempts:
        return list(diagnosis.failed_attempts)
    runs = sightings(history.failing_traces(provenance, test, limit=1), test)
    return [each.failure for each in runs if each.execution.failure]
