"""Make the reproduction that shows a failure again."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.model import Conditions, Reproduction
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.text import is_typeable

INLINE_WORDS = 8


class Replays:
    def __init__(self, invocation: Invocation, suite: Suite) -> None:
        self._invocation = invocation
        self._suite = suite

    def of(
        self, tests: Sequence[str], conditions: Conditions, imports: Sequence[str] = ()
    ) -> Reproduction:
        ids = tuple(self._suite.cases[test].address for test in tests)
        own_files = self._suite.files(tests)
        imports = tuple(file for file in imports if file not in own_files)
        inline = len(imports + ids) <= INLINE_WORDS and is_typeable("".join(imports + ids))
        ids_file = None if inline else self._save({"imports": imports, "tests": ids})
        invocation = self._invocation
        options = tuple(invocation.lasting_options(invocation.root))
        return Reproduction(ids, imports, conditions, tuple(invocation.program), options, ids_file)

    def beside(self, test: str, partner: str, lag: float, conditions: Conditions) -> Reproduction:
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
            absolute = os.path.join(self._invocation.root, folder)
            try:
                os.makedirs(absolute, exist_ok=True)
                for file, payload in ((".gitignore", b"*\n"), (name, data)):
                    with open(os.path.join(absolute, file), "wb") as out:
                        out.write(payload)
            except OSError:
                continue
            return f"{folder}/{name}"
        return None
