"""PYTHONHASHSEED, which decides the order of a set of strings."""

from __future__ import annotations

import dis
from collections.abc import Hashable, Sequence
from types import CodeType

from pytest_flakedetect.factors.base import Seed, Words

HASH_SEED = "hash-seed"
_SET_OPERATIONS = {dis.opmap["BUILD_SET"]}
_SET_NAMES = {"set", "frozenset", "hash", "keys", "union", "intersection", "difference"}


class HashSeed(Seed):
    name = HASH_SEED
    watches = frozenset()
    words = Words(
        noun="hash seed",
        verb="",
        advice="sort the set, or compare without regard to order",
    )

    def touches_in(self, code: CodeType) -> Sequence[str]:
        makes_set = not _SET_OPERATIONS.isdisjoint(code.co_code[::2])
        holds_set = any(isinstance(constant, frozenset) for constant in code.co_consts)
        names_set = not _SET_NAMES.isdisjoint(code.co_names)
        return ["set"] if makes_set or holds_set or names_set else []

    def variables(self, value: str) -> dict[str, str]:
        return {"PYTHONHASHSEED": value}

    def start_key(self, value: str, shaped_imports: bool) -> Hashable:
        return value

    def describe(self, value: str) -> str:
        return f"fails when a set comes in another order, as with PYTHONHASHSEED={value}"


FACTOR = HashSeed()
