"""Where a judged patch came from, and whether it has reached the checkout since."""

from __future__ import annotations

import enum
import hashlib
import posixpath
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_flakedetect.history import History
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.lab.patches import Patch, content
from pytest_flakedetect.redaction import redact

MOST_CHARACTERS = 50_000


class Origin(enum.Enum):
    TREE = "working-tree"  # `verify` judged what was there
    FIX = "fix"  # `fix` can make it again
    ELSEWHERE = "elsewhere"  # a file, an agent or a pull request


@dataclass(frozen=True)
class Delivery:
    origin: Origin
    # Path from the rootdir -> digests of the file before and after. None where it is absent.
    files: dict[str, list[str | None]] = field(default_factory=dict)
    written: bool = False  # by `fix --apply`
    patch: str = ""  # the diff, redacted, and cut short if it is long

    @classmethod
    def of_patch(cls, origin: Origin, patch: Patch, rootdir: Path) -> Delivery:
        """`rootdir` is named from the top of the checkout, like the patch's files."""
        files = {
            posixpath.relpath(name, rootdir.as_posix()): list(map(_digest, versions))
            for name, versions in patch.files.items()
        }
        shown = redact(patch.text)
        if len(shown) > MOST_CHARACTERS:
            shown = shown[: shown.rfind("\n", 0, MOST_CHARACTERS) + 1]
        return cls(origin, files, patch=shown.encode(errors="replace").decode())

    @classmethod
    def of_run(cls, run: Run) -> Delivery:
        if (stored := run.details.get("delivery")) is None:
            return cls(Origin.ELSEWHERE)
        origin, written = Origin(stored["origin"]), "written" in run.details
        return cls(origin, stored["files"], written, stored.get("patch", ""))

    def details(self) -> dict[str, Any]:
        return {"delivery": {"origin": self.origin.value, "files": self.files, "patch": self.patch}}

    def is_in_place(self, root: Path | None) -> bool:
        """The files decide, unless they were edited since. Then what was done at the time does."""
        if root is not None and self.files:
            now = [_digest(content(root / name)) for name in self.files]
            before, after = map(list, zip(*self.files.values(), strict=True))
            if now in (before, after):
                return now == after
        return self.written or self.origin is Origin.TREE


def note_written(history: History, run: str) -> None:
    history.finish_run(run, details={"written": True})


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()[:32]
