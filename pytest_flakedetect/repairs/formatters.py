"""Pass a patched file through the formatters and import sorters that the project has set up."""

from __future__ import annotations

import shutil
import subprocess
import sysconfig
from pathlib import Path

_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", ".pre-commit-config.yaml")
_OWN_SETTINGS = ("ruff.toml", ".ruff.toml", ".isort.cfg")
_RUFF = ("--quiet", "--no-cache", "--stdin-filename")
# Each takes the file's name last, and its text on standard input.
_COMMANDS = (
    ("isort", "--quiet", "--filename"),
    ("ruff", "check", "--select=I", "--fix-only", *_RUFF),
    ("black", "--quiet", "--stdin-filename"),
    ("ruff", "format", *_RUFF),
)


def formatted(root: Path, file: str, old: bytes, new: bytes) -> bytes:
    """A tool that would change the old text is not used, since it would touch other lines."""
    present = [name for name in (*_SETTINGS, *_OWN_SETTINGS) if (root / name).is_file()]
    settings = b"".join(name.encode() + (root / name).read_bytes() for name in present)
    for tool, *options in _COMMANDS:
        program = shutil.which(tool, path=sysconfig.get_path("scripts")) or shutil.which(tool)
        if program and tool.encode() in settings:
            command = [program, *options, file, "-"]
            if _through(command, root, old) == old:
                new = _through(command, root, new) or new
    return new


def _through(command: list[str], root: Path, text: bytes) -> bytes | None:
    done = subprocess.run(command, cwd=root, input=text, capture_output=True, check=False)
    return None if done.returncode else done.stdout
