"""A file system that keeps coarse times, so that two writes get the same one."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Target, named
from pytest_flakedetect.factors.clock.moved import MILLISECOND, SECOND
from pytest_flakedetect.factors.clock.value import FILE_TICK
from pytest_flakedetect.factors.setting import AtSites, Setting, hookimpl
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.stand_ins import Entries, put_in_place_of_os

FUNCTIONS = named("genericpath", "getmtime getctime") | {"filecmp._sig"}
ATTRIBUTES = frozenset({"st_mtime", "st_mtime_ns", "st_ctime", "st_ctime_ns", "ST_MTIME"})
_PLACES = {"st_mtime": 8, "st_ctime": 9}  # of their whole seconds, in a status as a tuple
_KERNELS_LAG = 20 * MILLISECOND  # it stamps files by a clock that is a little behind


class FileTimes(Factor):
    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        return [f"{FILE_TICK}1000"] if contact.calls.keys() & (FUNCTIONS | ATTRIBUTES) else []

    def check(self, value: str) -> None:
        if not value.removeprefix(FILE_TICK).isdecimal():
            raise ValueError(f"give milliseconds, such as {FILE_TICK}1000")

    def needs(self, value: str) -> Needs:
        return Needs(guard=True, own_imports=False)

    def setting(self, value: str, sites: Sites) -> Setting:
        return CoarseFileTimes(value, sites)

    def controls(self, value: str) -> Sequence[str]:
        return [f"{FILE_TICK}0"]

    def neighbours(self, value: str) -> Sequence[str]:
        return ()

    def describe(self, value: str) -> str:
        tick = value.removeprefix(FILE_TICK)
        return f"fails when file times are equal, as on a disk whose times tick every {tick} ms"


class CoarseFileTimes(AtSites):
    """Only what a test is told changes. Ticks count from its start, so they are the same in every
    run, and a time that it sets with `os.utime` stays as it was set."""

    def __init__(self, value: str, sites: Sites) -> None:
        super().__init__(value, sites)
        self._tick = int(value.removeprefix(FILE_TICK)) * MILLISECOND
        self._now = time.time_ns
        self._began: int | None = None
        self._chosen: set[int] = set()
        self._stat, self._lstat, self._fstat = os.stat, os.lstat, os.fstat
        self._scandir, self._utime = os.scandir, os.utime
        for stand_in in (self.stat, self.lstat, self.fstat, self.scandir, self.utime):
            put_in_place_of_os(stand_in)

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._began = self._now() - _KERNELS_LAG

    def stat(self, *args: Any, **options: Any) -> os.stat_result:
        return self.coarse(self._stat(*args, **options))

    def lstat(self, *args: Any, **options: Any) -> os.stat_result:
        return self.coarse(self._lstat(*args, **options))

    def fstat(self, fd: int) -> os.stat_result:
        return self.coarse(self._fstat(fd))

    def scandir(self, path: Any = None) -> Entries:
        with self._scandir(path) as found:
            return Entries([_Entry(each, self) for each in found])

    def utime(self, path: Any, times: Any = None, **options: Any) -> None:
        self._utime(path, times, **options)
        if times or options.pop("ns", None):
            self._chosen.add(self._stat(path, **options).st_mtime_ns)

    def coarse(self, status: os.stat_result) -> os.stat_result:
        """The caller is a stand-in."""
        began, now = self._began, self._now()
        if began is None or max(status.st_mtime_ns, status.st_ctime_ns) < began:
            return status
        self.acts_at(self.sites.of(sys._getframe(1).f_back))
        parts: Any = status.__reduce__()[1]
        fields, by_name = list(parts[0]), parts[1]
        for name, place in _PLACES.items():
            exact = by_name[f"{name}_ns"]
            if self._tick and began <= exact <= now and exact not in self._chosen:
                coarse = exact - (exact - began) % self._tick
                by_name |= {name: coarse / SECOND, f"{name}_ns": coarse}
                fields[place] = coarse // SECOND
        return os.stat_result(fields, by_name)


class _Entry:
    """Stands in for an `os.DirEntry`, which must tell the same times as `os.stat`."""

    def __init__(self, entry: os.DirEntry[Any], times: CoarseFileTimes) -> None:
        self._entry, self._times = entry, times

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self._entry.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._times.coarse(self._entry.stat(follow_symlinks=follow_symlinks))
