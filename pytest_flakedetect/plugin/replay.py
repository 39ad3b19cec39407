"""--flake-replay: run exactly the ids given, in the order given, in this process."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_flakedetect.engine import sequencing
from pytest_flakedetect.engine.seeding import Seeder
from pytest_flakedetect.plugin.options import path_setting, setting


class Replay:
    def __init__(self, config: pytest.Config) -> None:
        self._seed: int = setting(config, "flake_replay")
        self._seeder = Seeder(self._seed)
        self._finder = sequencing.ItemFinder()
        self._wanted: list[tuple[Path, str]] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        sequencing.take_control(config)
        self._seeder.configure(config)
        config.pluginmanager.register(self._finder)
        if not config.option.pyargs:
            self._collect_whole_files(config)
        return (yield)

    def _collect_whole_files(self, config: pytest.Config) -> None:
        """We match ids ourselves, since pytest drops repeats and cannot parse every id."""
        here = config.invocation_params.dir
        imports = [here / file for file in config.option.flake_import or ()]
        tests = [(here, test) for test in config.args]
        if path := path_setting(config, "flake_ids"):
            listed = _read_ids(path)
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
        exact = {
            (item.path, test.partition("::")[2]): test for test, item in self._finder.items.items()
        }
        tests = []
        for path, names in self._wanted:
            if (path, names) in exact:
                tests.append(exact[path, names])
            elif members := [item.nodeid for item in selected if _is_within(item, path, names)]:
                tests += members
            elif moved := [
                test
                for (file, own), test in exact.items()
                if (file, _shape(own)) == (path, _shape(names))
            ]:
                tests += moved
            else:
                raise pytest.UsageError(
                    f"--flake-replay: {path}{'::' if names else ''}{names} was not collected. "
                    "Check the id, and run the command from the rootdir."
                )
        return tests

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._seeder.collected()
        self._seeder.begin(session.config, self._seed)
        session.config.pluginmanager.register(self._seeder)
        return (yield)


def _shape(names: str) -> str:
    """What stays the same in an id whose parameters come from the clock."""
    function, bracket, parameters = names.partition("[")
    return function + bracket + re.sub(r"\d+", "0", parameters)


def _is_within(item: pytest.Item, path: Path, names: str) -> bool:
    if not names:
        return item.path.is_relative_to(path)
    own_names = item.nodeid.partition("::")[2]
    return item.path == path and own_names.startswith((f"{names}::", f"{names}["))


def _read_ids(path: str) -> dict[str, list[str]]:
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        return {key: [str(entry) for entry in content[key]] for key in ("imports", "tests")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise pytest.UsageError(
            f"--flake-ids: cannot read {path} ({error}). Detection writes this file beside its "
            "replay command: copy it from that machine, or run the detection again."
        ) from None
