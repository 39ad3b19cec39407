"""Give a SELECT one last sort key: the place that each row would have had without it.

The answer is then still one that the query allows, under a LIMIT too, and nothing is stored.
A key is only ever added, so the query's words are enough, in any dialect and with any driver's
placeholders. What they leave in doubt is left alone.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_NAME = r"""(?:[^\W\d][\w$]*|"(?:[^"]|"")*"|`[^`]*`)"""
_TOKEN = re.compile(
    rf"""(?P<comment>--[^\n]*|/\*.*?\*/)
    | [eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | (?P<tag>\$\w*\$).*?(?P=tag)
    | %\(\w+\)\w | [%:@$]\w+
    | (?P<name>{_NAME}(?:\.{_NAME})*)
    | \S""",
    re.VERBOSE | re.DOTALL,
)
# With these, a statement changes rows, takes no further key, or has an order that never varies.
_LEFT_ALONE = re.compile(
    r"insert|update|delete|merge|into|for|ties|union|intersect|except|;"
    r"|values|recursive|lateral|unnest|generate_\w+|jsonb?_(each|tree|array_elements)\w*"
    r"|(pg|sqlite)_\w+|information_schema"
)
_AFTER_THE_ORDER = ("limit", "offset", "fetch")
_IN_A_SORT_KEY = (",", "asc", "desc", "nulls", "first", "last")


class _Token(NamedTuple):
    text: str  # in lower case
    is_name: bool
    depth: int  # in parentheses
    start: int
    end: int


def _tokens(sql: str) -> Iterator[_Token]:
    depth = 0
    for match in _TOKEN.finditer(sql.rstrip().removesuffix(";")):
        if not match["comment"]:
            depth -= match[0] == ")"
            yield _Token(match[0].lower(), bool(match["name"]), depth, *match.span())
            depth += match[0] == "("


def _reads_only_tables(tokens: Sequence[_Token]) -> bool:
    """A function's rows come in its own order, and so in practice do a sorted subquery's."""
    words = [token.text for token in tokens]
    sources = [place for place, word in enumerate(words[:-1], 1) if word in ("from", "join")]
    return (
        bool(sources)
        and words[0] in ("select", "with")
        and not any(_LEFT_ALONE.fullmatch(word.partition(".")[0]) for word in words)
        and not any(tokens[at].is_name and words[at + 1 : at + 2] == ["("] for at in sources)
        and not any(token.text == "order" and token.depth for token in tokens)
    )


def _are_columns(keys: Sequence[_Token], selected: Sequence[str]) -> bool:
    """Whether a window may sort by these keys too. It knows no alias or number of a result."""

    def is_column(name: str) -> bool:
        places = [at for at, word in enumerate(selected) if word.rpartition(".")[2] == name]
        return all(
            selected[at] == name
            and selected[at - 1] in ("select", ",")
            and selected[at + 1] in (",", "from")
            for at in places
        )

    return all(key.text in _IN_A_SORT_KEY or (key.is_name and is_column(key.text)) for key in keys)


@functools.lru_cache(maxsize=1_000)
def with_last_key(sql: str, backwards: bool, only_ties: bool) -> str | None:
    """None if it is left alone. With `only_ties`, so is a query that has no ORDER BY."""
    tokens = list(_tokens(sql))
    outer = [token for token in tokens if not token.depth]
    words = [token.text for token in outer]
    if "from" not in words or not _reads_only_tables(tokens):
        return None
    last = next((at for at, word in enumerate(words) if word in _AFTER_THE_ORDER), len(words)) - 1
    head, tail = sql[: outer[last].end], sql[outer[last].end :]
    selected = words[: words.index("from") + 1]
    is_distinct = ("select", "distinct") in itertools.pairwise(selected)
    direction = "DESC" if backwards else "ASC"
    if "order" not in words:
        head = f"SELECT * FROM ({head}) AS distinct_rows" if is_distinct else head
        return None if only_ties else f"{head} ORDER BY row_number() OVER () {direction}{tail}"
    keys = outer[words.index("order") + 2 : last + 1]
    if is_distinct or not keys:
        return None
    # Under the same keys the rows are numbered as they would have come, through an index too.
    window = head[keys[0].start :] if _are_columns(keys, selected) else "NULL"
    return f"{head}, row_number() OVER (ORDER BY {window}) {direction}{tail}"
