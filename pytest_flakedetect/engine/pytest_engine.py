"""The engine: slots that run jobs by fork where that is safe, and by spawn elsewhere."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pytest_flakedetect import factors
from pytest_flakedetect.engine import messages, system
from pytest_flakedetect.engine.disks import still_there
from pytest_flakedetect.engine.interpreter import START_SECONDS, Shared, StartError
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.engine.link import Host, LocalHost
from pytest_flakedetect.engine.slot import WARM_LIMIT, Slot
from pytest_flakedetect.engine.turns import Conduct, Turns
from pytest_flakedetect.model import Note, Remark, note
from pytest_flakedetect.text import some
from pytest_flakedetect.vcs.worktree import is_inside

T = TypeVar("T")


def _project_of(invocation: Invocation) -> str:
    """The folder that holds the user's files: the checkout, or else the rootdir."""
    root = Path(invocation.root)
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    return str(top)


class PytestEngine:
    def __init__(
        self,
        invocation: Invocation,
        isolation: str,
        timeout: float,
        temp_parent: str | None = None,
    ) -> None:
        self._invocation = invocation
        self._insists_on_fork = isolation == "fork"
        self._shared = Shared(timeout, _project_of(invocation))
        self._local = LocalHost(
            invocation.folder, invocation.environment, invocation.sys_path, temp_parent
        )
        self._hosts: list[Host] = [self._local]
        self.scratch = self._local.scratch
        self.coverage_folder = self._shared.coverage_folder = os.path.join(self.scratch, "coverage")
        self._slots = [self._slot(self._local, None)]
        self._group_locks: dict[str, threading.Lock] = {}
        self.start_seconds = 0.0
        self.forking = isolation != "spawn"
        self.fork_note: Note | None = None
        if self.forking and (reason := system.why_no_fork()):
            self.note_fork_hazard(reason)
            self.fork_note = self.fork_note if self.forking else note(Remark.NO_FORK, reason)

    def _slot(self, host: Host, identity: dict[str, Any] | None) -> Slot:
        return Slot(host, self._local, self._invocation, self._shared, identity)

    def use_workers(
        self,
        identities: Sequence[dict[str, Any] | None],
        hosts: Sequence[Host] = (),
        one_copy: bool = False,
    ) -> None:
        """Have one slot for each of these xdist identities, on its host or else on this machine."""
        self._end_interpreters()
        self._hosts += hosts
        places = hosts or [self._local] * len(identities)
        self._slots = [self._slot(*pair) for pair in zip(places, identities, strict=True)]
        for slot in self._slots[1:] if one_copy else ():
            slot.share_copy(self._slots[0])

    def measure_files(self, paths: Sequence[str]) -> None:
        """The files that `Coverage.CONTEXTS` follows."""
        self._shared.measured_files = paths

    def follow_data_files(self, names: Sequence[str]) -> None:
        """Have rounds tell which tests open files of these names."""
        self._shared.data_files = names

    def measure_as(self, options: dict[str, Any]) -> None:
        """Have `Coverage.USERS` use these options of coverage.py, and not pytest-cov."""
        self._shared.coverage_run = options

    def describe_suite(self, tests: Sequence[str], conduct: Conduct, show_output: bool) -> None:
        """Call it once the user's own process has collected, which shows how long that takes."""
        self._shared.tests = tests
        self._shared.conduct = conduct
        self._shared.show_output = show_output
        seconds = time.monotonic() - self._invocation.began
        self._shared.start_allowance = min(START_SECONDS, 20 + 10 * seconds * self.slots)

    @property
    def is_stuck(self) -> bool:
        return self._shared.stuck is not None

    @property
    def slots(self) -> int:
        return len(self._slots)

    @property
    def stopped(self) -> bool:
        return self._shared.stop.is_set()

    @property
    def made_files(self) -> Sequence[str]:
        return still_there(path for path, ours in self._shared.files.items() if ours)

    def avoid(self, paths: Sequence[str]) -> None:
        self._shared.avoided += paths

    @property
    def warnings(self) -> Iterator[str]:
        shared = self._shared
        if shared.late_start and not shared.conduct.seen:
            yield f"no round could begin: {shared.late_start}"
        if left := still_there(shared.avoided):
            names = [
                os.path.relpath(path, shared.project) if is_inside(path, shared.project) else path
                for path in left
            ]
            then = (
                f"Later failures may be down to that: no copy could serve, since {shared.no_copy}"
                if shared.no_copy
                else "Later runs used a copy of the project without that"
            )
            yield f"a killed, forked or parallel run left {some(names)}. {then}. Remove it yourself"
        if once := [test for test in shared.killed if shared.killed.count(test) == 1]:
            yield (
                f"a process was killed from outside during {some(once)}, perhaps for lack of "
                "memory. It was run again, and that did not recur, so no test is charged"
            )

    @contextlib.contextmanager
    def answering_signals(self) -> Iterator[None]:
        with (
            system.handling(("SIGINT", "SIGTERM"), self.stop),
            system.handling(("SIGHUP",), self._shared.stop.set),  # a terminal may send it twice
            system.handling(("SIGTSTP",), self.suspend),
        ):
            yield

    def suspend(self) -> None:
        self._shared.pauses += 1
        self._local.freeze(True)
        system.suspend()
        self._local.freeze(False)

    def stop(self) -> None:
        """Let running tests tear down. A second call kills them. Safe in a signal handler."""
        (self._shared.hurry if self.stopped else self._shared.stop).set()

    def note_fork_hazard(self, reason: str) -> None:
        if self.forking and self._insists_on_fork:
            self.fork_note = note(Remark.RISKY_FORK, reason)
        else:
            self.stop_forking(reason)

    def stop_forking(self, reason: str) -> None:
        if self.forking:
            self.forking = False
            self.fork_note = note(Remark.SLOW_START, reason)
            self._end_interpreters()

    def start_early(self, jobs: Sequence[Job]) -> None:
        """Start interpreters now. Each pauses at its first outside effect until it is needed."""
        if self.forking:
            for job in jobs:
                self._slots[0].interpreter_for(job, forking=True)

    def prepare(self, jobs: Sequence[Job]) -> None:
        # One interpreter's end may undo another's start, unless starting does nothing outside.
        if self.forking and self._shared.quiet_start:
            self._warm([jobs[: max(2, min(system.usable_cores(), 4))]])

    def warm_for(self, jobs: Sequence[Job], deadline: float | None = None) -> None:
        """Start the interpreters that `run_all` will fork from, and settle whether it may."""
        shares = self._share(jobs)
        forked = [[job for job in share if not job.needs_own_interpreter] for share in shares]
        self._warm(forked, deadline)

    def _warm(self, shares: Sequence[Sequence[Job]], deadline: float | None = None) -> None:
        starting: list[tuple[Slot, Job]] = []
        for slot, share in zip(self._slots, shares, strict=False):
            seen: set[int] = set()
            for job in share:
                elsewhere = job.disk is not None or self._shared.avoided
                if elsewhere or not self.forking or len(seen) == WARM_LIMIT - 2:
                    break
                interpreter = slot.interpreter_for(job, forking=True)
                if id(interpreter) not in seen:
                    seen.add(id(interpreter))
                    starting.append((slot, job))
        # One after another, so that start-ups overlap only while they touch nothing outside.
        for slot, job in starting:
            if self.forking and not self.stopped:
                with contextlib.suppress(StartError):  # the job itself will report it
                    self._learn(slot.ready_interpreter(job, True, deadline).wait_until_ready())

    def _learn(self, ready: messages.Ready) -> None:
        if not self.start_seconds:
            self._shared.quiet_start = ready.quiet
            self.start_seconds = ready.seconds
        if ready.fork_hazard:
            self.note_fork_hazard(ready.fork_hazard)

    def run(self, job: Job, deadline: float | None = None) -> JobResult:
        slot = self._slots[0]
        if not self.start_seconds and not self.stopped and job.disk is None:
            with contextlib.suppress(StartError):
                self._learn(slot.ready_interpreter(job, self.forking, deadline).wait_until_ready())
        return slot.run(job, self.forking, deadline=deadline)

    def _share(self, jobs: Sequence[Job]) -> list[deque[Job]]:
        """Give each slot few interpreters to start."""
        starts = [factors.start_key(job.conditions) for job in jobs]
        ranks = {start: rank for rank, start in enumerate(dict.fromkeys(starts))}
        order = list(range(len(jobs)))
        shares: list[list[int]] = [order[slot :: self.slots] for slot in range(self.slots)]
        if self.forking:
            order.sort(key=lambda index: ranks[starts[index]])
            shares = [[] for _ in self._slots]
            for place, index in enumerate(order):
                shares[place * min(self.slots, len(jobs)) // len(jobs)].append(index)
        return [deque(jobs[index] for index in sorted(share)) for share in shares]

    def run_all(
        self,
        jobs: Sequence[Job],
        on_result: Callable[[JobResult], None],
        on_progress: Callable[[int], None],
        deadline: float | None = None,
    ) -> None:
        self.warm_for(jobs, deadline)
        shares = self._share(jobs)
        lock = threading.Lock()

        def take(own: deque[Job]) -> Job | None:
            with lock:
                if self.stopped or (deadline is not None and time.monotonic() >= deadline):
                    return None
                if own:
                    return own.popleft()
                # Taking another slot's last job would cost a start-up and gain nothing.
                longest = max(shares, key=len)
                return longest.pop() if len(longest) > self.forking else None

        def progress(count: int) -> None:
            with lock:
                on_progress(count)

        def work(slot: Slot, own: deque[Job]) -> None:
            turns = Turns(self._shared.conduct, self._group_locks) if self.slots > 1 else None
            while (job := take(own)) is not None:
                result = slot.run(job, self.forking, turns, deadline, progress)
                with lock:
                    on_result(result)

        self._side_by_side([partial(work, *pair) for pair in zip(self._slots, shares, strict=True)])

    def run_together(
        self, first: Job, second: Job, lag: float = 0.0, deadline: float | None = None
    ) -> list[JobResult]:
        barrier = threading.Barrier(2)

        def work(slot: Slot, job: Job, wait: float) -> JobResult:
            turns = Turns(self._shared.conduct, self._group_locks, barrier, max(0.0, wait))
            try:
                return slot.run(job, self.forking, turns, deadline)
            finally:
                barrier.abort()

        one, other = self._slots[:2]
        return self._side_by_side(
            [partial(work, one, first, -lag), partial(work, other, second, lag)]
        )

    def _side_by_side(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        if len(tasks) == 1:
            return [tasks[0]()]
        with ThreadPoolExecutor(len(tasks)) as pool:
            futures = [pool.submit(task) for task in tasks]
            try:
                return [future.result() for future in futures]
            except BaseException:
                self._shared.stop.set()
                raise

    def _end_interpreters(self) -> None:
        if self._shared.quiet_start:
            for slot in self._slots:
                slot.ask_to_quit()
        for slot in self._slots:
            slot.end_interpreters()

    def close(self) -> None:
        try:
            self._end_interpreters()
        finally:
            while self._hosts:
                self._hosts.pop().close()
