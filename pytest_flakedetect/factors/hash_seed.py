"""PYTHONHASHSEED, which decides the order of a set of strings."""

from __future__ import annotations

import dis
from collections.abc import Hashable
from types import CodeType

from pytest_flakedetect.factors.base import Factor

HASH_SEED = "hash-seed"
_SET_OPERATIONS = {dis.opmap["BUILD_SET"]}
_SET_NAMES = {"set", "frozenset", "hash", "keys", "union", "intersection", "difference"}


class HashSeed(Factor):
    name = HASH_SEED
    provoked = False
    noun = "hash seed"
    advice = "sort the set, or compare without regard to order"

    def is_touched_by(self, code: CodeType) -> bool:
        makes_set = not _SET_OPERATIONS.isdisjoint(code.co_code[::2])
        holds_set = any(isinstance(constant, frozenset) for constant in code.co_consts)
        return makes_set or holds_set or not _SET_NAMES.isdisjoint(code.co_names)

    def variables(self, value: str) -> dict[str, str]:
        return {"PYTHONHASHSEED": value}

    def start_key(self, value: str, shaped_imports: bool) -> Hashable:
        return value

    def describe(self, value: str) -> str:
        return f"fails when a set comes in another order, as with PYTHONHASHSEED={value}"

    def replay_option(self, value: str) -> None:
        return None
