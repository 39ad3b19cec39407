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
