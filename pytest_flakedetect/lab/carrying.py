"""Carry a job to another version of the code, where its tests and lines may have moved."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.checkout.source.scopes import Definition, qualified, scoped_statements
from pytest_flakedetect.engine.jobs import Job
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.model import Conditions, Failure
from pytest_flakedetect.nodeid import file_of, function_of, names_of

_PLACE = re.compile(r"@([^@]+):(\d+)(?=@|$)")  # where a condition's value acts
_LEAST_LIKENESS = 0.5  # a wrong match only costs an experiment, and a missed one a false alarm


class Tree:
    """The source of one version. With no root, it is no longer at hand and seems empty."""

    def __init__(self, root: Path | None) -> None:
        self._root = root
        self.lines = cache(self._lines)
        self._functions = cache(self._read_functions)

    def _bytes(self, file: str) -> bytes:
        try:
            return (self._root / file).read_bytes() if self._root else b""
        except (OSError, ValueError):
            return b""

    def _lines(self, file: str) -> list[str]:
        return [line.strip().decode(errors="replace") for line in self._bytes(file).splitlines()]

    def text_at(self, place: str) -> str:
        file, _, number = place.rpartition(":")
        return "".join(self.lines(file)[int(number) - 1 :][:1]) if number.isdecimal() else ""

    def texts_in(self, conditions: Conditions) -> dict[str, str]:
        """Of the lines that these conditions name, by "file:line"."""
        places = (each[0][1:] for value in conditions.values() for each in _PLACE.finditer(value))
        return {place: self.text_at(place) for place in places}

    def _read_functions(self, file: str) -> dict[str, frozenset[str]]:
        try:
            source = Source.decode(self._bytes(file), file)
        except InputError:
            return {}
        return {
            qualified(scope, node).replace(".", "::"): frozenset(
                re.findall(r"\w+", "".join(source.lines[node.lineno - 1 : node.end_lineno]))
            )
            - {"def", "self", node.name}
            for scope, node in scoped_statements(source.tree)
            if isinstance(node, Definition)
        }

    def words_of(self, test: str) -> frozenset[str] | None:
        """Those of its function. None if its file has no such function."""
        return self._functions(file_of(test)).get(names_of(function_of(test)))


class Carrier:
    """From "our" version, which has `our_tests`, to the one that a lab runs: "theirs"."""

    def __init__(
        self, our_tests: Sequence[str], lab: Lab, ours: Tree, dropped_files: Iterable[str] = ()
    ) -> None:
        """`dropped_files` are theirs that we no longer have, as far as that is known."""
        self.ours, self.theirs = ours, Tree(Path(lab.project.root))
        self._suite = lab.suite
        self._test_files = set(lab.suite.files(lab.suite.ids))
        known = set(our_tests)
        self._added = [test for test in our_tests if test not in lab.suite.cases]
        self.gone = [test for test in lab.suite.ids if test not in known]
        self._dropped_files = list(dict.fromkeys([*map(file_of, self.gone), *dropped_files]))
        self.counterpart = cache(self._counterpart)

    @cached_property
    def _renumbered(self) -> dict[str, str]:
        """A function's cases whose ids differ, paired in order."""
        theirs = defaultdict(list)
        for test in reversed(self.gone):
            theirs[function_of(test)].append(test)
        return {t: theirs[function_of(t)].pop() for t in self._added if theirs[function_of(t)]}

    @cached_property
    def _vanished(self) -> dict[str, list[str]]:
        """By their names. A test that we still define was only left out of our run."""
        by_names = defaultdict(list)
        for test in self.gone:
            if self.ours.words_of(test) is None:
                by_names[names_of(test)].append(test)
        return dict(by_names)

    @cached_property
    def deleted(self) -> list[str]:
        """Their tests that we have under no such names in any file."""
        claimed = set(map(names_of, self._added))
        return [t for names, tests in self._vanished.items() if names not in claimed for t in tests]

    def _counterpart(self, test: str) -> str | None:
        """Its id there, also if its file, class or function has been renamed."""
        if test in self._suite.cases:
            return test
        if test in self._renumbered:
            return self._renumbered[test]

        def likeness(other: str) -> tuple[float, float]:
            one = self.ours.words_of(test) or frozenset()
            two = self.theirs.words_of(other) or frozenset()
            shared = len(one & two) / max(1, len(one | two))
            return shared, difflib.SequenceMatcher(None, test, other).quick_ratio()

        if namesakes := self._vanished.get(names_of(test)):
            return max(namesakes, key=likeness)
        case = test.removeprefix(function_of(test))
        others = (t for t in self.deleted if t.removeprefix(function_of(t)) == case)
        best = max(others, key=likeness, default=None)
        return best if best and likeness(best)[0] >= _LEAST_LIKENESS else None

    def has_only_moved(self, test: str) -> bool:
        """Whether its file has another name there, and the same text."""
        ours, theirs = file_of(test), file_of(self.counterpart(test) or test)
        return ours != theirs and self.ours.lines(ours) == self.theirs.lines(theirs)

    def is_uncollected(self, file: str) -> bool:
        """Whether the file is there, and pytest gets no test from it."""
        return bool(self.theirs.lines(file)) and file not in self._test_files

    def job(self, job: Job, texts: Mapping[str, str] | None = None) -> Job:
        """Without the tests that they lack. `texts` stand in for our source."""
        tests = tuple(filter(None, map(self.counterpart, job.tests)))
        texts = self.ours.texts_in(job.conditions) if texts is None else texts
        values = {name: self._aimed(value, texts) for name, value in job.conditions.items()}
        imports = job.imports
        if imports is not None:
            kept = (file for file in imports if file in self._suite.collected_files)
            imports = tuple(dict.fromkeys((*kept, *self._suite.files(tests))))
        return replace(job, tests=tests, conditions=Conditions(values), imports=imports)

    def _aimed(self, value: str, texts: Mapping[str, str]) -> str:
        """At the same text there, or everywhere if some is missing."""
        places = [
            (each[1], int(each[2]), texts.get(each[0][1:], "")) for each in _PLACE.finditer(value)
        ]
        found = [self._places_like(*place) for place in places]
        whole = _PLACE.sub("", value)
        return "@".join((whole, *(p for each in found for p in each))) if all(found) else whole

    def _places_like(self, file: str, number: int, text: str) -> list[str]:
        for name in [file] if self.theirs.lines(file) else self._dropped_files:
            lines = self.theirs.lines(name)
            if lines[number - 1 : number] == [text]:
                return [f"{name}:{number}"]
            for close in difflib.get_close_matches(text, lines, 1, cutoff=0.8):
                return [f"{name}:{n}" for n, line in enumerate(lines, 1) if line == close]
        return []

    def is_alike(self, ours: Failure, theirs: Failure) -> bool:
        """Whether both are one error on one line, which may have been moved or edited."""
        if (ours.phase, ours.kind) != (theirs.phase, theirs.kind):
            return False
        our_text, their_text = (
            self.ours.text_at(ours.location),
            self.theirs.text_at(theirs.location),
        )
        if our_text == their_text:
            return True
        our_file, their_file = (each.location.rpartition(":")[0] for each in (ours, theirs))
        if our_file != their_file and self.theirs.lines(our_file):
            # Code that is installed here is the project's own in a copy, and then shows as such.
            return ours.gist[1] == theirs.gist[1]
        here, there = self.ours.lines(our_file).count, self.theirs.lines(their_file).count
        return here(our_text) > there(our_text) and there(their_text) > here(their_text)
