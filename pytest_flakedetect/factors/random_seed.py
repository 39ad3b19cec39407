"""The seed of the random generators.

A round's seed reaches `random` alone, so that ids and secrets never collide on a shared database.
A wide seed, of a thousand million or more, reaches every source. "A..B" sweeps those seeds.
"""

from __future__ import annotations

import random
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from pytest_flakedetect.factors.base import Contact, Needs, Seed, Target, Words
from pytest_flakedetect.factors.entropy import Entropy, numpy_state, numpy_was_seeded
from pytest_flakedetect.factors.repeating import error_of
from pytest_flakedetect.factors.setting import Intervention, Setting, hookimpl
from pytest_flakedetect.factors.sites import Sites

if TYPE_CHECKING:
    import pytest

RANDOM_SEED = "random-seed"
# Seeds of one family share their import-time draws, so they can share an interpreter.
FAMILY_SIZE = 10_000
WIDE = 10**9
SEEDS_TO_PROBE, SEEDS_BESIDE_A_SWEEP = 100, 10
SWEEP_SECONDS_AT_MOST = 3.0  # on the processor: it stops a test that is slow in C
_GLOBAL = "random"
_WORDS_PER_BLOCK = 624
_BLOCKS_TO_SEARCH = 400


def _first(value: str) -> int:
    return int(value.partition("..")[0])


def _is_wide(value: str) -> bool:
    return _first(value) >= WIDE


def family(seed: int) -> int:
    return seed % WIDE // FAMILY_SIZE


def unused_relative(value: str, number: int) -> str:
    """The numbered one of the seeds that no round uses, and under which imports draw the same.

    Rounds count upwards from the first round's seed, so these count downwards.
    """
    seed = _first(value)
    return str(family(seed) * FAMILY_SIZE + (seed - 1 - number) % FAMILY_SIZE)


def _relatives(value: str, count: int, base: int = 0) -> list[str]:
    return [str(base + family(_first(value)) * FAMILY_SIZE + number) for number in range(count)]


def _sweep(value: str, count: int) -> str:
    first = WIDE + family(_first(value)) * FAMILY_SIZE
    return f"{first}..{first + min(count, FAMILY_SIZE) - 1}"


class RandomSeed(Seed):
    name = RANDOM_SEED
    is_chance = True
    watches = frozenset(
        {
            "os.urandom",
            "uuid.uuid4",
            "Random.random",
            "Random.getrandbits",
            "random.random",
            "random.getrandbits",
        }
    )
    words = Words(
        noun="random seed",
        verb="draws",
        advice="make the code right for every draw, or give the test a generator of its own",
    )

    def check(self, value: str) -> None:
        if not value.isdecimal():
            raise ValueError("give a whole number, 0 or more")

    def needs(self, value: str) -> Needs:
        is_wide = _is_wide(value)
        seconds = 0.1 if ".." in value else 0.0
        return Needs(control=is_wide, guard=is_wide, own_imports=False, seconds=seconds)

    def start_key(self, value: str, shaped_imports: bool) -> Hashable:
        return family(_first(value)) if shaped_imports else None

    def setting(self, value: str, sites: Sites) -> Seeder:
        return Seeder(_first(value))

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        usual = target.usual or "0"
        sweeps = [_sweep(usual, target.repeats)] if target.repeats else []
        if target.has_failed:
            # Whoever reads raw entropy, and is seen to fail by it, learns nothing from a seed.
            raw = all(name.endswith(".urandom") for name in contact.calls)
            return [] if raw or not target.has_passed else sweeps + _relatives(usual, 12, WIDE)
        count = SEEDS_BESIDE_A_SWEEP if target.repeats >= SEEDS_TO_PROBE else SEEDS_TO_PROBE
        numbers = range(FAMILY_SIZE // 2, FAMILY_SIZE // 2 + count)  # far from other probes' seeds
        return sweeps + [unused_relative(usual, n) for n in numbers if _GLOBAL in contact.calls]

    def controls(self, value: str) -> Sequence[str]:
        return _relatives(value, 8, WIDE if _is_wide(value) else 0)

    def neighbours(self, value: str) -> Sequence[str]:
        return [_sweep(value, FAMILY_SIZE)] if _is_wide(value) else []

    def describe(self, value: str) -> str:
        return f"fails on some random draws, as with seed {value}"

    def replay_options(self, value: str) -> list[str]:
        return [f"--flake-replay={value}"]


def _was_reseeded(before: tuple[Any, ...]) -> bool:
    """Whether the global generator is somewhere that draws alone would not have taken it."""
    block = random.getstate()[1][:_WORDS_PER_BLOCK]
    twin = random.Random(0)
    twin.setstate(before)
    for _ in range(_BLOCKS_TO_SEARCH):
        if twin.getstate()[1][:_WORDS_PER_BLOCK] == block:
            return False
        twin.getrandbits(32 * _WORDS_PER_BLOCK)
    return True


def _digest(name: str) -> int:
    return zlib.crc32(name.encode(errors="surrogatepass"))


class Seeder(Setting):
    """Gives each test draws of its own, unless the project seeds for itself."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._reseed = random.seed  # tests may patch the module
        self._project_seeds = 0  # at import, and in each shared fixture that is alive
        self._uses: Counter[str] = Counter()
        self._randomly = False
        self._own_hypothesis_seed = False
        self._read_state = random.getstate
        self._last = seed  # of a sweep
        self._failing: str | None = None
        self._entropy = Entropy()
        self._numpy_is_ours = True
        self._numpy_state: object = None
        self._cpu_seconds = time.process_time
        random.seed(family(seed))
        self._import_state = self._forked_state = random.getstate()

    @property
    def project_seeds(self) -> bool:
        return self._project_seeds > 0 and not self._randomly

    def configure(self, config: pytest.Config) -> None:
        self._own_hypothesis_seed = getattr(config.option, "hypothesis_seed", None) is not None
        if config.pluginmanager.has_plugin("randomly"):
            config.option.randomly_seed = family(self._seed)
            config.option.randomly_reorganize = False
            getattr(config, "workerinput", {})["randomly_seed"] = family(self._seed)
            self._randomly = config.option.randomly_reset_seed

    def collected(self) -> bool:
        has_drawn = random.getstate() != self._import_state
        if has_drawn and _was_reseeded(self._import_state):
            self._project_seeds += 1
        self._numpy_is_ours = self._randomly or "numpy.random" not in sys.modules
        self._numpy_is_ours |= not numpy_was_seeded()
        return self._randomly or has_drawn

    def before_forks(self) -> None:
        self._forked_state = random.getstate()

    def after_fork(self) -> None:
        random.setstate(self._forked_state)  # Python reseeds every fork
        self._entropy.seed(None)
        if not numpy_was_seeded():
            sys.modules["numpy.random"].seed()

    def used(self) -> Sequence[str]:
        # Seeding leaves a generator at the end of its block, and any draw moves it on.
        drew = not self.project_seeds and self._read_state()[1][-1] != _WORDS_PER_BLOCK
        before, state = self._numpy_state, numpy_state()
        self._numpy_state = state
        numpy_drew = state is not None and state != before and state[0] != _WORDS_PER_BLOCK
        return [name for name, has_drawn in ((_GLOBAL, drew), ("numpy", numpy_drew)) if has_drawn]

    def take(self) -> Intervention | None:
        failing, self._failing = self._failing, None
        return Intervention(value=failing) if failing else None

    def begin(self, config: pytest.Config, value: str) -> None:
        self._seed = seed = _first(value)
        self._last = int(value.rpartition("..")[2])
        if self._randomly:
            config.option.randomly_seed = seed
        # A forced seed also keeps Hypothesis away from its example database.
        hypothesis = sys.modules.get("hypothesis.core")
        if hypothesis is not None and not self._own_hypothesis_seed:
            vars(hypothesis)["global_force_seed"] = seed

    def _seed_for(self, name: str) -> None:
        self._reseed((self._seed << 40) + (self._uses[name] << 32) + _digest(name))
        self._uses[name] += 1

    def _seed_widely(self, number: int, standard: bool, numpy: bool) -> None:
        self._entropy.seed(number)
        if standard:
            self._reseed(number)
        if numpy and self._numpy_is_ours and "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed(_digest(str(number)))

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not self._project_seeds and not self._randomly:
            self._seed_for(item.nodeid)
        if self._seed >= WIDE:
            self._seed_widely((self._seed << 33) + _digest(item.nodeid), False, True)
            states = (self._read_state(), numpy_state())
            vars(item)["runtest"] = partial(self._run_widely, item, item.runtest, states)

    def _run_widely(self, item: pytest.Item, run: Callable[[], None], states: Any) -> None:
        """Seeds the body anew, so that a sweep needs no set-up, and each seed replays alone."""
        # A fixture may have seeded one on purpose. pytest-randomly overrules that anyway.
        standard = self._randomly or (not self._project_seeds and self._read_state() == states[0])
        numpy = self._randomly or numpy_state() == states[1]

        def attempt(seed: int) -> BaseException | None:
            self._seed_widely((seed << 32) + _digest(item.nodeid), standard, numpy)
            return error_of(item, run)

        limit = self._cpu_seconds() + SWEEP_SECONDS_AT_MOST
        for seed in range(self._seed, self._last + 1):
            if error := attempt(seed):
                if seed > self._seed and attempt(self._seed):
                    return  # it is our repeating that breaks it
                self._failing = str(seed)
                raise error
            if self._cpu_seconds() > limit:
                return

    @hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if fixturedef.scope == "function" or self._project_seeds or self._randomly:
            return (yield)
        # A shared fixture draws the same values whichever test happens to build it.
        tests_state = random.getstate()
        self._seed_for(f"{request.node.nodeid} {fixturedef.argname}")
        before = random.getstate()
        try:
            return (yield)
        finally:
            if _was_reseeded(before):
                self._project_seeds += 1
                request.addfinalizer(self._fixture_ended)
            else:
                random.setstate(tests_state)

    def _fixture_ended(self) -> None:
        self._project_seeds -= 1


FACTOR = RandomSeed()
