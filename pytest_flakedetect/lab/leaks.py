"""Match the state that one test leaves changed to the tests that may read it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.redaction import redact

# A test's id -> the names and strings in its code.
Mentions = Callable[[str], Collection[str]]
DJANGO_CACHE = "django.core.cache.backends.locmem"
_COMMON = {"os", "sys", "getLogger", "modules", "py"}
# Almost every suite fills caches and imports modules late, and few tests mind.
_WEAK_KINDS = ("import", "cache", "threads")


def _names(change: Leak) -> list[str]:
    path = change.name.removeprefix(change.module)
    return [name for name in re.findall(r"[^\W\d]\w*", path) if name not in _COMMON]


def changed_name(change: Leak) -> str:
    """The word for the very thing that changed: currency, in shop.settings['currency']."""
    return next(reversed(_names(change)), "")


def relevance(change: Leak, words: Collection[str]) -> int:
    """2 if the words name the very thing that changed, 1 if something that holds it."""
    return (
        2 if changed_name(change) in words else int(any(name in words for name in _names(change)))
    )


def is_weak(change: Leak) -> bool:
    return change.kind in _WEAK_KINDS


def is_lead(change: Leak, words: Collection[str]) -> bool:
    return change.kind in ("started", "threads") or relevance(change, words) == 2


def ranked(changes: Iterable[Leak], words: Collection[str]) -> list[Leak]:
    """A culprit's changes. Those that best explain a victim with these words come first."""
    return sorted(
        changes,
        key=lambda x: (x.kind != "started", -relevance(x, words), not x.own, "._" in x.name),
    )


def label(change: Leak) -> str:
    """The name under which the user knows it."""
    if change.module == DJANGO_CACHE:
        return "django.core.cache.cache"
    if change.kind in ("started", "logging"):
        return change.holder
    # A lazy proxy stands for what it wraps, and a pool's key may be a DSN.
    return redact(change.name.replace("._wrapped.", "."))


def suspects(leaks: Mapping[str, Sequence[Leak]], words: Collection[str]) -> list[str]:
    """The leakers whose changes these words mention, the likeliest first."""
    scores = {
        test: max(relevance(change, words) for change in changes)
        for test, changes in leaks.items()
        if changes
    }
    return sorted((test for test in scores if scores[test]), key=lambda test: -scores[test])
