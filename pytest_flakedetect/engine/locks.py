"""Keep apart, in parallel jobs, the tests that must not overlap."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import dataclass, field

from pytest_flakedetect.engine.jobs import LASTING_GROUP
from pytest_flakedetect.engine.side_effects import SideEffects


@dataclass
class SlotLocks:
    """One slot's locks. With a barrier, it also keeps step with another slot."""

    effects: SideEffects
    locks: dict[str, threading.Lock]
    barrier: threading.Barrier | None = None
    lag: float = 0.0
    held: dict[str, threading.Lock] = field(default_factory=dict)
    lasting: bool = False
    previous: str = ""

    def wait(self, test: str) -> None:
        self.lasting |= self.effects.lasts(self.previous)
        self.previous = test
        # Letting go first and taking in sorted order rules out a deadlock.
        self._release(keep=LASTING_GROUP if self.lasting else None)
        if self.barrier is not None:
            if self.lasting:  # the other slot may be waiting for our lock
                self.barrier.abort()
            with contextlib.suppress(threading.BrokenBarrierError):
                self.barrier.wait()
                time.sleep(self.lag)
        for name in self.effects.locks(test):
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
