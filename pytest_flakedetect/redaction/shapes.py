"""Find secrets by what stands around them, where their values are not known."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytest_flakedetect.redaction.names import (
    is_distinctive,
    is_secret_name,
    is_switch,
    looks_generated,
)

Span = tuple[int, int]

# Each pattern starts with fixed text, which makes the search quick.
_URL_PASSWORD = re.compile(
    r"""://[^\s/:'"\[]{0,200}:(?!\d+[/?#'",])"""
    r"""((?:[^\s@:'"]|:(?!//)|['"](?![\s,:)\]}])){1,2000}(?:@[^\s@/?'"]{0,200}){0,9})@"""
)
_SHORTENED_URL_START = re.compile(r"""://[^\s/:'"\[]{0,200}:(?!\d)([^\s@/'"]{1,200}?)\.\.\.""")
_SHORTENED_URL_END = re.compile(r"""\.\.\.(?:[\w/]*:)?([^\s@/:.'"]{1,200})@[\w.-]+(?::\d|/)""")
_TOKEN_AS_USER = re.compile(r"://([\w-]{20,200}):?@")
_HTTP_CREDENTIALS = re.compile(r"B(?:earer|asic) ((?=[a-zA-Z]*[\d=_.-]\S)[\w.~+/=-]{12,})")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----((?:(?:\s|\\n)+(?:E +)?(?:[-+] )?[\w+/=]{16,})+)"
)
_PLACES = (
    *(_URL_PASSWORD, _SHORTENED_URL_START, _SHORTENED_URL_END),
    *(_TOKEN_AS_USER, _HTTP_CREDENTIALS, _PRIVATE_KEY),
)
_PASSWORD_WITHOUT_SCHEME = re.compile(r"[\w.-]+:(?!//)(\S+)@(?!sha256:)[\w.-]+(?:[(:/]\S*)?")

_NAME_HINTS = (
    "pass",
    "pw",
    "secret",
    "token",
    "key",
    "auth",
    "cred",
    "cookie",
    "sig",
    "pat",
    "hook",
)
_NAME_START = re.compile(r"[\w-]*")
_ASSIGNED = re.compile(
    r"""(?P<rest>[\w-]{0,80})(?P<sign>\\?['"]\]? ?[=:,] ?| *= *(?!=)|: | )"""
    r"""(?:b?(?P<quote>\\?['"])(?P<quoted>(?:\\.|[^\\\n]){0,5000}?)(?:(?P=quote)|$)"""
    r"""|(?P<braced>\{[^{}\n]{1,200}\})(?=;)|(?P<bare>[^\s&;'"]+))""",
    re.MULTILINE,
)
# A value that is filled in later, or that is masked already.
_STAND_IN = re.compile(r"\$?\{[^{}]*\}.*|%(\(\w+\))?s|\$[A-Z_]+|<.*|\*\*\*\W*|\.\.\.\W*")
_CODE = re.compile(r"[A-Za-z_.]+[,)(\[].*|[(\[].*")
# Parsers, caches and forms use these for ordinary things.
_VAGUE_NAME = re.compile(
    r"(?i)(?!.*(api|access|auth|secret|private).)(.*(token|key|sig\w*)|.{1,4})"
)


def spans_in(text: str, *, is_setting: bool = False) -> Iterator[Span]:
    """A setting is the whole value of an option or a variable, so it holds no code or prose."""
    for pattern in _PLACES:
        for match in pattern.finditer(text):
            if not _STAND_IN.fullmatch(match[1]):
                yield match.span(1)
    if is_setting and (login := _PASSWORD_WITHOUT_SCHEME.fullmatch(text)):
        yield login.span(1)
    yield from _named_values(text, is_setting)


def _named_values(text: str, is_setting: bool) -> Iterator[Span]:
    # The one letter that is longer in lower case would shift every position.
    lowered, position = text.replace("\u0130", "I").lower(), 0
    for end in sorted(end for hint in _NAME_HINTS for end in _ends_of(hint, lowered)):
        if end <= position or not (match := _ASSIGNED.match(text, end)):
            continue
        backwards = _NAME_START.match(text[max(0, end - 80) : end][::-1])
        assert backwards is not None
        start, position = end - backwards.end(), match.end("rest")
        before, name = text[start - 1 : start], text[start:position]
        if before == ";":  # in an ODBC string, PWD is no working folder
            name = name.lower()
        if is_secret_name(name) and _is_secret(before, name, match, is_setting):
            yield match.span(match.lastgroup or 0)
            position = match.end()


def _ends_of(word: str, text: str) -> Iterator[int]:
    """Several times quicker than a pattern with alternatives."""
    end = 0
    while (start := text.find(word, end)) >= 0:
        yield (end := start + len(word))


def _is_secret(before: str, name: str, match: re.Match[str], is_setting: bool) -> bool:
    sign, is_option = match["sign"], name.startswith("--")
    value = match["quoted"] or match["bare"] or (match["braced"] or "")[1:-1]
    if is_switch(value) or _STAND_IN.fullmatch(value):
        return False
    if sign == " " or "," in sign:  # a command line, or the list of its words
        is_pair = is_option or (sign != " " and name.isupper() and match["quote"])
        return bool(is_pair) and (is_setting or looks_generated(value, shortest=6))
    if is_setting or (sign == "=" and (is_option or before in ("?", "&"))):
        return looks_generated(value) or name.lower() != "key"
    if name.lower() == "key" or value.rpartition(".")[2] == name:  # as in password=self.password
        return False
    if match["quote"] and (" " in value or not is_distinctive(value)):
        return False
    if match["bare"] and (_CODE.fullmatch(value) or sign not in ("=", ": ")):
        return False
    is_vague = not name.isupper() and _VAGUE_NAME.fullmatch(name) and name.lower() != "pwd"
    return looks_generated(value) if is_vague or (sign == ": " and match["bare"]) else True
