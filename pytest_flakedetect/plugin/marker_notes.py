"""What a flaky test's markers hide, and whether it can take ours."""

from __future__ import annotations

from dataclasses import replace

import pytest

from pytest_flakedetect.engine.other_options import RETRY_PLUGINS
from pytest_flakedetect.model import Cause, Finding, Remark, Verdict, note
from pytest_flakedetect.nodeid import file_of

# A rerun shares the process and the disk, and with them these causes.
_LASTING = (Cause.POLLUTED, Cause.BRITTLE, Cause.HASH_SEED, Cause.LEFTOVER_FILES)


def with_marker_notes(finding: Finding, item: pytest.Item | None) -> Finding:
    if item is None or finding.verdict is not Verdict.FLAKY:
        return finding
    notes = list(finding.notes)
    if _is_rerun_on_failure(item):
        notes.append(note(Remark.RERUN_MARKER, finding.cause not in _LASTING))
    if not finding.quarantined and not _takes_a_decorator(item):
        notes.append(note(Remark.UNMARKABLE))
    return replace(finding, notes=tuple(dict.fromkeys(notes)))


def _takes_a_decorator(item: pytest.Item) -> bool:
    file = item.config.rootpath / file_of(item.nodeid)
    return isinstance(item, pytest.Function) and file.suffix == ".py" and file.is_file()


def _is_rerun_on_failure(item: pytest.Item) -> bool:
    """Whether a plain run gives the test another try, which rounds never do."""
    if not any(map(item.config.pluginmanager.has_plugin, RETRY_PLUGINS)):
        return False
    if marker := item.get_closest_marker("flaky"):
        counts = [*marker.args[:1], marker.kwargs.get("reruns"), marker.kwargs.get("retries")]
        return 0 not in counts and bool(marker.kwargs.get("condition", True))
    return hasattr(getattr(item, "function", None), "_flaky_max_runs")
