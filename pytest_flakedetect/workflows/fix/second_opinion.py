"""A second opinion on a diff. It can add a refusal, and never lift one."""

from __future__ import annotations

import re

from pytest_flakedetect.workflows.fix.agent_command import Command

_CONSENT = re.compile(r"[\s*_`#\"']*(accept(ed)?|approved?|ok)(?![\w?-])", re.IGNORECASE)
_REASON_CHARACTERS = 1_000


def refusal(judge: Command, diff: str) -> str | None:
    """Anything but silence or plain consent, with exit code 0, is a refusal."""
    answer = judge.ask(diff)
    words = answer.output[:_REASON_CHARACTERS]
    if answer.trouble:
        return f"the judge refused: it {answer.trouble}" + (f": {words}" if words else "")
    return f"the judge refused: {words}" if words and not _CONSENT.match(words) else None
