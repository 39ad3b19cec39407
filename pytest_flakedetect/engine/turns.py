"""Keep apart, in parallel jobs, the tests that must not overlap."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_flakedetect.engine.jobs import LASTING_GROUP


@dataclass
class Conduct:
    """What each test is known to do outside its process. Until it has run, it may do anything."""

    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # xdist_group names
    fixtures: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the shared ones
    seen: set[str] = field(default_factory=set)  # tests and fixtures
    writers: set[str] = field(default_factory=set)  # also those that start a process
    write_elsewhere: set[str] = field(default_factory=set)  # where no copy reaches
    rewriting_fixtures: set[str] = field(default_factory=set)  # they change the user's files

    def ran(self, test: str) -> None:
        self.seen.update((test, *self.fixtures.get(test, ())))

    def lasts(self, test: str) -> bool:
        """Whether something of the test that must not overlap lives on after it."""
        rewrites = not self.rewriting_fixtures.isdisjoint(self.fixtures.get(test, ()))
        return rewrites or LASTING_GROUP in self.groups.get(test, ())

    def locks(self, test: str) -> list[str]:
        """In the order in which to take them."""
        names = {*self.groups.get(test, ())}
        if self.lasts(test) or not self.seen.issuperset(self.fixtures.get(test, ())):
            names.add(LASTING_GROUP)
        if test in self.writers or test not in self.seen:
            names.add(f"test {test}")
        return sorted(names)


@dataclass
class Turns:
    """One slot's locks. With a barrier, it also keeps step with another slot."""

    conduct: Conduct
    locks: dict[str, threading.Lock]
    barrier: threading.Barrier | None = None
    lag: float = 0.0
    held: dict[str, threading.Lock] = field(default_factory=dict)
    lasting: bool = False
    previous: str = ""

    def wait(self, test: str) -> None:
        self.lasting |= self.conduct.lasts(self.previous)
        self.previous = test
        # Letting go first and taking in sorted order rules out a deadlock.
        self._release(keep=LASTING_GROUP if self.lasting else None)
        if self.barrier is not None:
            if self.lasting:  # the other slot may be waiting for our lock
                self.barrier.abort()
            with contextlib.suppress(threading.BrokenBarrierError):
                self.barrier.wait()
                time.sleep(self.lag)
        for name in self.conduct.locks(test):
            if name not in self.held:
                lock = self.locks.setdefault(name, threading.Lock())
                lock.acquire()
                self.held[name] = lock

    def end_process(self) -> None:
        self.lasting, self.previous = False, ""
        self._release(keep=None)

    def _release(self, keep: str | None) -> None:
        for name in self.held.keys() - {keep}:
            self.held.pop(name).release()
