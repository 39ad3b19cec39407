"""Put a mask in the place of each secret in a text."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from pytest_flakedetect.model import Failure
from pytest_flakedetect.redaction import known, shapes
from pytest_flakedetect.redaction.dumps import MASK, without_dumps
from pytest_flakedetect.redaction.names import looks_generated

# Of a longer text, the middle may be dropped unread: no part of it will be kept.
MOST_WORTH_READING = 200_000
_MOST_ECHOED = 50  # each costs a search of the whole text


def redact(text: str) -> str:
    """Call it before the text is cut, since half a secret is harder to find."""
    return text and redact_together(text)[0]


def redact_together(*texts: str) -> list[str]:
    """What one of them shows to be a secret is masked in all, wherever it stands."""
    known.catch_up()
    emptied = [without_dumps(text, known.environment) for text in texts]
    placed = {text: list(shapes.spans_in(text)) for text in emptied}
    values = dict.fromkeys(text[a:b] for text, spans in placed.items() for a, b in spans)
    echoed = list(islice(filter(looks_generated, values), _MOST_ECHOED))
    for text, spans in placed.items():
        spans += known.known_spans(text)
        for value in echoed:
            spans += (match.span() for match in re.finditer(re.escape(value), text))
    return [_masked(text, placed[text]) for text in emptied]


def _masked(text: str, spans: Iterable[shapes.Span]) -> str:
    parts: list[str] = []
    reached = 0
    for start, end in sorted(spans):
        if start > reached or not parts:
            parts += [text[reached:start], MASK]
        reached = max(reached, end)
    return "".join([*parts, text[reached:]])


def redact_within(value: Any) -> Any:
    """Redact each text in nested lists, tuples and the values of dicts."""
    if isinstance(value, dict):
        return {key: redact_within(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(redact_within, value))
    if isinstance(value, tuple):
        return tuple(map(redact_within, value))
    return redact(value) if isinstance(value, str) else value


def redact_failure(failure: Failure) -> Failure:
    message, traceback = redact_together(failure.message, failure.traceback)
    return replace(failure, message=message, traceback=traceback)
