"""--flake-beside: replay two tests at once, each in an xdist worker."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Any

import pytest

from pytest_flakedetect.engine.other_options import override
from pytest_flakedetect.plugin.options import setting

_MEETING_PLACE = "flakedetect_meeting_place"
_MOST_SECONDS_TO_WAIT = 120


class Beside:
    """Holds each worker's last test until the other's is ready too."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._sleep, self._clock = time.sleep, time.monotonic  # tests may patch the module
        self._worker: dict[str, Any] = getattr(config, "workerinput", {})
        self.is_partner = self._worker.get("workerid") == "gw1"
        if not self._worker:
            if not hasattr(config.option, "numprocesses"):
                raise pytest.UsageError("--flake-beside needs pytest-xdist. Do not switch it off.")
            override(config, {"numprocesses": 2, "dist": "each"})
            self._folder = tempfile.TemporaryDirectory(prefix="flakedetect-")
            config.add_cleanup(self._folder.cleanup)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_MEETING_PLACE] = self._folder.name

    def _arrive(self) -> Path:
        folder = Path(self._worker[_MEETING_PLACE])
        (folder / self._worker["workerid"]).touch()
        return folder

    def pytest_sessionfinish(self) -> None:
        if self._worker:  # it may have had nothing to run
            self._arrive()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> None:
        if nextitem is None:
            folder, deadline = self._arrive(), self._clock() + _MOST_SECONDS_TO_WAIT
            while len(list(folder.iterdir())) < 2 and self._clock() < deadline:
                self._sleep(0.0005)
            lag = setting(self._config, "flake_lag")
            self._sleep(max(0.0, lag if self.is_partner else -lag))
