"""Declare our settings to pytest, and read them from it."""

from __future__ import annotations

import argparse
import os
from typing import Any

import pytest

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.settings import OPTIONS, REPEATED, Option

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
    group.addoption("--flake-stage", help=argparse.SUPPRESS)  # how `verify` drives pytest
    for flag, (metavar, text) in REPEATED.items():
        group.addoption(flag, action="append", metavar=metavar, help=text)
    parser.addini("flake_disposable", REPEATED["--flake-disposable"][1], type="linelist")


def _given(config: pytest.Config, option: Option) -> tuple[str | None, str]:
    """An option's text and where it came from: the flag, the environment, then the ini file."""
    for namespace in (config.option, config.known_args_namespace):
        if (text := getattr(namespace, option.name, None)) is not None:
            return text, option.flag_name
    if option.env and os.environ.get(option.env):
        return os.environ[option.env], option.env
    if option.ini and (text := _ini_text(config, option.name)) is not None:
        return text, option.name
    return option.default, "default"


def _ini_text(config: pytest.Config, name: str) -> str | None:
    try:
        value = config.getini(name)
    except TypeError as error:  # pytest's native TOML table wants the declared type
        raise pytest.UsageError(f"{error}. Put the value in quotes.") from None
    if isinstance(value, list):
        return ",".join(value)
    return None if value is None else str(value)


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
    if setting(config, "flake_detect") and (path := getattr(config.option, "xmlpath", None)):
        _refuse_unwritable(os.path.abspath(os.path.expanduser(os.path.expandvars(path))))


def _refuse_unwritable(path: str) -> None:
    """pytest would find out only after the last round, and lose the verdicts in a traceback."""
    nearest = path
    while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    if not os.access(nearest, os.W_OK) or os.path.isdir(nearest) == (nearest == path):
        raise pytest.UsageError(f"--junitxml cannot write {path}. Choose another path.")
