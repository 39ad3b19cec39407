"""Stream the test suites of an XML file, and what each holds.

ElementTree's C parser builds the tree, and after each chunk we take the finished elements off
it. defusedxml parses in Python, several times slower, and is not needed: the file is parsed
inside an element of ours, where XML allows no DOCTYPE, so no entity can be declared. That also
lets one stream hold several reports.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from pytest_flakedetect.team.importers import limits

SUITES = ("testsuite", "testsuites")
_ROOT = re.compile(rb"<(?:\w+:)?testsuites?[\s/>]")


class Contents(NamedTuple):
    suites: tuple[Element, ...]  # from the root inwards; only their attributes are of use
    elements: list[Element]  # finished children of the innermost, none of them a suite


def tag_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def read_suites(chunks: Iterable[bytes]) -> Iterator[Contents]:
    builder = TreeBuilder()
    top = builder.start("top", {})
    parser = XMLParser(target=builder)
    parser.feed(b"<reports>")
    reports = top[0]
    waiting = bytearray()
    unfinished = 0  # bytes parsed since an element was last taken
    for chunk in chunks:
        waiting += chunk
        # expat reads an unfinished tag again from its start, so a long one needs longer feeds.
        if len(waiting) < min(unfinished // 2, limits.PIECE_BYTES - unfinished):
            continue
        _feed(parser, waiting)
        unfinished += len(waiting)
        waiting.clear()
        for contents in _take(reports, (), finished=False):
            unfinished = 0
            yield contents
        if unfinished > limits.PIECE_BYTES:
            raise limits.TooLarge("one test case or output section", limits.PIECE_BYTES)
    _feed(parser, waiting)
    try:
        parser.feed(b"</reports>")
        parser.close()
    except ParseError as error:
        raise limits.Truncated("the XML ends before its closing tag") from error
    yield from _take(reports, (), finished=True)


def _feed(parser: XMLParser, data: bytearray) -> None:
    try:
        parser.feed(data)
    except ParseError as error:
        refuse_entities(data)
        cause = str(error).partition(": line")[0]
        raise limits.BadReport(
            f"malformed XML at line {error.position[0]}: {cause}. "
            "Check that nothing else writes to the file, and make the report again."
        ) from error


def refuse_entities(data: bytes | bytearray) -> None:
    if b"<!ENTITY" in data:
        raise limits.BadReport(
            "it declares XML entities, which are refused as unsafe. Remove its DOCTYPE."
        )


def find_root(head: bytes) -> int | None:
    """Where the first suite begins, past any banner, DOCTYPE and comments."""
    position = 0
    while root := _ROOT.search(head, position):
        comment = head.rfind(b"<!--", position, root.start())
        end = head.find(b"-->", comment) if comment >= 0 else -1
        if end < root.start():
            return root.start()
        position = end
    return None


def _take(parent: Element, suites: tuple[Element, ...], finished: bool) -> Iterator[Contents]:
    """Any child but the last is finished."""
    if len(suites) > limits.XML_DEPTH:
        raise _too_deep()
    children = parent[:]
    last = None if finished or not children else children.pop()
    del parent[: len(children)]
    start = 0
    for index in [n for n, child in enumerate(children) if child.tag != "testcase" or len(child)]:
        child = children[index]
        if tag_of(child) in SUITES:
            if index > start:
                yield Contents(suites, children[start:index])
            yield from _take(child, (*suites, child), finished=True)
            start = index + 1
        else:
            _check_size(child, len(suites))
    if start < len(children) or (finished and not children):
        yield Contents(suites, children[start:])
    if last is not None and tag_of(last) in SUITES:
        yield from _take(last, (*suites, last), finished=False)
    elif last is not None:
        _check_size(last, len(suites))


def _check_size(element: Element, depth: int) -> None:
    level, count = [element], 0
    while level:
        depth += 1
        count += len(level)
        if depth > limits.XML_DEPTH:
            raise _too_deep()
        if count > limits.ELEMENTS_IN_CASE:
            raise limits.BadReport(
                f"one <{tag_of(element):.40}> holds more than the limit of "
                f"{limits.ELEMENTS_IN_CASE:,} elements. Check what wrote it."
            )
        level = [child for parent in level for child in parent]


def _too_deep() -> limits.BadReport:
    return limits.BadReport(
        f"its elements are nested deeper than the limit of {limits.XML_DEPTH}. Check what wrote it."
    )
