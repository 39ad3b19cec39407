"""Seed what ordinary rounds leave to real entropy: os.urandom, numpy and unseeded generators."""

from __future__ import annotations

import os
import random
import sys
import weakref
import zlib
from collections import Counter
from typing import Any


def numpy_state() -> tuple[int, int] | None:
    """Where numpy's global generator stands, if it is loaded."""
    get = getattr(sys.modules.get("numpy.random"), "get_state", None)
    state = get(legacy=False)["state"] if get else {}
    return (int(state["pos"]), int(state["key"][0])) if "pos" in state else None


def numpy_was_seeded() -> bool:
    # numpy forgets its seed sequence once it is seeded.
    generator = getattr(sys.modules.get("numpy.random"), "get_bit_generator", object)()
    return getattr(generator, "seed_seq", None) is None


class Entropy:
    """Make it before the project is imported, to learn which generators have no seed."""

    def __init__(self) -> None:
        self._stream: random.Random | None = None
        self._spare = random.Random(0)
        self._urandom = os.urandom
        # By the line that made each, which is the same in a replay.
        self._unseeded: weakref.WeakKeyDictionary[random.Random, int] = weakref.WeakKeyDictionary()
        self._made: Counter[str] = Counter()
        self._seed, set_state = random.Random.seed, random.Random.setstate

        def seed(generator: random.Random, a: Any = None, *more: Any, **named: Any) -> None:
            self._seed(generator, self._note(generator, a), *more, **named)

        def setstate(generator: random.Random, state: Any) -> None:
            self._note(generator, 0)
            set_state(generator, state)

        random.Random.seed, random.Random.setstate = seed, setstate  # type: ignore[method-assign, assignment]

    def _note(self, generator: random.Random, seed: Any) -> Any:
        if type(generator).__hash__ is not object.__hash__:
            return seed
        self._unseeded.pop(generator, None)
        maker = sys._getframe(2).f_back
        if seed is not None or maker is None or maker.f_globals.get("__name__") == "tempfile":
            return seed
        line = f"{maker.f_globals.get('__name__')}:{maker.f_lineno}"
        self._made[line] += 1
        self._unseeded[generator] = zlib.crc32(line.encode(errors="replace"), self._made[line])
        return self._stream and self._stream.getrandbits(64)

    def _bytes(self, size: int, /) -> bytes:
        return self._stream.randbytes(size) if self._stream and size > 0 else self._urandom(size)

    def seed(self, seed: int | None) -> None:
        """With None, all is as unpredictable as in a new interpreter."""
        self._stream = None if seed is None else self._spare
        self._seed(self._spare, seed and ~seed << 1)
        for generator, name in list(self._unseeded.items()):
            self._seed(generator, None if seed is None else (seed << 32) + name)
        if seed is not None and os.urandom is self._urandom:
            # `secrets`, `SystemRandom` and numpy's `default_rng` draw through the second.
            vars(os)["urandom"] = vars(random)["_urandom"] = self._bytes
