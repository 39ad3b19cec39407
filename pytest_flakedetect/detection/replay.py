"""Write the command that shows a failure again."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence

from pytest_flakedetect.detection.suite import Suite
from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.model import Seeds
from pytest_flakedetect.text import is_typeable

INLINE_WORDS = 8


class Replays:
    def __init__(self, invocation: Invocation, suite: Suite) -> None:
        self._invocation = invocation
        self._suite = suite

    def command(self, tests: Sequence[str], seeds: Seeds, imports: Sequence[str] = ()) -> str:
        ids = [self._suite.cases[test].address for test in tests]
        own_files = self._suite.files(tests)
        imports = [file for file in imports if file not in own_files]
        words = [*(f"--flake-import={file}" for file in imports), *ids]
        if len(words) > INLINE_WORDS or not is_typeable("".join(words)):
            path = self._save({"imports": imports, "tests": ids})
            words = [f"--flake-ids={path}"] if path else words
        invocation = self._invocation
        start = [*invocation.program, f"--flake-replay={seeds.random}"]
        options = invocation.lasting_options(invocation.root)
        # Options go last: one that conftest.py defines could take a path for its value.
        return system.shell_line([*start, *words, *options], {"PYTHONHASHSEED": seeds.hash})

    def _save(self, content: dict[str, Sequence[str]]) -> str | None:
        data = json.dumps(content, indent=0).encode()
        name = f"{hashlib.sha256(data).hexdigest()[:12]}.json"
        own_folder = os.path.join(".flakedetect", "replays")
        for folder in (own_folder, os.path.join(tempfile.gettempdir(), "flakedetect-replays")):
            absolute = os.path.join(self._invocation.root, folder)
            try:
                os.makedirs(absolute, exist_ok=True)
                for file, payload in ((".gitignore", b"*\n"), (name, data)):
                    with open(os.path.join(absolute, file), "wb") as out:
                        out.write(payload)
            except OSError:
                continue
            return os.path.join(folder, name)
        return None
