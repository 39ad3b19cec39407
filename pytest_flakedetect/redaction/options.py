"""Find the secrets among a command's words, and refer to environment variables in their place."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from pytest_flakedetect.redaction import known

VARIABLE_PREFIX = "FLAKEDETECT_SECRET_"
# How a stored word ends whose value is secret. `shell` spells it for each shell.
REFERENCE = re.compile(rf"\$\{{({VARIABLE_PREFIX}[A-Z\d_]*)\}}\Z")

_OPTION = re.compile(r"(--[^=]+)(?:=|\Z)|(-[^-])=?")
_ASSIGNMENT = re.compile(r"([\w.-]+)=")
SETS_INI = ("-o", "--override-ini")
_NAMES_TESTS = ("-k", "--deselect", "--flake-beside", "--flake-import", "--flake-why")


def learn_options(words: Sequence[str]) -> None:
    for _, name, value in _values(words):
        known.learn_value(name, value)


def with_references(words: Sequence[str]) -> list[str]:
    """As many words, with a variable named after its option for each value that holds a secret.

    The variable stands for the whole value, so that a DSN's password never goes to another host.
    """
    known.catch_up()
    learn_options(words)
    result, uses = list(words), Counter[str]()
    for index, name, value in _values(words):
        if known.learn_value(name, value) or any(known.known_spans(value)):
            variable = VARIABLE_PREFIX + re.sub(r"[^A-Z\d]+", "_", name.upper()).strip("_")
            uses[variable] += 1
            variable += f"_{uses[variable]}" if uses[variable] > 1 else ""
            result[index] = f"{words[index].removesuffix(value)}${{{variable}}}"
    return result


def options_with_references(options: Sequence[Sequence[str]]) -> list[list[str]]:
    """The same, for words that are grouped by option."""
    words = iter(with_references([word for option in options for word in option]))
    return [list(islice(words, len(option))) for option in options]


def _values(words: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """The place of each word that ends in a value, with the value's name and text."""
    for index, (previous, word) in enumerate(pairwise(["", *words])):
        if option := _OPTION.match(word):
            name, value = option[1] or option[2], word[option.end() :]
        elif _OPTION.fullmatch(previous) and not previous.endswith("="):
            name, value = previous, word
        else:
            name, value = "", word
        if name in ("", *SETS_INI) and (assignment := _ASSIGNMENT.match(value)):
            name, value = assignment[1], value[assignment.end() :]
        if name and value and name not in _NAMES_TESTS and not REFERENCE.search(value):
            yield index, name, value
