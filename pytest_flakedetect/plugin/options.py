"""Declare our settings to pytest, and read them from it."""

from __future__ import annotations

import argparse
import os
from typing import Any

import pytest

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.settings import DISPOSABLE, OPTIONS, REPEATED, Option, disposable_entries

PARSER = pytest.StashKey[pytest.Parser]()


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("flakedetect", "flaky test detection and quarantine")
    for option in OPTIONS.values():
        shows_default = option.metavar and option.default
        text = f"{option.help} Default: {option.default}." if shows_default else option.help
        if option.flag and option.metavar:
            group.addoption(option.flag_name, metavar=option.metavar, help=text)
        elif option.flag:
            group.addoption(option.flag_name, action="store_const", const="true", help=text)
        if option.ini:
            parser.addini(option.name, text, default=None)
    group.addoption("--flake-serve", help=argparse.SUPPRESS)  # how a command gets a lab in a copy
    for flag, (metavar, text) in REPEATED.items():
        group.addoption(flag, action="append", metavar=metavar, help=text)
    parser.addini(DISPOSABLE, REPEATED["--flake-disposable"][1], type="linelist")


def _given(config: pytest.Config, option: Option) -> tuple[object, str]:
    """An option's value and where it came from: the flag, the environment, then the ini file."""
    for namespace in (config.option, config.known_args_namespace):
        if (text := getattr(namespace, option.name, None)) is not None:
            return text, option.flag_name
    if option.env and os.environ.get(option.env):
        return os.environ[option.env], option.env
    if option.ini and (value := _as_written(config, option.name)) is not None:
        return value, option.name
    return option.default, "default"


def _as_written(config: pytest.Config, name: str) -> object:
    """From pytest 9, `getini` takes only one declared type, so either a list or a string."""
    if pytest.version_tuple < (9,):
        return config.getini(name)
    held = vars(config)
    values = held["_inicfg"] if "_inicfg" in held else held["inicfg"]  # its name until 9.0.1
    return values[name].value if name in values else None


def disposable_in_ini(config: pytest.Config) -> list[str]:
    given = _as_written(config, DISPOSABLE)
    try:
        return [] if given is None else disposable_entries(given)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def setting(config: pytest.Config, name: str) -> Any:
    option = OPTIONS[name]
    try:
        return option.value(*_given(config, option))
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def path_setting(config: pytest.Config, name: str) -> str | None:
    """An absolute path. An ini value starts at the rootdir, any other where pytest began."""
    text = setting(config, name)
    if text is None:
        return None
    from_ini = _given(config, OPTIONS[name])[1] == name
    base = config.rootpath if from_ini else config.invocation_params.dir
    return os.path.normpath(os.path.join(base, os.path.expanduser(text)))


def validate(config: pytest.Config) -> None:
    for name in OPTIONS:
        setting(config, name)
    disposable_in_ini(config)
    if setting(config, "flake_detect") and (path := getattr(config.option, "xmlpath", None)):
        _refuse_unwritable(os.path.abspath(os.path.expanduser(os.path.expandvars(path))))


def _refuse_unwritable(path: str) -> None:
    """pytest would find out only after the last round, and lose the verdicts in a traceback."""
    nearest = path
    while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    if not os.access(nearest, os.W_OK) or os.path.isdir(nearest) == (nearest == path):
        raise pytest.UsageError(f"--junitxml cannot write {path}. Choose another path.")


def junit_path(config: pytest.Config) -> str | None:
    path = getattr(config.option, "xmlpath", None)
    if not path:
        return None
    return os.path.join(config.invocation_params.dir, os.path.expanduser(os.path.expandvars(path)))
