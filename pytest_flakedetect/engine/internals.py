"""What we need of pytest that is not public. Checked against pytest 8.0 to 9.2."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

import pytest


def use_base_temp(config: pytest.Config, folder: str) -> None:
    config.option.basetemp = folder
    factory = getattr(config, "_tmp_path_factory", None)
    if factory is not None:
        factory._given_basetemp = Path(folder)
        factory._basetemp = None


def use_cache_folder(config: pytest.Config, folder: str) -> None:
    config._inicache["cache_dir"] = folder
    if hasattr(config, "cache"):
        config.cache._cachedir = Path(folder)


def rewrites_asserts(loader: object) -> bool:
    return type(loader).__name__ == "AssertionRewritingHook"


def tear_down_everything(session: pytest.Session) -> None:
    session._setupstate.teardown_exact(None)


def cache_what_collection_settled(session: pytest.Session) -> None:
    """pytest works these out again for each phase of each test, or in each fork."""
    vars(session)["gethookproxy"] = functools.cache(session.gethookproxy)
    for item in session.items:
        _ = item.location, item.ihook


def parameter_groups(item: pytest.Item) -> dict[str, tuple[tuple[str, int], ...]]:
    """By scope, which values of costly parametrised fixtures the test uses."""
    callspec = getattr(item, "callspec", None)
    groups: dict[str, tuple[tuple[str, int], ...]] = {}
    for name, scope in getattr(callspec, "_arg2scope", {}).items():
        if callspec is not None and scope.value != "function":
            groups[scope.value] = (*groups.get(scope.value, ()), (name, callspec.indices[name]))
    return groups


def share_fixtures(original: pytest.Function, copy: pytest.Function) -> None:
    """Collecting a class again defines its `setUpClass` anew, which would then run twice."""
    copy._fixtureinfo = original._fixtureinfo
    copy.fixturenames = original.fixturenames
    copy._initrequest()


def fixture_functions(item: pytest.Item) -> Iterator[tuple[str, object]]:
    """The name and function of every fixture that the test uses, even through another."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    for name, overrides in definitions.items():
        for definition in overrides:
            yield name, definition.func


def fixture_name(definition: Any) -> str:
    """The same in every process."""
    return f"{definition.baseid}::{definition.argname}".lstrip(".:")


def shared_fixture_name(definition: Any) -> str | None:
    """Its name, if it outlives a test."""
    is_shared = hasattr(definition, "baseid") and definition.scope != "function"
    return fixture_name(definition) if is_shared else None


def failed_fixture(error: BaseException) -> str | None:
    """The shared fixture whose set-up raised this. pytest raises it again for each later test."""
    setting_up = [
        frame.f_locals.get("fixturedef")
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "pytest_fixture_setup"
    ]
    return shared_fixture_name(setting_up[-1]) if setting_up else None


def shared_fixtures(item: pytest.Item) -> tuple[str, ...]:
    """The project's own fixtures that the test uses and that outlive it."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return tuple(
        name
        for overrides in definitions.values()
        for definition in overrides
        if (name := shared_fixture_name(definition))
        if definition.baseid or "conftest" in (definition.func.__module__ or "")
    )


def fixtures_in_use(item: pytest.Item) -> list[object]:
    """While the test runs: also those that were asked for by `getfixturevalue`."""
    return list(getattr(getattr(item, "_request", None), "_fixture_defs", {}).values())


def conftest_session_hooks(config: pytest.Config) -> list[Any]:
    """The conftest.py hooks that set up or clean up once a session."""
    hooks = (
        config.hook.pytest_sessionstart,
        config.hook.pytest_sessionfinish,
        config.hook.pytest_unconfigure,
    )
    implementations = [each for hook in hooks for each in hook.get_hookimpls()]
    return [each for each in implementations if each.plugin_name.endswith("conftest.py")]


def remove_hook(config: pytest.Config, name: str, plugin: object) -> None:
    hook = getattr(config.hook, name)
    if any(each.plugin is plugin for each in hook.get_hookimpls()):
        hook._remove_plugin(plugin)


def fixture_body(member: Any) -> object:
    """The function of a fixture, or None for anything else. It wakes no lazy object."""
    if type(member).__name__ == "FixtureFunctionDefinition":
        return member._get_wrapped_function()
    is_fixture = type(member) is FunctionType and hasattr(member, "_pytestfixturefunction")
    return member.__wrapped__ if is_fixture else None


def failure_text(text: str, path: str, line: int) -> object:
    """A report's `longrepr`. Reporters expect a `reprcrash` with the gist of it."""
    from _pytest._code import code

    whole = code.ReprTracebackNative([f"{text}\n"])
    crash = code.ReprFileLocation(path, line, text.partition("\n")[0])
    return code.ReprExceptionInfo(reprtraceback=whole, reprcrash=crash)


def selects(expression: str, matches: Any) -> bool:
    """Whether a -m or -k expression holds. One that cannot be read selects everything."""
    from _pytest.mark.expression import Expression

    try:
        return Expression.compile(" ".join(expression.split())).evaluate(matches)
    except Exception:  # its class differs between pytest's versions
        return True


def conftest_start_hooks(config: pytest.Config) -> list[Any]:
    hooks = config.hook.pytest_sessionstart.get_hookimpls()
    return [each.function for each in conftest_session_hooks(config) if each in hooks]


def finish_conftest_sessions(
    session: pytest.Session, but: Sequence[object] = (), call: bool = True
) -> None:
    """Call the conftest.py finish hooks now, or never, instead of at the end."""
    config = session.config
    ours = {each.plugin for each in conftest_session_hooks(config)}.difference(but)
    others = [plugin for plugin in config.pluginmanager.get_plugins() if plugin not in ours]
    arguments: dict[str, dict[str, object]] = {
        "pytest_sessionfinish": {"session": session, "exitstatus": session.exitstatus},
        "pytest_unconfigure": {"config": config},
    }
    for name, given in arguments.items():
        hook = config.pluginmanager.subset_hook_caller(name, others)
        finishing = [each.plugin for each in hook.get_hookimpls()]
        if call:
            hook(**given)
        for plugin in finishing:
            remove_hook(config, name, plugin)


def add_to_totals(reporter: Any, category: str, reports: Sequence[object]) -> None:
    """Unlike writing to `stats`, this also works out the closing line's colour."""
    reporter._add_stats(category, reports)


def print_progress_now(reporter: Any) -> None:
    """Newer versions of pytest would print their "[100%]" after our lines."""
    comes_late = hasattr(reporter, "pytest_runtestloop") and reporter.verbosity <= 0
    if comes_late and getattr(reporter, "_show_progress_info", False):
        reporter._write_progress_information_filling_space()
        reporter._show_progress_info = False
