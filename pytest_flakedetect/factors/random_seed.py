"""The seed of the global random generators."""

from __future__ import annotations

import random
import sys
import zlib
from collections import Counter
from collections.abc import Generator, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from pytest_flakedetect.factors.base import Contact, Factor, Setting, hookimpl
from pytest_flakedetect.model import Cause

if TYPE_CHECKING:
    import pytest

RANDOM_SEED = Cause.RANDOM_SEED.value
# Seeds of one family share their import-time draws, so they can share an interpreter.
FAMILY_SIZE = 10_000
SEEDS_TO_PROBE = 100
_WORDS_PER_BLOCK = 624
_BLOCKS_TO_SEARCH = 400


def family(seed: int) -> int:
    return seed // FAMILY_SIZE


def _relatives(seed: str, count: int) -> list[str]:
    return [str(family(int(seed)) * FAMILY_SIZE + number) for number in range(count)]


class RandomSeed(Factor):
    cause = Cause.RANDOM_SEED
    provoked = False
    noun = "random seed"
    verb = "draws"
    advice = "make the code right for every draw, or give the test a generator of its own"

    def check(self, value: str) -> None:
        if not value.isdecimal():
            raise ValueError("give a whole number, 0 or more")

    def start_key(self, value: str, shaped_imports: bool) -> Hashable:
        return family(int(value)) if shaped_imports else None

    def setting(self, value: str) -> Seeder:
        return Seeder(int(value))

    def values(self, contact: Contact, usual: str | None, rng: random.Random) -> Sequence[str]:
        return _relatives(usual or "0", SEEDS_TO_PROBE)

    def controls(self, value: str) -> Sequence[str]:
        return _relatives(value, 8)

    def describe(self, value: str) -> str:
        return f"on some random draws, as with seed {value}"

    def replay_option(self, value: str) -> str:
        return f"--flake-replay={value}"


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
        random.seed(family(seed))
        self._import_state = self._collected_state = random.getstate()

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
        self._collected_state = random.getstate()
        if self._collected_state != self._import_state and _was_reseeded(self._import_state):
            self._project_seeds += 1
        return self._randomly or self._collected_state != self._import_state

    def after_fork(self) -> None:
        random.setstate(self._collected_state)  # Python reseeds every fork
        numpy_random = sys.modules.get("numpy.random")
        # numpy forgets its seed sequence once a project has seeded it.
        generator = getattr(numpy_random, "get_bit_generator", object)()
        if numpy_random is not None and getattr(generator, "seed_seq", None) is not None:
            numpy_random.seed()

    def was_used(self) -> bool:
        # Seeding leaves the generator at the end of its block, and any draw moves it on.
        return not self.project_seeds and self._read_state()[1][-1] != _WORDS_PER_BLOCK

    def begin(self, config: pytest.Config, value: str) -> None:
        self._seed = seed = int(value)
        if self._randomly:
            config.option.randomly_seed = seed
        # A forced seed also keeps Hypothesis away from its example database.
        hypothesis = sys.modules.get("hypothesis.core")
        if hypothesis is not None and not self._own_hypothesis_seed:
            vars(hypothesis)["global_force_seed"] = seed

    def _seed_for(self, name: str) -> None:
        digest = zlib.crc32(name.encode(errors="surrogatepass"))
        self._reseed((self._seed << 40) + (self._uses[name] << 32) + digest)
        self._uses[name] += 1

    @hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not self._project_seeds and not self._randomly:
            self._seed_for(item.nodeid)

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
