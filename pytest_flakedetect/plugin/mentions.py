"""The names and strings that a test's code mentions: a cheap guess at the state it reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from types import CodeType, FunctionType, ModuleType

import pytest

from pytest_flakedetect.engine.attributes import namespace
from pytest_flakedetect.lab.leaks import Mentions
from pytest_flakedetect.paths import is_installed

CALL_DEPTH = 2


def words_in(items: Sequence[pytest.Item], root: str) -> Mentions:
    by_id = {item.nodeid: item for item in items}

    @cache
    def of_function(function: FunctionType, depth: int) -> frozenset[str]:
        words = frozenset(_mentions(function.__code__))
        if not depth:
            return words
        scopes = [function.__globals__]
        named = [scopes[0].get(word) for word in words]
        scopes += [namespace(value) for value in named if type(value) in (ModuleType, type)]
        called = [scope.get(word) for scope in scopes for word in words]
        own = [f for f in called if type(f) is FunctionType and _is_in(root, f)]
        return words.union(*(of_function(each, depth - 1) for each in own))

    def of_test(test: str) -> frozenset[str]:
        function = getattr(by_id[test], "function", None)
        while type(function) is FunctionType and "__wrapped__" in vars(function):
            function = vars(function)["__wrapped__"]
        return of_function(function, CALL_DEPTH) if type(function) is FunctionType else frozenset()

    return of_test


def _is_in(root: str, function: FunctionType) -> bool:
    file = function.__code__.co_filename
    return file.startswith(root) and not is_installed(file)


def _mentions(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _mentions(constant)
        elif isinstance(constant, str) and len(constant) < 80 and "%(py" not in constant:
            yield from re.findall(r"\w+", constant)
