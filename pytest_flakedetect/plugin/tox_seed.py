"""Tell a hash seed that tox drew from one that the user chose.

tox sets PYTHONHASHSEED for every command: to its --hashseed, else to the value in its own
environment, else to a random number above 0. `set_env` overrides them all.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_flakedetect.engine.processes import ancestors, arguments_of, variables_of

_SETTINGS = ("tox.ini", "tox.toml", "pyproject.toml", "setup.cfg")
# But on Windows, tox draws from 32 bits, and so all but never a number as small as this.
_SURELY_CHOSEN = 100_000


def drawn_by_tox(environment: Mapping[str, str], root: Path) -> bool:
    seed = environment.get("PYTHONHASHSEED", "")
    if "TOX_ENV_NAME" not in environment or not seed.isdecimal() or int(seed) == 0:
        return False
    started = _how_tox_was_started()
    if started is None and sys.platform != "win32" and int(seed) < _SURELY_CHOSEN:
        return False
    beside_work = Path(environment.get("TOX_WORK_DIR", root / ".tox")).parent
    choice = re.compile(rf"hash_?seed\b.*\b{seed}\b", re.IGNORECASE)
    return not any(map(choice.search, [*(started or ()), *_settings({root, beside_work})]))


def _how_tox_was_started() -> list[str] | None:
    """Its command line and variables. tox is the nearest ancestor that is not under tox."""
    for pid in ancestors():
        variables = variables_of(pid)
        if "TOX_ENV_NAME" not in variables:
            return [" ".join(arguments_of(pid)), *map("=".join, variables.items())]
    return None


def _settings(folders: set[Path]) -> Iterator[str]:
    for path in (folder / name for folder in folders for name in _SETTINGS):
        with contextlib.suppress(OSError):
            yield path.read_text(encoding="utf-8", errors="replace")
