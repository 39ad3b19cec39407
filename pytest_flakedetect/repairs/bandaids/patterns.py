"""Whether one pattern matches more than another, judged on texts that each of them matches."""

from __future__ import annotations

import ast
import fnmatch
import random
import re
import string
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from .syntax import last_name, names

# Python has no public way to take a pattern apart.
_PARSER = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_SAMPLES = 100
_LONGEST_REPEAT = 50
_ANCHORS = {"match": r"\A(?:{})", "fullmatch": r"\A(?:{})\Z"}
_CHARACTERS = "aZ07 _-./:é"
_CLASSES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}


def _text(node: ast.expr) -> str | None:
    """A part that only running could tell stands as its own name."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Constant(bytes(data)):
            return data.decode("latin-1")
        case ast.JoinedStr(parts):
            return "".join(_text(part) or "".join(sorted(names(part))) for part in parts)
        case ast.BinOp(left, ast.Add(), right):
            return "".join(_text(part) or "".join(sorted(names(part))) for part in (left, right))
        case ast.Call(args=[inner, *_]) if last_name(node) in ("escape", "compile"):
            within = _text(inner)
            return re.escape(within) if within and last_name(node) == "escape" else within
    return None


def as_search(pattern: ast.expr, how: str = "search", flags: Iterable[ast.AST] = ()) -> ast.expr:
    """The pattern with which `re.search` does what this function of `re`, or "glob", does."""
    if (text := _text(pattern)) is None:
        return pattern
    inline = re.match(r"(\(\?[a-z]+\))?", text)
    opening = inline[0] if inline and how != "glob" else ""
    text = rf"\A{fnmatch.translate(text)}" if how == "glob" else text.removeprefix(opening)
    ignoring_case = "(?i)" if names([pattern, *flags]) & {"I", "IGNORECASE"} else ""
    return ast.Constant(ignoring_case + opening + _ANCHORS.get(how, "{}").format(text))


def _is_in(character: str, members: list[tuple[Any, Any]]) -> bool:
    found = False
    for kind, value in members:
        if kind.name == "CATEGORY":
            is_of_class = bool(re.match(_CLASSES[value.name.rpartition("_")[2]], character))
            found |= is_of_class != ("_NOT_" in value.name)
        elif kind.name != "NEGATE":
            low, high = value if kind.name == "RANGE" else (value, value)
            found |= low <= ord(character) <= high
    return not found if members[0][0].name == "NEGATE" else found


def _sample(parts: Iterable[tuple[Any, Any]], rng: random.Random) -> str:
    """It may not match after all, as anchors and look-aheads are passed over."""
    text = ""
    for kind, value in parts:
        if kind.name == "LITERAL":
            text += chr(value)
        elif kind.name in ("ANY", "NOT_LITERAL"):
            text += rng.choice(_CHARACTERS)
        elif kind.name == "IN":
            text += rng.choice([c for c in string.printable if _is_in(c, value)] or [""])
        elif kind.name == "BRANCH":
            text += _sample(rng.choice(value[1]), rng)
        elif kind.name in ("SUBPATTERN", "ATOMIC_GROUP"):
            text += _sample(value[-1] if kind.name == "SUBPATTERN" else value, rng)
        elif kind.name.endswith("_REPEAT"):
            least, most, inner = value
            times = min(least + rng.choice((0, 1, 2, 5)), most, _LONGEST_REPEAT)
            text += "".join(_sample(inner, rng) for _ in range(times))
    return text


def covers(wide: str, narrow: str) -> bool:
    """Whether `wide` finds a match in every text that we can make `narrow` find one in."""
    rng = random.Random(0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            outer, inner, parts = re.compile(wide), re.compile(narrow), _PARSER.parse(narrow)
    except (re.error, OverflowError):
        return False
    plain = {_sample(parts, rng) for _ in range(_SAMPLES)}
    texts = [
        form for x in plain for form in (x, f"~{x}", f"{x}~", x.swapcase()) if inner.search(form)
    ]
    return bool(texts) and all(map(outer.search, texts))
