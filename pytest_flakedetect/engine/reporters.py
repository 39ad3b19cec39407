"""Which plugins only report. They hear nothing in rounds, and one result a test afterwards."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

import pytest

from pytest_flakedetect.engine import internals

HOOKS = (
    *("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish"),
    "pytest_warning_recorded",
)
# They keep their own books by these hooks: syrupy would call every snapshot unused.
_BOOKKEEPERS = ("_pytest", "pytest_flakedetect", "syrupy")
_PHASES = ("pytest_runtest_setup", "pytest_runtest_call", "pytest_runtest_teardown")
_AROUND_TESTS = ("pytest_runtest_protocol", "pytest_runtest_makereport")


def reporters(config: pytest.Config) -> list[object]:
    """The plugins that take test reports, unless a test's outcome may rest on what they keep."""
    return [
        each.plugin
        for each in config.hook.pytest_runtest_logreport.get_hookimpls()
        if str(each.function.__module__).partition(".")[0] not in _BOOKKEEPERS
        and not _passes_data_to(each.plugin, _parts_of_tests(each.plugin))
    ]


def silence(config: pytest.Config) -> None:
    for plugin in reporters(config):
        for name in HOOKS:
            internals.remove_hook(config, name, plugin)


def reporting_at_finish(config: pytest.Config) -> list[object]:
    """The reporters whose finish hook writes out what they have heard."""
    return [
        plugin
        for plugin in reporters(config)
        if not hasattr(plugin, "pytest_sessionstart")
        and _passes_data_to(plugin, _hooks(plugin, ("pytest_sessionfinish", "pytest_unconfigure")))
    ]


def _hooks(plugin: object, names: Iterable[str]) -> list[Any]:
    return [getattr(plugin, name) for name in names if hasattr(plugin, name)]


def _parts_of_tests(plugin: object) -> list[Any]:
    is_module = inspect.ismodule(plugin)
    members = vars(plugin if is_module else type(plugin)).values()
    # A reporter class often fills its own lists around a test.
    hooks = _hooks(plugin, _PHASES + _AROUND_TESTS * is_module)
    return [*hooks, *filter(None, map(internals.fixture_body, members))]


def _passes_data_to(plugin: object, functions: Iterable[Any]) -> bool:
    """Whether its reporting hooks and these functions name the same variable."""
    variables = getattr(plugin, "__dict__", {})
    shared = _names(_hooks(plugin, HOOKS)) & _names(functions) & variables.keys()
    values = (variables[name] for name in shared)
    if not inspect.ismodule(plugin):
        return any(isinstance(value, (list, dict, set, int, type(None))) for value in values)
    return any(not (callable(value) or inspect.ismodule(value)) for value in values)


def _names(functions: Iterable[Any]) -> set[str]:
    codes = [function.__code__ for function in functions if hasattr(function, "__code__")]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return {name for code in codes for name in code.co_names}
