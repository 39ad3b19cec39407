"""What the scan reports."""

from __future__ import annotations

from dataclasses import dataclass

KINDS = (
    "skip",
    "retry",
    "sleep",
    "timeout",
    "weaker-assertion",
    "swallowed-error",
    "pinned-order",
    "removed-test",
)


@dataclass(frozen=True)
class BandAid:
    kind: str
    file: str
    line: int
    detail: str

    def __str__(self) -> str:
        return f"{self.kind} at {self.file}:{self.line}: {self.detail}"


class Doubt(BandAid):
    """What may be a band-aid, or could not be read: a warning for the reviewer."""


def finding(kind: str, file: str, line: int, detail: str, sure: bool = True) -> BandAid:
    return (BandAid if sure else Doubt)(kind, file, line, detail)
