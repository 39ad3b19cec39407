"""Wait at one stage of the start-up, and fork there for each job."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any, cast

import pytest

from pytest_flakedetect.engine import internals, messages, system
from pytest_flakedetect.engine.janitor import remove_tree
from pytest_flakedetect.engine.worker import cloning
from pytest_flakedetect.engine.worker.channel import Channel


class Forks:
    def __init__(self, channel: Channel, temp_stem: str) -> None:
        self.count = 0
        self._channel = channel
        self._temp_stem = temp_stem
        self._clones: list[int] = []
        self._is_clone = False

    @property
    def base_temp(self) -> str:
        return f"{self._temp_stem}-{self.count}"

    @property
    def guards_temp(self) -> str:
        return f"{self.base_temp}-tmp"

    def serve(
        self, config: pytest.Config, forked: Callable[[messages.Open], None]
    ) -> messages.Open | None:
        """Returns in each process that is to run a job, and at last with None."""
        kinds = (messages.Open, messages.Clone, messages.Quit)
        while not isinstance(order := self._channel.expect(*kinds), messages.Quit):
            if isinstance(order, messages.Clone):
                self._clone(order.stem)
                continue
            if order.fork and self._fork_for_a_job():
                self._clean_up(config)
                continue
            self._channel.claim()
            self._channel.send(messages.Opened(os.getpid()))
            if order.fork:
                _keep_only_own_exit_work()
                internals.use_base_temp(config, self.base_temp)
                forked(order)
            return cast(messages.Open, order)
        if self._is_clone:  # ending the session is the original's business
            self._channel.exit(0)
        for pid in self._clones:
            system.reap_if_ended(pid)
        return None

    def _fork(self) -> int:
        if not self.count:
            gc.freeze()  # else every fork copies each page that the collector visits
        self.count += 1
        self._channel.flush_output()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads, judged already
            return system.fork_into_own_group()

    def _fork_for_a_job(self) -> bool:
        """True in the interpreter, once the fork has ended."""
        if pid := self._fork():
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            self._channel.queue_line("\n")  # a killed fork may have left half a line
            self._channel.send(messages.Exited(status))
        return bool(pid)

    def _clone(self, stem: str) -> None:
        streams = cloning.open_streams(stem)
        if pid := self._fork():
            for each in streams:
                os.close(each)
            self._clones.append(pid)
            self._channel.send(messages.Opened(pid))
            return
        cloning.take_over(streams, self._channel, stem)
        self._channel.claim()
        self._temp_stem, self._is_clone = stem, True

    def _clean_up(self, config: pytest.Config) -> None:
        if capture := config.pluginmanager.get_plugin("capturemanager"):
            capture.read_global_capture()  # the files are shared, and a crash leaves text there
        remove_tree(self.base_temp)
        remove_tree(self.guards_temp)


def _keep_only_own_exit_work() -> None:
    """What was registered before the fork is the interpreter's to run, once."""
    atexit._clear()
    # These two register once for all their clean-ups, such as of temporary folders.
    finalize: Any = weakref.finalize
    for inherited in list(finalize._registry):
        inherited.atexit = False
    finalize._registered_with_atexit = False
    if util := sys.modules.get("multiprocessing.util"):
        atexit.register(util._run_finalizers)  # it skips those of other processes
