"""How much of the start-up jobs share, and how many interpreters may wait for them."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from pytest_flakedetect import factors
from pytest_flakedetect.engine import internals, messages, system
from pytest_flakedetect.engine.attributes import namespace
from pytest_flakedetect.engine.jobs import Coverage, Job, Stage
from pytest_flakedetect.model import Note
from pytest_flakedetect.paths import is_inside, is_installed
from pytest_flakedetect.run_notes import EarlyFork, LittleMemory, RiskyFork, SlowStart

MOST_WARM, MOST_WARM_IF_LARGE = 5, 2  # collected interpreters a slot
LARGE_BYTES = 150 << 20
# They must patch the standard library before anything else imports it.
_PATCHERS = ("gevent", "eventlet")


@dataclass
class Forking:
    stage: Stage
    insists: bool  # on the last stage, whatever the hazards
    snapshots: bool = False  # Django's test database is migrated once, and then copied
    has_hooks: bool = False  # a conftest.py starts or finishes each session
    preload: messages.Preload | None = None  # known once the user's process has collected
    note: Note | None = None
    memory_note: Note | None = None
    most_warm: int = MOST_WARM
    first: messages.Ready | None = None  # of the first interpreter that got ready
    session: messages.Ready | None = None  # of the first process that collected
    owns_copy: bool = False  # as in `messages.Start`
    own_stage: Stage = Stage.CONFIGURED  # the last from which a fork may collect its own files

    def stage_for(self, job: Job) -> Stage:
        if self.stage is Stage.SPAWN or job.fresh or job.coverage is not Coverage.OFF:
            return Stage.SPAWN
        if not job.needs_own_interpreter:
            return self.stage
        if job.disk is not None:
            return Stage.SPAWN
        as_usual = not job.anew and factors.unprovoked(job.conditions) == job.conditions
        return self._stage_for_own_files(Stage.CONFIGURED if as_usual else Stage.BARE)

    def _stage_for_own_files(self, latest: Stage) -> Stage:
        seconds = self.first.stage_seconds if self.first else [0.0] * Stage.COLLECTED
        stage = min(latest, self.stage, self.own_stage)
        # Past the first stage, each folder needs an interpreter, for the sake of its conftest.py.
        if stage is not Stage.CONFIGURED or seconds[stage] < 2 * seconds[Stage.BARE]:
            stage = min(stage, Stage.BARE)
        # A project that is slow after that gains more from two interpreters side by side.
        return stage if self.start_seconds < 3 * seconds[stage] else Stage.SPAWN

    @property
    def own_files_seconds(self) -> float:
        stage = self._stage_for_own_files(Stage.CONFIGURED)
        return self.start_seconds - (self.first.stage_seconds[stage] if self.first else 0.0)

    @property
    def start_seconds(self) -> float:
        return (self.first.seconds if self.first else 0.0) + self.fork_seconds

    @property
    def fork_seconds(self) -> float:
        return self.session.seconds if self.session and self.session is not self.first else 0.0

    @property
    def is_quiet(self) -> bool:
        """An interpreter that waits has done nothing outside its process."""
        return bool(self.first and self.first.quiet)

    @property
    def may_overlap(self) -> bool:
        """Whole start-ups do nothing outside their processes."""
        return self.is_quiet and not self.has_hooks and bool(self.session and self.session.quiet)

    @property
    def may_start_in_copies(self) -> bool:
        """Whole start-ups could overlap, if each had a copy of the project."""
        return self.is_quiet and bool(self.session and self.session.only_files)

    def in_a_copy_of_its_own(self) -> Forking:
        """There, one interpreter at a time may collect once, and keep its session's files."""
        return replace(self, stage=Stage.COLLECTED, owns_copy=True, most_warm=1)

    def learn(self, ready: messages.Ready, slots: int) -> None:
        """From an interpreter that collects what the user's does, or from its fork."""
        self.first = self.first or ready
        if self.session is None and ready.stage == Stage.COLLECTED:
            self.session = ready
            self._fit(ready.resident_bytes, slots)

    def _fit(self, size: int, slots: int) -> None:
        self.most_warm = MOST_WARM_IF_LARGE if size > LARGE_BYTES else MOST_WARM
        limit = system.memory_limit() or 0
        # The user's process holds one copy, and each running fork may come to hold another.
        room = (limit // size - 1) // slots - 1 if limit and size else MOST_WARM
        self.most_warm = max(1, min(room, self.most_warm))
        if room < MOST_WARM_IF_LARGE:
            self.memory_note = LittleMemory(limit >> 20, size >> 20, self.most_warm)

    def lanes_that_fit(self, wanted: int, are_clones: bool) -> int:
        """Half of the memory is left for what the tests themselves may need."""
        size = self.session.resident_bytes if self.session else 0
        limits = filter(None, (system.memory_limit(), system.available_memory()))
        room = min(limits, default=0) // 2
        each = size * (1 if are_clones else self.most_warm + 1)
        fit = (room - size * self.most_warm) // each if size and room else system.usable_cores()
        return max(1, min(wanted, fit))

    def heed(self, ready: messages.Ready, own_files: bool) -> bool:
        """Fork earlier from now on, if it is not safe there. Says whether that changed anything."""
        if not ready.fork_hazard:
            return False
        if own_files:
            self.own_stage = min(self.own_stage, Stage(ready.safe_stage))
        elif self.insists:
            self.note = RiskyFork(ready.fork_hazard)
            return False
        elif ready.safe_stage == ready.stage:  # only the preloaded libraries made it unsafe
            self.preload = messages.Preload()
        else:
            self.retreat(Stage(ready.safe_stage), ready.fork_hazard)
        return True

    def retreat(self, stage: Stage, reason: str) -> None:
        if stage < self.stage:
            self.stage, self.first, self.session = stage, None, None
            self.note = EarlyFork(reason) if stage else SlowStart(reason)


def libraries_imported(
    before: Collection[str], project: str, environment: Mapping[str, str]
) -> messages.Preload:
    """What this process has imported since `before`, in that order, and is not the project's."""
    names, fenced = [], set()
    for name, module in list(sys.modules.items()):
        file, loader = map(namespace(module).get, ("__file__", "__loader__"))
        if isinstance(file, str) and name not in before:
            names.append(name)
            is_own = is_inside(file, project) and not is_installed(file)
            if is_own or internals.rewrites_asserts(loader):
                fenced.add(name.partition(".")[0])
    names = [name for name in names if name.partition(".")[0] not in fenced]
    variables = dict(os.environ.items() - environment.items())
    is_patched = not sys.modules.keys().isdisjoint(_PATCHERS)
    return messages.Preload([] if is_patched else names, sorted(fenced), variables)
