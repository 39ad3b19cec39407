"""A digest of the interpreter, the platform and the installed packages."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import sys
from contextlib import suppress


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def environment_digest(*labels: str) -> str:
    python = [sys.implementation.cache_tag, *sys.version_info, getattr(sys, "abiflags", "")]
    return digest_of([python, sys.platform, platform.machine(), _packages(), labels])


def _packages() -> list[str]:
    """Metadata folders carry name and version, and listing them is far quicker than parsing."""
    found: set[str] = set()
    for folder in sys.path:
        # setuptools adds its bundled packages to the path if anything happens to import it.
        if os.path.basename(folder) == "_vendor":
            continue
        with suppress(OSError):
            found.update(
                name.lower()
                for name in os.listdir(folder or ".")
                # One with no version is a build's leftover in a source folder.
                if name.endswith((".dist-info", ".egg-info")) and "-" in name.rpartition(".")[0]
            )
    return sorted(found)
