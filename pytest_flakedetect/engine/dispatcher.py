"""The part of the engine that gives each job to a slot or a lane."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pytest_flakedetect import factors
from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.disks import still_there
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.jobs import Job, JobResult, Stage
from pytest_flakedetect.engine.lanes import (
    MOST_FILES_TO_COPY,
    MOST_LANES,
    Ground,
    Lanes,
    ground_for_lanes,
    lanes_wanted,
)
from pytest_flakedetect.engine.link import Host, LocalHost
from pytest_flakedetect.engine.locks import SlotLocks
from pytest_flakedetect.engine.slot import Slot
from pytest_flakedetect.engine.state import EngineState

T = TypeVar("T")


class Dispatcher:
    def __init__(
        self, local: LocalHost, invocation: Invocation, state: EngineState, allows_lanes: bool
    ) -> None:
        self._local = local
        self._invocation = invocation
        self._state = state
        self._forking = state.forking
        self._allows_lanes = allows_lanes
        self._slots = [self._slot(local, None)]
        self._lanes = Lanes()
        self._own_lane: dict[int, Slot] = {}  # by thread
        self._group_locks: dict[str, threading.Lock] = {}

    def _slot(self, host: Host, identity: dict[str, Any] | None) -> Slot:
        return Slot(host, self._local, self._invocation, self._state, identity)

    @property
    def slots(self) -> int:
        return self._lanes.usual_width or len(self._slots)

    @property
    def stopped(self) -> bool:
        return self._state.signals.stop.is_set()

    @property
    def forking(self) -> bool:
        return self._forking.stage is not Stage.SPAWN

    @property
    def has_lanes(self) -> bool:
        return bool(self._lanes.slots)

    @property
    def may_open_lanes(self) -> bool:
        state = self._state
        is_free = self._allows_lanes and self.slots == 1 and not state.options.show_output
        is_troubled = state.hangs.known or state.copies.avoided
        return is_free and self.forking and self._forking.is_quiet and not is_troubled

    def keep_to_themselves(self, tests: Collection[str]) -> bool:
        usage = self._state.effects.usage
        reach_out = any(usage[test].may_reach_out for test in tests if test in usage)
        return self._forking.may_overlap and not reach_out

    def open_lanes(self, tests: Collection[str]) -> None:
        state, home = self._state, self._slots[0]
        tests = state.effects.usage.keys() & tests
        if not self.may_open_lanes or not (ground := ground_for_lanes(state, tests)):
            return
        original = home if ground is Ground.PROJECT else None
        # A clone costs nothing until it is used, but a lane in a copy starts up anew.
        cores = system.usable_cores()
        most = max(MOST_LANES, cores) if original else cores
        count = self._forking.lanes_that_fit(most, bool(original))
        width = min(count, lanes_wanted(state, [Job(tuple(tests))]))
        local, effects = self._local, state.effects
        piles_up = not original and bool(still_there(effects.files))
        collects_once = not (original or piles_up) and self._forking.stage < Stage.COLLECTED
        if collects_once:
            state = replace(state, forking=self._forking.in_a_copy_of_its_own())
        slots = [Slot(local, local, self._invocation, state, None, original) for _ in range(count)]
        if width > 1 and (original or slots[0].can_copy(MOST_FILES_TO_COPY)):
            effects.take_turns = effects.outside_users if original else effects.machine_users
            failed = set(state.received.tracebacks) if piles_up or collects_once else None
            self._lanes = Lanes(slots, ground, tests, width, failed)

    def start_early(self, jobs: Sequence[Job], beside_tests: bool = True) -> None:
        """Each interpreter pauses at its first outside effect."""
        firsts = {factors.start_key(job.conditions): job for job in reversed(jobs)}
        room = min(system.usable_cores() - self.slots, 1 if system.memory_limit() else 2)
        may_overlap = self._forking.first is None or self._forking.may_overlap
        if self.forking and may_overlap and room > 0 and not self._state.copies.avoided:
            some = [job for job in jobs if job in firsts.values()]
            self._slots[0].interpreters.start_ahead(some[:room] if beside_tests else some)

    def prepare(self, jobs: Sequence[Job]) -> None:
        may_overlap = self._forking.may_overlap and not self._state.copies.avoided
        is_shared = self._own_lane and self._slot_in_the_project is self._slots[0]
        if self.forking and may_overlap and not is_shared:
            interpreters = self._slot_in_the_project.interpreters
            here = [j for j in jobs if j.disk is None and not self._state.obstacles.needs_copy(j)]
            spawned = [job for job in here if not interpreters.is_warm_for(job)]
            interpreters.warm_for(spawned[: max(2, system.usable_cores())], None)

    @property
    def _slot_in_the_project(self) -> Slot:
        """For the calling thread."""
        lane = self._own_lane.get(threading.get_ident())
        return lane if lane and self._lanes.ground is Ground.PROJECT else self._slots[0]

    def _forked(self, jobs: Sequence[Job]) -> list[Job]:
        here = self.forking and not self._state.copies.avoided
        return [job for job in jobs if here and not job.needs_own_interpreter and job.disk is None]

    def _warm_for(self, slot: Slot, jobs: Sequence[Job], deadline: float | None) -> None:
        if self._forking.session is None:  # how many will fit is not known yet
            slot.interpreters.warm_for(self._forked(jobs)[:1], deadline)
        if self._forking.session is not None:
            slot.interpreters.warm_for(self._forked(jobs), deadline)

    def run(self, job: Job, deadline: float | None = None) -> JobResult:
        lanes, lane = self._lanes, self._own_lane.get(threading.get_ident())
        # What confirms a finding runs as its replay will: in the project, and beside nothing.
        if lane and lanes.admits(job) and not job.needs_own_interpreter:
            in_copy = lanes.ground is Ground.COPIES
            with lanes.occupying([lane]):
                result = lane.run(job, self._locks(), deadline, in_copy=in_copy)
            if not lanes.has_lost(result):
                return result
        with lanes.occupying(lanes.slots):
            return self._slot_in_the_project.run(job, deadline=deadline)

    def do_all(self, tasks: Sequence[Callable[[], None]]) -> None:
        waiting = deque(tasks)

        def work(lane: Slot) -> None:
            self._own_lane[threading.get_ident()] = lane
            try:
                while task := _next(waiting):
                    task()
            finally:
                del self._own_lane[threading.get_ident()]

        if lanes := self._lanes.slots[: min(len(tasks), self.slots)] if tasks[1:] else ():
            self._side_by_side([partial(work, lane) for lane in lanes])
        while task := _next(waiting):
            task()

    def _locks(self) -> SlotLocks:
        return SlotLocks(self._state.effects, self._group_locks)

    def run_all(
        self,
        jobs: Sequence[Job],
        on_result: Callable[[JobResult], None],
        on_progress: Callable[[int], None],
        deadline: float | None = None,
    ) -> None:
        lanes, home = self._lanes, self._slots[0]
        in_lanes = list(filter(lanes.admits, jobs))
        rest = [job for job in jobs if not lanes.admits(job)]

        def on_result_in_a_lane(result: JobResult) -> None:
            if lanes.has_lost(result):
                rest.append(result.job)
            else:
                on_result(result)
            if lanes.should_close(result):
                lanes.tests = ()
                for queue in queues:
                    rest.extend(queue)
                    queue.clear()

        if in_lanes and lanes.ground is Ground.PROJECT:
            self._warm_for(home, in_lanes, deadline)
            slots = lanes.slots_for(lanes_wanted(self._state, in_lanes), len(in_lanes))
            queues = [deque(in_lanes)] * len(slots)  # any lane can clone any interpreter
            self._work_off(slots, queues, on_result, on_progress, deadline)
        elif in_lanes:
            queues = _shares_of(in_lanes, len(lanes.slots), by_interpreter=True)
            self._work_off(lanes.slots, queues, on_result_in_a_lane, on_progress, deadline)
        if rest:
            queues = _shares_of(rest, len(self._slots), by_interpreter=self.forking)
            for slot, queue in zip(self._slots, queues, strict=True):
                slot.interpreters.start_ahead(self._forked(queue)[:1])
            # One after another, so that start-ups overlap only while they touch nothing outside.
            for slot, queue in zip(self._slots, queues, strict=True):
                self._warm_for(slot, queue, deadline)
            self._work_off(self._slots, queues, on_result, on_progress, deadline)

    def _work_off(
        self,
        slots: Sequence[Slot],
        queues: Sequence[deque[Job]],
        on_result: Callable[[JobResult], None],
        on_progress: Callable[[int], None],
        deadline: float | None,
    ) -> None:
        lock, are_lanes = threading.Lock(), slots is not self._slots
        in_copy = are_lanes and self._lanes.ground is Ground.COPIES

        def take(own: deque[Job]) -> Job | None:
            with lock:
                if self.stopped or (deadline is not None and time.monotonic() >= deadline):
                    return None
                if own:
                    return own.popleft()
                # Taking another slot's last job would cost a start-up and gain nothing.
                longest = max(queues, key=len)
                return longest.pop() if len(longest) > self.forking else None

        def progress(count: int) -> None:
            with lock:
                on_progress(count)

        def work(slot: Slot, own: deque[Job]) -> None:
            locks = self._locks() if are_lanes or len(slots) > 1 else None
            while (job := take(own)) is not None:
                if not are_lanes and not slot.interpreters.is_warm_for(job):
                    with lock:
                        coming = [job, *own]
                    self._warm_for(slot, coming if self._forked([job]) else [], deadline)
                on_tests = progress if not job.watch else lambda count: None
                result = slot.run(job, locks, deadline, on_tests, in_copy)
                with lock:
                    on_result(result)

        self._side_by_side([partial(work, *pair) for pair in zip(slots, queues, strict=True)])

    def run_together(
        self, first: Job, second: Job, lag: float = 0.0, deadline: float | None = None
    ) -> list[JobResult]:
        barrier = threading.Barrier(2)

        def work(slot: Slot, job: Job, wait: float) -> JobResult:
            locks = SlotLocks(self._state.effects, self._group_locks, barrier, max(0.0, wait))
            try:
                return slot.run(job, locks, deadline)
            finally:
                barrier.abort()

        one, other = (self._lanes.slots or self._slots)[:2]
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
                self._state.signals.stop.set()
                raise

    def _end_interpreters(self) -> None:
        for slots in (self._lanes.slots, self._slots):  # clones end before their originals
            for slot in slots if self._forking.is_quiet else ():
                slot.interpreters.ask_to_quit()
            for slot in slots:
                slot.interpreters.end_all()


def _shares_of(jobs: Sequence[Job], slots: int, by_interpreter: bool) -> list[deque[Job]]:
    """With `by_interpreter`, each slot gets few interpreters to start."""
    order = list(range(len(jobs)))
    shares = [order[slot::slots] for slot in range(slots)]
    if by_interpreter:
        starts = [factors.start_key(job.conditions) for job in jobs]
        ranks = {start: rank for rank, start in enumerate(dict.fromkeys(starts))}
        order.sort(key=lambda index: ranks[starts[index]])
        shares = [[] for _ in range(slots)]
        for place, index in enumerate(order):
            shares[place * min(slots, len(jobs)) // len(jobs)].append(index)
    return [deque(jobs[index] for index in sorted(share)) for share in shares]


def _next(waiting: deque[T]) -> T | None:
    """Several threads may call it at once."""
    with contextlib.suppress(IndexError):
        return waiting.popleft()
    return None
