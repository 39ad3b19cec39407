"""Make the replay that shows a failure again."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.model import Conditions, Replay
from pytest_flakedetect.text import is_typeable

INLINE_WORDS = 8


class Replays:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._suite = project.suite

    def of(
        self, tests: Sequence[str], conditions: Conditions, imports: Sequence[str] = ()
    ) -> Replay:
        ids = tuple(self._suite.cases[test].address for test in tests)
        own_files = self._suite.files(tests)
        imports = tuple(file for file in imports if file not in own_files)
        inline = len(imports + ids) <= INLINE_WORDS and is_typeable("".join(imports + ids))
        ids_file = None if inline else self._save({"imports": imports, "tests": ids})
        program, options = self._project.program, self._project.options
        return Replay(ids, conditions, imports, program=program, options=options, ids_file=ids_file)

    def beside(self, test: str, partner: str, lag: float, conditions: Conditions) -> Replay:
        suite = self._suite
        alone = self.of(suite.ending_with((), test), conditions)
        others = [
            f"--flake-beside={suite.cases[t].address}" for t in suite.ending_with((), partner)
        ]
        return replace(alone, options=(*others, f"--flake-lag={lag:.3f}", *alone.options))

    def _save(self, content: dict[str, Sequence[str]]) -> str | None:
        data = json.dumps(content, indent=0).encode()
        name = f"{hashlib.sha256(data).hexdigest()[:12]}.json"
        own_folder = ".flakedetect/replays"  # every system can read this spelling
        for folder in (own_folder, os.path.join(tempfile.gettempdir(), "flakedetect-replays")):
            absolute = os.path.join(self._project.root, folder)
            try:
                os.makedirs(absolute, exist_ok=True)
                for file, payload in ((".gitignore", b"*\n"), (name, data)):
                    with open(os.path.join(absolute, file), "wb") as out:
                        out.write(payload)
            except OSError:
                continue
            return f"{folder}/{name}"
        return None
