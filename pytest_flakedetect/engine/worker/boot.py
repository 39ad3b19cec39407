"""The start of a round's interpreter."""

from __future__ import annotations

import atexit
import faulthandler
import gc
import os
import sys
from typing import Any

import pytest

from pytest_flakedetect.engine import messages, system
from pytest_flakedetect.engine.worker.channel import Channel
from pytest_flakedetect.engine.worker.session import RoundSession


def _measure(folder: str, options: dict[str, Any]) -> None:
    """As the `coverage run` that started the user's pytest does."""
    import coverage

    os.makedirs(folder, exist_ok=True)
    measurement = coverage.Coverage(os.path.join(folder, "run"), data_suffix=True, **options)
    measurement.start()
    atexit.register(measurement.save)


def main(temp_stem: str) -> None:
    gc.freeze()  # all of it lives to the end, and none of it is the project's
    gc.enable()
    channel = Channel()
    faulthandler.enable(channel.log)
    system.prepare_round_process(channel.log)
    spec = channel.expect(messages.Start)
    sys.argv[:] = spec.argv
    # Under plain pytest the main module has a file, which tests and process pools may read.
    sys.modules["__main__"].__file__ = os.path.join(os.path.dirname(pytest.__file__), "__main__.py")
    if options := spec.coverage_run:
        _measure(spec.coverage_folder, options)
    session = RoundSession(channel, spec, temp_stem)
    guarding = session.guard(spec.guard)
    # pytest adds `addopts` to the very list that it is given.
    code = int(pytest.main([*spec.args], plugins=[*spec.plugins, *guarding, session]))
    channel.send(messages.Finished())
    if spec.stage:  # taking a fork apart, or an interpreter that only forked, is wasted time
        session.end(code)
    sys.exit(code)
