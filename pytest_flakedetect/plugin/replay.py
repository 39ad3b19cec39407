"""--flake-replay: run exactly the ids given, in the order given, in this process."""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_flakedetect import factors
from pytest_flakedetect.engine import sequencing
from pytest_flakedetect.engine.other_options import Role, switch_off
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.factors import FACTORS, need_guard
from pytest_flakedetect.factors.applied import Applied
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.model import Conditions
from pytest_flakedetect.nodeid import function_of, names_of, parameter_words
from pytest_flakedetect.plugin.beside import Beside
from pytest_flakedetect.plugin.disposable import disposable_of
from pytest_flakedetect.plugin.options import path_setting, setting
from pytest_flakedetect.plugin.replay_guard import ReplayGuard


class Replaying:
    def __init__(self, config: pytest.Config) -> None:
        self._seed: int = setting(config, "flake_replay")
        given = Conditions(dict(map(_condition, config.known_args_namespace.flake_with or ())))
        if need_guard(given) and not (disposable := disposable_of(config)).everything:
            config.pluginmanager.register(ReplayGuard(config, disposable))
        self._conditions = Conditions({RANDOM_SEED: self._seed, **given})
        self._applied = Applied(self._conditions, str(config.rootpath))
        self._finder = sequencing.ItemFinder()
        self._wanted: list[tuple[Path, str]] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        switch_off(config, Role.DISTRIBUTES, Role.REORDERS)
        self._applied.configure(config)
        config.pluginmanager.register(self._finder)
        if config.option.flake_beside:
            config.pluginmanager.register(beside := Beside(config))
            config.args = config.option.flake_beside if beside.is_partner else config.args
        if not config.option.pyargs:
            self._collect_whole_files(config)
        return (yield)

    def _collect_whole_files(self, config: pytest.Config) -> None:
        """We match ids ourselves, since pytest drops repeats and cannot parse every id."""
        here = config.invocation_params.dir
        imports = [here / file for file in config.option.flake_import or ()]
        tests = [(here, test) for test in config.args]
        if path := path_setting(config, "flake_ids"):
            listed = _read_ids(path) if os.path.exists(path) else _stored_ids(config, path)
            imports += [config.rootpath / file for file in listed["imports"]]
            tests = [(config.rootpath, test) for test in listed["tests"]]
        for base, test in tests:
            file, _, names = test.partition("::")
            self._wanted.append((Path(os.path.abspath(base / file)), names))
        files = {*imports, *(file for file, _ in self._wanted)}
        config.args = sequencing.in_collection_order(map(str, files))

    def pytest_report_header(self) -> str:
        hash_seed = os.environ.get("PYTHONHASHSEED") or "unset, so set order is not replayed"
        return f"flakedetect: replay of seed {self._seed}, PYTHONHASHSEED {hash_seed}"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        if self._wanted and not session.testsfailed:
            self._finder.add(items)
            items[:] = filter(None, self._finder.resolve(self._wanted_ids(items)))

    def _wanted_ids(self, selected: list[pytest.Item]) -> list[str]:
        exact = {(item.path, names_of(test)): test for test, item in self._finder.items.items()}
        tests = []
        for path, names in self._wanted:
            if (path, names) in exact:
                tests.append(exact[path, names])
            elif members := [item.nodeid for item in selected if _is_within(item, path, names)]:
                tests += members
            elif moved := _look_alikes(
                names, [t for (file, _), t in exact.items() if file == path]
            ):
                tests += moved
            else:
                raise pytest.UsageError(
                    f"--flake-replay: {path}{'::' if names else ''}{names} was not collected. "
                    "Check the id, and run the command from the rootdir."
                )
        return tests

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._applied.collected(session.config)
        self._applied.begin(session.config, self._conditions)
        return (yield)


def _condition(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    try:
        if name not in FACTORS or not value:
            raise ValueError(f"give NAME=VALUE, where NAME is one of {', '.join(FACTORS)}")
        if reason := FACTORS[name].unavailable():
            raise ValueError(reason)
        FACTORS[name].check(value)
        for variable, wanted in factors.variables(Conditions({name: value})).items():
            if os.environ.get(variable) != wanted:
                raise ValueError(
                    f"Python reads it as it starts, so set {variable}={wanted} instead"
                )
    except ValueError as error:
        raise pytest.UsageError(f"--flake-with={text!r} is not valid: {error}.") from None
    return name, value


def _look_alikes(names: str, tests: list[str]) -> list[str]:
    """The cases that an id may mean whose parameters come from the clock or from chance."""
    function, wanted = names.partition("[")[0], parameter_words(f"::{names}")
    cases = {t: parameter_words(t) for t in tests if names_of(function_of(t)) == function}
    here = {word for words in cases.values() for word in words}

    def may_stand_for(word: str, other: str) -> bool:
        was_drawn = word not in here and (len(word) == len(other) or not word.isalpha())
        return word == other or was_drawn

    return [
        test
        for test, words in cases.items()
        if len(words) == len(wanted) and all(map(may_stand_for, wanted, words))
    ]


def _is_within(item: pytest.Item, path: Path, names: str) -> bool:
    if not names:
        return item.path.is_relative_to(path)
    own_names = names_of(item.nodeid)
    return item.path == path and own_names.startswith((f"{names}::", f"{names}["))


def _read_ids(path: str) -> dict[str, list[str]]:
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        return {key: [str(entry) for entry in content[key]] for key in ("imports", "tests")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise pytest.UsageError(
            f"--flake-ids: cannot read {path} ({error}). Delete it, and the history's copy is used."
        ) from None


def _stored_ids(config: pytest.Config, path: str) -> dict[str, list[str]]:
    """The file stays on the machine that ran the detection, but the history travels."""
    from pytest_flakedetect.history import History, default_path, details, is_url

    given = setting(config, "flake_db")
    place = given if is_url(given) else path_setting(config, "flake_db")
    try:
        with History(place or default_path(config.rootpath)) as history:
            if replay := details.saved_replay(history, path):
                return {"imports": list(replay.imports or ()), "tests": list(replay.tests)}
            trouble = f"The history {history.path} has no such list either."
    except InputError as error:
        trouble = str(error)
    raise pytest.UsageError(
        f"--flake-ids: cannot read {path}, which does not exist. {trouble} Add --flake-db=PATH "
        "for the history of the run that printed this command, or run the detection again."
    )
