"""The list of factors. Everything else handles `Conditions` without knowing one by name."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from pytest_flakedetect.factors.base import Factor
from pytest_flakedetect.factors.clock import Clock
from pytest_flakedetect.factors.file_order import FileOrder
from pytest_flakedetect.factors.hash_seed import HashSeed
from pytest_flakedetect.factors.random_seed import RandomSeed
from pytest_flakedetect.factors.row_order import RowOrder
from pytest_flakedetect.factors.time_zone import TimeZone
from pytest_flakedetect.factors.timing import Timing
from pytest_flakedetect.model import Cause, Conditions

_ALL: tuple[Factor, ...] = (
    HashSeed(),
    RandomSeed(),
    TimeZone(),
    Clock(),
    FileOrder(),
    RowOrder(),
    Timing(),
)
FACTORS = {factor.name: factor for factor in _ALL}
CAUSES = (*FACTORS, *(cause for name, cause in vars(Cause).items() if name.isupper()))


def known(conditions: Conditions) -> list[tuple[Factor, str]]:
    """In the list's order. A history may name factors of a later release, which are left out."""
    return [(factor, conditions[name]) for name, factor in FACTORS.items() if name in conditions]


def variables(conditions: Conditions) -> dict[str, str]:
    return {k: v for factor, value in known(conditions) for k, v in factor.variables(value).items()}


def unprovoked(conditions: Conditions) -> Conditions:
    return Conditions({f.name: value for f, value in known(conditions) if not f.provoked})


def need_guard(conditions: Conditions) -> bool:
    return any(factor.needs_guard(value) for factor, value in known(conditions))


def start_key(conditions: Conditions, shaped_imports: Collection[str] = FACTORS) -> Hashable:
    """Equal for the conditions that forks of one interpreter can have."""
    keys = ((f.name, f.start_key(v, f.name in shaped_imports)) for f, v in known(conditions))
    return tuple(pair for pair in keys if pair[1] is not None)
