"""PYTHONHASHSEED, which decides the order of a set of strings."""

from __future__ import annotations

from collections.abc import Hashable

from pytest_flakedetect.factors.base import Factor
from pytest_flakedetect.model import Cause

HASH_SEED = Cause.HASH_SEED.value


class HashSeed(Factor):
    cause = Cause.HASH_SEED
    provoked = False
    noun = "hash seed"
    advice = "sort the set, or compare without regard to order"

    def variables(self, value: str) -> dict[str, str]:
        return {"PYTHONHASHSEED": value}

    def start_key(self, value: str, shaped_imports: bool) -> Hashable:
        return value

    def describe(self, value: str) -> str:
        return f"fails when a set comes in another order, as with PYTHONHASHSEED={value}"

    def replay_option(self, value: str) -> None:
        return None
