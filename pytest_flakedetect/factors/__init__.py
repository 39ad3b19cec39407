"""All factors. Other code handles `Conditions` through these functions."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from importlib import import_module

from pytest_flakedetect.factor_names import PROVOKED, SEEDS
from pytest_flakedetect.factors.base import Factor, Seed
from pytest_flakedetect.model import Cause, Conditions

FACTORS: dict[str, Factor] = {
    name: import_module(f"{__name__}.{name.replace('-', '_')}").FACTOR
    for name in (*SEEDS, *PROVOKED)
}
CAUSES = (*FACTORS, *(cause for name, cause in vars(Cause).items() if name.isupper()))


def known(conditions: Conditions) -> list[tuple[Factor, str]]:
    """In the list's order. A history may name factors of a later release, which are left out."""
    return [(factor, conditions[name]) for name, factor in FACTORS.items() if name in conditions]


def _seeds(conditions: Conditions) -> list[tuple[Seed, str]]:
    return [(factor, value) for factor, value in known(conditions) if isinstance(factor, Seed)]


def variables(conditions: Conditions) -> dict[str, str]:
    return {k: v for seed, value in _seeds(conditions) for k, v in seed.variables(value).items()}


def unprovoked(conditions: Conditions) -> Conditions:
    return Conditions({seed.name: value for seed, value in _seeds(conditions)})


def need_guard(conditions: Conditions) -> bool:
    return any(factor.needs(value).guard for factor, value in known(conditions))


def start_key(conditions: Conditions, shaped_imports: Collection[str] = FACTORS) -> Hashable:
    """Equal for the conditions that forks of one interpreter can have."""
    keys = ((s.name, s.start_key(v, s.name in shaped_imports)) for s, v in _seeds(conditions))
    return tuple(pair for pair in keys if pair[1] is not None)


def replay_options(conditions: Conditions) -> list[str]:
    options = [each for seed, value in _seeds(conditions) for each in seed.replay_options(value)]
    return options + [f"--flake-with={f.name}={v}" for f, v in known(conditions) if f.provoked]
