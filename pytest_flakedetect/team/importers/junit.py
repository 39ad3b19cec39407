"""Read JUnit XML, in the dialects that test runners write."""

from __future__ import annotations

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from pytest_flakedetect.history.importing import RUN_PROPERTY
from pytest_flakedetect.model import Outcome
from pytest_flakedetect.team.importers import limits
from pytest_flakedetect.team.importers.cases import BUILD_PLACEHOLDERS, attempts_of
from pytest_flakedetect.team.importers.dialects import Dialect, Origin, dialect_of, is_nodes
from pytest_flakedetect.team.importers.namesakes import Namesakes, PytestRepeats
from pytest_flakedetect.team.importers.nodeids import NodeIds
from pytest_flakedetect.team.importers.report import ParsedCase, ParsedReport
from pytest_flakedetect.team.importers.values import MAX_SECONDS, seconds_of
from pytest_flakedetect.team.importers.xmlstream import read_suites, tag_of

_JEST_PLACEHOLDER = "Test suite failed to run"
_UID = re.compile(r"[0-9a-f]{32}")


class JUnitReader:
    def __init__(self, report: ParsedReport, node_ids: NodeIds, pytest_reruns: bool) -> None:
        self._report = report
        self._node_ids = node_ids
        self._namesakes = Namesakes()
        self._repeats = PytestRepeats(report, pytest_reruns)
        self._suites: tuple[Element, ...] = ()
        self._dialect = Dialect.OTHER
        self._names: list[str] = []  # of the suites, from the outside in
        self._run: str | None = None  # that the current suite names

    def read(self, chunks: Iterable[bytes]) -> None:
        for suites, elements in read_suites(chunks):
            if not suites:
                if elements:
                    raise limits.ForeignFile(f"<{tag_of(elements[0]):.40}> is outside any suite")
                continue
            if suites != self._suites:
                self._enter(suites)
            if rows := self._rows(elements):
                self._report.runs.add(self._run)
            (self._repeats if self._dialect is Dialect.PYTEST else self._report).add(rows)
            self._namesakes.forget_oldest()
        self._repeats.flush()

    def _enter(self, suites: tuple[Element, ...]) -> None:
        self._repeats.flush()
        for suite in suites:
            if suite not in self._suites:
                self._report.saw_date(suite.get("timestamp", ""))
        self._suites, self._run = suites, None
        self._dialect = dialect_of(suites)
        self._names = [name for suite in suites if (name := suite.get("name"))]

    def _rows(self, elements: list[Element]) -> list[ParsedCase]:
        """The loop that a large import spends its time in, so a plain pass makes few calls."""
        rows: list[ParsedCase] = []
        passed = Outcome.PASSED
        by_name = self._dialect is not Dialect.PYTEST  # its ids are unique by themselves
        namesakes = self._namesakes
        remember, older = namesakes.recent.setdefault, namesakes.older
        last_class: str | None = None
        last_file = None
        for case in elements:
            if case.tag != "testcase" and tag_of(case) != "testcase":
                self._read_other(case)
                continue
            get = case.get
            classname, file, name = get("classname", ""), get("file"), get("name", "")
            if classname != last_class or file != last_file:
                last_class, last_file = classname, file
                prefix, suffix, origin = self._place(classname.strip(), file)
                unusual = not classname or classname == _JEST_PLACEHOLDER
            test = f"{prefix}{name}{suffix}"
            if len(case) or unusual or get("status") or name in BUILD_PLACEHOLDERS:
                rows += self._attempts(case, test, origin)
                continue
            try:
                seconds = float(get("time", 0))
            except ValueError:
                seconds = seconds_of(get("time"))
            row: ParsedCase = (
                test,
                passed,
                seconds if 0 <= seconds < MAX_SECONDS else 0,
                None,
                origin,
            )
            if by_name and (remember(test, row) is not row or test in older):
                row = (namesakes.id_for(row), *row[1:])
            rows.append(row)
        return rows

    def _attempts(self, case: Element, test: str, origin: Origin) -> list[ParsedCase]:
        classname, name = case.get("classname"), case.get("name", "")
        if classname == "flakedetect.quarantine":  # an expired marker, which is no test
            return []
        properties: dict[str, str] = {}
        for child in case:
            if tag_of(child) == "properties":
                properties |= self._properties(child)
            elif tag_of(child) in ("testcase", "testsuite"):
                self._refuse_hidden_cases(case, child)
        placeholder = (
            name in BUILD_PLACEHOLDERS
            or classname == _JEST_PLACEHOLDER
            or (name == "TestMain" and not classname)
        )
        attempts = attempts_of(case, properties, placeholder)
        if self._dialect is not Dialect.PYTEST:
            test = self._namesakes.id_for((test, *attempts[0], origin))
        elif not classname:  # a module that could not be collected
            test = self._node_ids.container(name, case.get("file")) or test
        # Only a case's first row has an origin: the others are known to be its retries.
        return [(test, *attempt, None if n else origin) for n, attempt in enumerate(attempts)]

    def _place(self, classname: str, file: str | None) -> tuple[str, str, Origin]:
        """What comes before and after a case's name in its id."""
        dialect, (*parents, suite) = self._dialect, self._names or [""]
        host = self._suites[-1].get("hostname", "")
        container, suffix = classname or suite, ""
        if dialect is Dialect.PLAYWRIGHT:
            suffix = f" [{host}]" if host else ""
        elif dialect is Dialect.JEST:
            # The class is only a describe block's title, which other files may use too.
            container = "::".join(filter(None, dict.fromkeys([suite, classname])))
        elif dialect is Dialect.OTHER and is_nodes(self._suites, classname):
            dialect, container = Dialect.NODE, "::".join(self._names)
        elif dialect is not Dialect.MOCHA:
            container = self._node_ids.container(classname, file) or container
        origin = Origin(suite, host, file or "", " > ".join(parents), dialect, classname == suite)
        return f"{container}::" if container else "", suffix, origin

    def _read_other(self, element: Element) -> None:
        if tag_of(element) == "properties":
            if _UID.fullmatch(run := self._properties(element).get(RUN_PROPERTY, "")):
                self._run = run
        else:
            self._refuse_hidden_cases(element, element)

    def _refuse_hidden_cases(self, parent: Element, element: Element) -> None:
        if any(tag_of(each) == "testcase" for each in element.iter()):
            raise limits.ForeignFile(f"it has test cases inside <{tag_of(parent):.40}>")

    def _properties(self, element: Element) -> dict[str, str]:
        found = {p.get("name", ""): (p.get("value") or p.text or "").strip() for p in element}
        if commit := found.get("commit_sha"):
            self._report.saw_commit(commit)
        return found
