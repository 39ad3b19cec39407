"""Guard a job's process, and tell the engine what is in the way and whose doing that is."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Generator
from functools import partial
from typing import Any

import pytest

from pytest_flakedetect.engine import internals, messages, system
from pytest_flakedetect.engine.guard.plugins import DjangoTestDatabases, OwnCache
from pytest_flakedetect.engine.guard.rules import Disposable, Obstacle
from pytest_flakedetect.engine.guard.start import start_guard, use_temp_folder
from pytest_flakedetect.engine.worker.channel import Channel
from pytest_flakedetect.engine.worker.effects import fixture_at_work
from pytest_flakedetect.paths import is_inside


def guard_job(order: messages.Guard, channel: Channel, temp: str) -> list[object]:
    """Gives the plugins that go with the guard. `temp` is a new name in our scratch folder."""
    scratch = os.path.dirname(temp)

    def tell(obstacle: Obstacle) -> None:
        if order.enforce or obstacle.is_connection:
            channel.send_at_once(messages.Met(obstacle.kind, obstacle.name[:1_000], obstacle.inode))

    def tell_database(name: str) -> None:
        channel.send_at_once(messages.Wrote("port", f"database {name}", fixture_at_work()[1]))

    if order.enforce:
        _cut_off_open_handles(channel, scratch)
        if not is_inside(tempfile.gettempdir(), scratch):  # a copy of the project has its own
            use_temp_folder(temp)
    disposable = Disposable(order.paths, order.addresses).with_paths(scratch)
    try:
        guard = start_guard(disposable, order.enforce, tell)
    except PermissionError:
        channel.exit(1)
    channel.claim()
    plugins = [DjangoTestDatabases(guard, tell_database), _Attribution(channel)]
    return [*plugins, OwnCache(temp) if order.enforce else _OpenHandles(channel)]


def _cut_off_open_handles(channel: Channel, scratch: str) -> None:
    """No guard covers what was opened before it, such as a log file."""
    ours = os.fstat(channel.log)
    with open(os.devnull, "wb") as nothing:
        for descriptor, status in system.open_descriptors():
            is_named_file = stat.S_ISREG(status.st_mode) and status.st_nlink > 0
            is_ours = is_inside(system.descriptor_target(descriptor), scratch)
            may_last = (is_named_file and not is_ours) or stat.S_ISSOCK(status.st_mode)
            if may_last and system.may_write(descriptor) and not os.path.samestat(status, ours):
                os.dup2(nothing.fileno(), descriptor)


class _Attribution:
    """What a shared fixture or a file's import does, it does for all of its tests."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._at_work = [""]

    def _begin(self, name: str) -> None:
        self._at_work.append(name)
        self._channel.send_at_once(messages.AtWork(name))

    def _end(self, name: str | None) -> None:
        if name == self._at_work[-1]:
            self._at_work.pop()
            self._channel.send_at_once(messages.AtWork(self._at_work[-1]))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not isinstance(collector, pytest.File):
            return (yield)
        self._begin(collector.nodeid)
        try:
            return (yield)
        finally:
            self._end(collector.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if (name := internals.shared_fixture_name(fixturedef)) is None:
            return (yield)
        self._begin(name)
        try:
            return (yield)
        finally:
            self._end(name)
            fixturedef.addfinalizer(partial(self._begin, name))  # the last added runs first

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._end(internals.shared_fixture_name(fixturedef))


class _OpenHandles:
    """A connection that one test leaves open may serve every later one."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._inodes: set[int] = set()

    def pytest_runtest_logstart(self) -> None:
        inodes = {status.st_ino for _, status in system.open_descriptors()}
        if inodes != self._inodes:
            self._inodes = inodes
            self._channel.send(messages.Holding(sorted(inodes)))
