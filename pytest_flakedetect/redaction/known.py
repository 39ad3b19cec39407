"""The secrets that this process has met, and where they or their pieces stand in a text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import environ, getcwd
from os.path import exists
from urllib.parse import quote, unquote

from pytest_flakedetect.redaction.dumps import CUT
from pytest_flakedetect.redaction.names import (
    SHORTEST_SECRET,
    is_distinctive,
    is_secret_name,
    is_switch,
    looks_generated,
)
from pytest_flakedetect.redaction.shapes import Span, spans_in

# A text is sampled at every fifth place, which meets each piece of ten characters or more.
_SAMPLE, _STRIDE = SHORTEST_SECRET, 5
_SURELY_MET = _SAMPLE + _STRIDE - 1
_LONG_PIECE = 20  # a shorter one may be an ordinary word of a passphrase
_EDGE = 4  # of a shortened secret, fewer characters cannot be told from other text
_GAPS = (re.compile(r"\.\.\.+"), re.compile(CUT))
_TEST_ID = re.compile(r".*\.py(::.*)?")

environment: dict[str, str] = {}
_secrets: set[str] = set()
_short: list[str] = []
_by_sample: dict[str, list[tuple[str, int]]] = {}
_by_start: dict[str, list[str]] = {}
_by_end: dict[str, list[str]] = {}
_waiting: list[Callable[[], None]] = []


def learn_later(lesson: Callable[[], None]) -> None:
    """Call it only when a text is to be redacted, which a quiet, passing test never needs."""
    _waiting.append(lesson)


def catch_up() -> None:
    # Each stays listed until it is done, so that another thread cannot overtake it.
    lessons = _waiting[:]
    for lesson in lessons:
        lesson()
    _waiting[:] = [lesson for lesson in _waiting if lesson not in lessons]


def learn_environment(variables: Mapping[str, str] = environ) -> None:
    for name, value in list(variables.items()):
        if environment.get(name) != value:
            learn_value(name, value)
            environment[name] = value


def learn_value(name: str, value: str) -> bool:
    """Note the secrets in the value of an option or a variable, and say whether there are any."""
    found = [value[start:end] for start, end in spans_in(value, is_setting=True)]
    if is_secret_name(name) and not (is_switch(value) or _names_a_file(value)):
        found.append(value)
    for secret in found:
        if secret not in _secrets and is_distinctive(secret) and not _names_the_project(secret):
            spellings = (repr(secret)[1:-1], json.dumps(secret)[1:-1], unquote(secret))
            for spelling in {secret, *spellings, quote(secret, safe="", errors="replace")}:
                _add(spelling)
    return bool(found)


def known_secrets() -> list[str]:
    """For `adopt_secrets`, in a process of ours that has not seen their sources."""
    catch_up()
    learn_environment()
    return sorted(_secrets)


def adopt_secrets(secrets: Iterable[str]) -> None:
    for secret in secrets:
        _add(secret)


def _names_a_file(value: str) -> bool:
    is_path = "/" in value or "\\" in value or "." in value
    return bool(_TEST_ID.fullmatch(value)) or (is_path and exists(value))


def _names_the_project(value: str) -> bool:
    """A throw-away database often has such a password, and every traceback has that word."""
    try:
        return value in re.split(r"[/\\]", getcwd()) or (value.isidentifier() and exists(value))
    except OSError:
        return False


def _add(secret: str) -> None:
    if secret in _secrets or len(secret) < SHORTEST_SECRET:
        return
    if len(secret) < _SURELY_MET:
        _short.append(secret)
    else:
        for offset in range(len(secret) - _SAMPLE + 1):
            _by_sample.setdefault(secret[offset : offset + _SAMPLE], []).append((secret, offset))
    _by_start.setdefault(secret[:_EDGE], []).append(secret)
    _by_end.setdefault(secret[-_EDGE:], []).append(secret)
    _secrets.add(secret)


def known_spans(text: str) -> Iterator[Span]:
    for secret in _short:
        if secret in text:
            # A plain word or number may be part of a longer one.
            pattern = r"(?<![^\W_]){}(?![^\W_])" if secret.isalpha() or secret.isdigit() else "{}"
            yield from (m.span() for m in re.finditer(pattern.format(re.escape(secret)), text))
    if _by_sample:
        yield from _pieces(text)
    for gaps in _GAPS if _secrets else ():
        for gap in gaps.finditer(text):
            yield from _beside(text, *gap.span())


def _pieces(text: str) -> Iterator[Span]:
    """Whole secrets, and the parts that are left where a diff skips or wraps them."""
    reached = 0
    for place in range(0, len(text), _STRIDE):
        for secret, offset in _by_sample.get(text[place : place + _SAMPLE], ()):
            if place + _SAMPLE <= reached:
                break
            origin, start, end = place - offset, place, place + _SAMPLE
            while start > max(origin, 0) and text[start - 1] == secret[start - 1 - origin]:
                start -= 1
            while end < min(origin + len(secret), len(text)) and text[end] == secret[end - origin]:
                end += 1
            piece = text[start:end]
            if piece == secret or len(piece) >= _LONG_PIECE or looks_generated(piece, _SURELY_MET):
                reached = end
                yield start, end


def _beside(text: str, left: int, right: int) -> Iterator[Span]:
    """The start and the end of a secret that pytest has shortened, as in 'sk_li...9f2c'."""
    for start in range(max(0, left - _LONG_PIECE), left - _EDGE + 1):
        secrets = _by_start.get(text[start : start + _EDGE], ())
        is_start = any(secret.startswith(text[start:left]) for secret in secrets)
        if is_start and not text[start - 1 : start].isalnum():
            yield start, left
    for end in range(right + _EDGE, min(len(text), right + _LONG_PIECE) + 1):
        secrets = _by_end.get(text[end - _EDGE : end], ())
        is_end = any(secret.endswith(text[right:end]) for secret in secrets)
        if is_end and not text[end : end + 1].isalnum():
            yield right, end


# A conftest.py or a test may take a variable out, or put one in, before the first failure.
_AT_START = dict(environ)
learn_later(lambda: learn_environment(_AT_START))
learn_later(learn_environment)
