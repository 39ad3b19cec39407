"""Where a test is, what its markers hide, and whether it can take ours."""

from __future__ import annotations

import os

import pytest

from pytest_flakedetect.engine.other_options import RETRY_PLUGINS
from pytest_flakedetect.lab.project import Traits
from pytest_flakedetect.nodeid import file_of


def traits_of(item: pytest.Item) -> Traits:
    file, line, _ = item.location
    location = None if line is None else (file.replace(os.sep, "/"), line + 1)
    return Traits(location, _is_rerun_on_failure(item), _takes_a_decorator(item))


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
