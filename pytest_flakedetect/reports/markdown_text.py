"""Markdown in which users' text stays text, and which keeps to a size.

Their text only ever goes into code. Backslashes are not enough: GitHub finds mentions, issue
numbers and URLs after it has removed them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from pytest_flakedetect import text

# In bytes. GitHub refuses an issue or a comment of over 65,536 characters.
COMMENT_LIMIT = 65_000


class Section(NamedTuple):
    heading: str  # with a table's header, if any; left out where no entry is shown
    entries: Sequence[str]  # each ends in a line break


def code(words: str, limit: int = 300) -> str:
    """Inline code on one line, cut to `limit` characters."""
    line = text.one_line(words, limit) or " "
    ticks = _more_backticks_than(line, least=1)
    pad = " " if line.strip() and (line[0] in "` " or line[-1] in "` ") else ""
    return f"{ticks}{pad}{line}{pad}{ticks}"


def cell(words: str, limit: int = 300) -> str:
    """Inline code for a table's cell."""
    # An odd number of backslashes, since some renderers end the cell after an even one.
    return re.sub(r"(\\*)\|", r"\1\1\\|", code(words, limit))


def fenced(words: str, language: str = "text") -> str:
    """A code block that its content cannot close. It must start a line, outside any list."""
    body = text.printable(words).rstrip("\n")
    fence = _more_backticks_than(body, least=3)
    return f"{fence}{language}\n{body}\n{fence}\n"


def _more_backticks_than(words: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", words))])


def fit(head: str, sections: Sequence[Section], limit: int = COMMENT_LIMIT) -> str:
    """A document of at most `limit` bytes, which says how many whole entries it left out.

    Earlier entries have the first claim. It is empty if not even `head` fits.
    """
    filled = [section for section in sections if section.entries]
    whole = head + "".join(f"\n{heading}\n{''.join(entries)}" for heading, entries in filled)
    if _size(whole) <= limit:
        return whole
    left_out = sum(len(section.entries) for section in filled)
    room = limit - _size(head + _cut_notice(left_out))
    if room < 0:
        return ""
    parts = [head]
    for heading, entries in filled:
        opening = f"\n{heading}\n"
        for entry in entries:
            if (size := _size(opening + entry)) <= room:
                parts.append(opening + entry)
                opening, room, left_out = "", room - size, left_out - 1
    return "".join([*parts, _cut_notice(left_out)])


def _size(words: str) -> int:
    return len(words.encode())


def _cut_notice(entries: int) -> str:
    return f"\n*Left out to keep to the size limit: {entries} of the entries.*\n"
