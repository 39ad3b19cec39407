"""One further run, planned to expose a failure."""

from __future__ import annotations

import enum
import zlib
from dataclasses import dataclass

from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.model import Setup


class Kind(enum.Enum):
    """Histories store the values, in notes."""

    ALONE = "alone"  # and then a second time
    TWICE = "twice"
    OWN_FILE = "own-file"
    CLEAN_DISK = "clean-disk"  # in a copy without the files that the rounds made
    AFTER = "after"
    PAIRS = "pairs"  # many in one process: a failure only suggests an AFTER
    CONDITIONS = "conditions"
    PROVOKED = "provoked"


@dataclass(frozen=True)
class Probe:
    kind: Kind
    name: str  # with the kind, the same in every run on the same code
    setup: Setup
    tests: tuple[str, ...]
    job: Job
    pairs: tuple[tuple[str, str], ...] = ()  # leaker and victim
    factor: str = ""

    @property
    def key(self) -> str:
        return key_of(self.kind, self.name)


def key_of(kind: Kind, name: str) -> str:
    """How the history remembers what has been tried."""
    return f"{zlib.crc32(f'{kind.value} {name}'.encode(errors='replace')):08x}"
