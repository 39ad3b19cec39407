"""How traces, findings and awkward text become column values, and come back.

A trace is four zlib blobs:

- `outcomes`: one cell (a byte) per test number, for the test's first execution; 0 if it had none.
  It is empty where it would be nearly all zeros, as when each report brings new ids.
- `repeats`: the cells that `outcomes` does not hold, in executed order.
- `sequence`: the test numbers in executed order, as little-endian 32-bit integers.
- `durations`: seconds in executed order, as little-endian 32-bit floats.
"""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pytest_flakedetect import notes
from pytest_flakedetect.model import (
    FAILURES,
    Conditions,
    Execution,
    Failure,
    Finding,
    Note,
    Outcome,
    Replay,
    Verdict,
)
from pytest_flakedetect.redaction import redact_failure, redact_within, with_references
from pytest_flakedetect.shell import without_secrets

# A cell is an Outcome, plus this bit where a shared fixture failed and the test did not.
BYSTANDER = 0x10
FAILED_CELLS = bytes(sorted(FAILURES))
_ESCAPED = "\x01"
# What unpacking a damaged row raises. Only whoever needs that row reports it.
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, zlib.error)


class Packed(NamedTuple):
    outcomes: bytes
    repeats: bytes
    sequence: bytes
    durations: bytes


def cell_of(execution: Execution) -> int:
    if execution.failure is not None and execution.failure.shared_fixture is not None:
        return execution.outcome | BYSTANDER
    return int(execution.outcome)


def is_sparse(cells: int, width: int) -> bool:
    return width > 1_000 + 64 * cells


def pack_columns(
    numbers: Sequence[int], cells: bytes, seconds: Sequence[float], level: int = 3
) -> Packed:
    width = max(numbers, default=-1) + 1
    sparse = is_sparse(len(numbers), width)
    outcomes, repeats = bytearray(0 if sparse else width), bytearray(cells if sparse else b"")
    for number, cell in () if sparse else zip(numbers, cells, strict=True):
        if outcomes[number]:
            repeats.append(cell)
        else:
            outcomes[number] = cell
    sequence = struct.pack(f"<{len(numbers)}I", *numbers)
    durations = struct.pack(f"<{len(numbers)}f", *seconds)
    return Packed(
        *(zlib.compress(data, level) for data in (outcomes, repeats, sequence, durations))
    )


def unpack_executions(
    packed: Packed, names: Sequence[str], failures: Mapping[int, Failure]
) -> tuple[Execution, ...]:
    """`failures` is keyed by position in the executed order."""
    outcomes, repeats, sequence, durations = map(zlib.decompress, packed)
    count = len(sequence) // 4
    seconds = struct.unpack(f"<{count}f", durations)
    later_cells = iter(repeats)
    seen = set()
    executions = []
    for position, number in enumerate(struct.unpack(f"<{count}I", sequence)):
        cell = next(later_cells) if number in seen or not outcomes else outcomes[number]
        seen.add(number)
        outcome = Outcome(cell & ~BYSTANDER)
        duration = round(seconds[position], 6)
        executions.append(Execution(names[number], outcome, duration, failures.get(position)))
    return tuple(executions)


def pack_json(value: Any) -> bytes:
    return zlib.compress(json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass"))


def unpack_json(data: bytes) -> Any:
    return json.loads(zlib.decompress(data).decode(errors="surrogatepass"))


def unpack_conditions(query: str) -> Conditions:
    return Conditions(dict(parse_qsl(query)))


def pack_finding(finding: Finding) -> bytes:
    finding = _redacted(finding)
    fields = vars(finding) | {
        "verdict": finding.verdict.value,
        "conditions": dict(finding.conditions),
        "replay": _packed_replay(finding.replay),
        "notes": [[note.kind(), *astuple(note)] for note in finding.notes],
        "failed_attempts": list(map(asdict, finding.failed_attempts)),
    }
    del fields["test"]
    return pack_json(fields)


def _packed_replay(replay: Replay | None) -> dict[str, Any] | None:
    if replay is None:
        return None
    nested = {"conditions": dict(replay.conditions), "earlier": _packed_replay(replay.earlier)}
    return vars(replay) | nested


def _unpacked_replay(stored: dict[str, Any] | None) -> Replay | None:
    if stored is None:
        return None
    earlier = _unpacked_replay(stored.get("earlier"))
    return Replay(**_fields_of(Replay, stored | {"earlier": earlier}))


def unpack_finding(test: str, data: bytes) -> Finding:
    return _redacted(_as_stored(test, data))


def learn_from_finding(data: bytes) -> None:
    """Learn the secrets among the options of its replay and its notes."""
    _redacted(replace(_as_stored("", data), failed_attempts=()))


def _redacted(finding: Finding) -> Finding:
    """The commands come first, since they tell which values in the failures are secret."""
    replay = _redacted_replay(finding.replay)
    told = tuple(map(_redacted_note, finding.notes))
    failures = {failure: redact_failure(failure) for failure in set(finding.failed_attempts)}
    attempts = tuple(map(failures.__getitem__, finding.failed_attempts))
    state = redact_within(finding.state)  # a pool's key may be a DSN
    return replace(finding, replay=replay, notes=told, state=state, failed_attempts=attempts)


def _redacted_replay(replay: Replay | None) -> Replay | None:
    return replay and replace(
        replay,
        options=tuple(with_references(replay.options)),
        earlier=_redacted_replay(replay.earlier),
        quoted=replay.quoted and without_secrets(replay.quoted),
    )


def _redacted_note(note: Note) -> Note:
    if isinstance(note, notes.AskWhy):
        return notes.AskWhy(tuple(with_references(note.arguments)))
    if isinstance(note, notes.Quoted) and "flakedetect why " in note.text:
        return notes.Quoted(without_secrets(note.text))
    return type(note)(*redact_within(astuple(note)))


def _as_stored(test: str, data: bytes) -> Finding:
    fields = _fields_of(Finding, unpack_json(data))
    typed: dict[str, Any] = {
        "verdict": Verdict(fields["verdict"]),
        "replay": _unpacked_replay(fields["replay"]),
        "notes": tuple(notes.KINDS[kind](*values) for kind, *values in fields["notes"]),
        "failed_attempts": tuple(Failure(**failure) for failure in fields["failed_attempts"]),
    }
    return Finding(test, **fields | typed)


def _fields_of(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    fields = {name: _frozen(v) for name, v in stored.items() if name in kind.__dataclass_fields__}
    return fields | {"conditions": Conditions(fields.get("conditions"))}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def escape(text: str) -> str:
    """Text that any database takes: no NUL, no lone surrogate. Ordinary text stays as it is."""
    if "\0" not in text and not text.startswith(_ESCAPED):
        try:
            text.encode()
        except UnicodeEncodeError:
            pass
        else:
            return text
    return _ESCAPED + text.encode("unicode_escape").decode("ascii")


def unescape(text: str) -> str:
    return text[1:].encode("ascii").decode("unicode_escape") if text[:1] == _ESCAPED else text
