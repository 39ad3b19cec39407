"""Which names stand for secrets, and which values are too plain to be one."""

from __future__ import annotations

import re
from functools import lru_cache

SHORTEST_SECRET = 6

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These also count at the end of a longer word, as in PGPASSWORD.
_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "token", "apikey", "accesskey")
_SECRET_WORD = re.compile(
    r"passwords|secrets|credentials?|creds|authorization|bearer|cookie|webhook|(secret|private)key"
)
_SECRET_LAST_WORD = re.compile(r"key|pass|pwd?|pat|auth|sig|signature")
_SWITCH_PREFIX = re.compile(r"no|skip|use|with|without|enable|disable|has|is|ask|require|max|min")
# API_TOKEN_FILE tells about a secret, and is none.
_ABOUT_A_SECRET = re.compile(
    r"file|path|dir|url|uri|endpoint|host|port|name|user|username|id|type|kind|mode|method|backend"
    r"|provider|helper|store|header|field|prefix|env|var|length|size|count|limit|ttl|timeout"
    r"|expiry|lifetime|seconds|enabled|required|algorithm|policy|domain|region|scope"
)
_ORDINARY_KEY = re.compile(
    r"sort|order|group|cache|primary|foreign|partition|public|routing|lookup|idempotency|project"
    r"|object|row|dict|config|hash|first|second|must|should"
)
_SWITCH_VALUE = re.compile(
    r"(?i)|\d{1,3}|true|false|yes|no|on|off|none|null|auto|basic|bearer|digest|oauth2?|mock|fake"
    r"|enabled|disabled|required|optional|default"
)
_COMMON_VALUE = re.compile(
    r"(?i)[\d.]{1,7}|(.)\1*|pass(word|wd|ed)|secret|test(ing|s)?|pytest|python|django|example"
    r"|postgres(ql)?|mariadb|mongodb|rabbitmq|elastic|docker|localhost|database|development"
    r"|production|staging|changeme|placeholder|unused|ignored|anonymous|invalid|missing|expired"
)


@lru_cache(maxsize=4_096)
def is_secret_name(name: str) -> bool:
    """Of an option, a variable or a key. It goes by whole words, so --keyword is none."""
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or name == "PWD" or _SWITCH_PREFIX.fullmatch(words[0]):
        return False
    *before, last = words
    if _ABOUT_A_SECRET.fullmatch(last):
        return before[-1:] == ["webhook"] and last == "url"
    if any(word.endswith(_SECRET_ENDINGS) or _SECRET_WORD.fullmatch(word) for word in words):
        return True
    if before and _ORDINARY_KEY.fullmatch(before[-1]):
        return False
    return bool(_SECRET_LAST_WORD.fullmatch(last))


def is_switch(value: str) -> bool:
    """Whether it only turns something on or off, as in --auth=none."""
    return bool(_SWITCH_VALUE.fullmatch(value))


def is_distinctive(value: str) -> bool:
    """Whether it is unlikely to turn up in a text by chance."""
    return len(value) >= SHORTEST_SECRET and not (
        is_switch(value) or _COMMON_VALUE.fullmatch(value)
    )


def looks_generated(value: str, shortest: int = 8) -> bool:
    return len(value) >= shortest and any(map(str.isdigit, value)) and any(map(str.isalpha, value))
