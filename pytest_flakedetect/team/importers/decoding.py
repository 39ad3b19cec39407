"""Turn a file as it arrives into chunks of clean UTF-8."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import IO

import webencodings

from pytest_flakedetect.team.importers import limits

CHUNK_BYTES = 1 << 16

# XML may name a legacy encoding. A name of Unicode's says nothing: tools convert files and keep it.
_DECLARED = re.compile(rb"""<\?xml\s[^>]*?encoding\s*=\s*["'](?!utf|us-|ascii)([\w.-]+)""", re.I)
_CONTROLS = bytes(set(range(32)) - set(b"\t\n"))
_COLOUR = re.compile(rb"(?:\x1b|&#0{0,4}27;|&#x0{0,4}1[bB];)\[[0-9;?]{0,40}[A-Za-z]")
_REFERENCE = re.compile(rb"&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));")
_DECLARATION = re.compile(rb"<\?xml\s[^<>]{0,100}>")
_NONCHARACTER = re.compile(rb"\xef\xbf[\xbe\xbf]")
# The last place where one of the patterns above may have begun and not ended.
_UNFINISHED = re.compile(rb"[<&\x1b][^<&\x1b>]*\Z|\r\Z")


def read_up_to(stream: IO[bytes], size: int) -> bytes:
    """Pipes and sockets may give less than they have."""
    data = b""
    while len(data) < size and (more := stream.read(size - len(data))):
        data += more
    return data


def clean_chunks(head: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    """Without colours, XML declarations, CRs and the characters that XML forbids."""
    declared = _DECLARED.search(head, 0, 4096)
    encoding = (declared and webencodings.lookup(declared[1].decode())) or webencodings.UTF8
    chunks = itertools.chain([head], iter(lambda: stream.read(CHUNK_BYTES), b""))
    held, size = b"", 0
    for decoded in webencodings.iter_decode(chunks, encoding)[0]:
        text = held + decoded.encode()
        size += len(text) - len(held)
        if size > limits.REPORT_BYTES:
            raise limits.TooLarge("the report", limits.REPORT_BYTES)
        unfinished = _UNFINISHED.search(text, max(0, len(text) - 128))
        cut = unfinished.start() if unfinished else len(text)
        held = text[cut:]
        yield _clean(text[:cut])
    yield _clean(held)


def _clean(text: bytes) -> bytes:
    if b"\x1b" in text or b"#" in text:
        text = _REFERENCE.sub(_allowed_reference, _COLOUR.sub(b"", text))
    if b"?" in text:
        text = _DECLARATION.sub(b"", text)
    if b"\xef" in text:
        text = _NONCHARACTER.sub(b"", text)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text.translate(None, _CONTROLS)


def _allowed_reference(match: re.Match[bytes]) -> bytes:
    code = int(match[1], 16) if match[1] else int(match[2])
    if code < 32:
        return match[0] if code in (9, 10, 13) else b""
    forbidden = 0xD800 <= code <= 0xDFFF or code in (0xFFFE, 0xFFFF) or code > 0x10FFFF
    return "\ufffd".encode() if forbidden else match[0]
