"""Write the small fixture that puts leaked state back, and attach it to a test."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.source import splice
from pytest_flakedetect.source.file import Source
from pytest_flakedetect.source.scopes import Definition, definitions

# Past this many changed attributes, as after a reload, the whole module is put back.
MANY_ATTRIBUTES = 6
_MOCK = "from unittest import mock"


@dataclass
class Fixture:
    """In its lines of code, a leading tab stands for one step of the file's own indentation."""

    name: str
    purpose: str
    imports: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)
    patches: list[str] = field(default_factory=list)  # context managers around the test
    after: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # expression -> its local name

    def keep(self, name: str, expression: str) -> str:
        """Evaluate an expression before the test, under a name that is still free."""
        if name in self.variables.values():
            name += f"_{len(self.variables)}"
        self.variables[expression] = name
        self.before.append(f"{name} = {expression}")
        return name

    def lines(self, local_imports: Sequence[str], autouse: bool, indent: str) -> list[str]:
        body = [f'"""{self.purpose}"""', *local_imports, *dict.fromkeys(self.before)]
        if self.patches:
            first, *more = dict.fromkeys(self.patches)
            many = ["with (", *(f"\t{patch}," for patch in (first, *more)), "):"]
            body += [*(many if more else [f"with {first}:"]), "\tyield"]
        elif self.after:
            body.append("yield")
        body += self.after
        parameters = "monkeypatch" if any("monkeypatch." in line for line in self.before) else ""
        head = [
            f"@pytest.fixture{'(autouse=True)' if autouse else ''}",
            f"def {self.name}({parameters}):",
        ]
        return head + [re.sub(r"^\t+", lambda m: indent * len(m[0]), f"\t{line}") for line in body]


def _last_word(text: str, default: str = "state") -> str:
    words = re.findall(r"[A-Za-z]\w*", text)
    return words[-1].lower() if words else default


def restoring(changes: Sequence[Leak], source: Source) -> Fixture | None:
    """A fixture for this file, or None if no change is of a kind that can be put back."""
    fixture = Fixture("", "Put back the shared state that the test changes.")
    names = []
    for change in dict.fromkeys(changes):
        attributes = [c for c in changes if c.holder == change.holder and "attribute" in c.kind]
        if len(attributes) > MANY_ATTRIBUTES and change.holder == change.module:
            change = change._replace(kind="namespace")
        if _restore(fixture, change, _expression(fixture, change, source)):
            subject = change.name if "attribute" in change.kind else change.holder or change.kind
            names.append(_last_word(subject))
    names = list(dict.fromkeys(names))
    fixture.name = f"restore_{'_and_'.join(names) if len(names) <= 2 else 'shared_state'}"
    return fixture if names else None


def _expression(fixture: Fixture, change: Leak, source: Source) -> str:
    """How the test file can name the object that changed."""
    if not change.module:
        return change.holder
    module = change.module.rpartition(".")[2]
    within = change.holder.removeprefix(f"{change.module}.")
    name = re.split(r"\W", within)[0]
    if re.fullmatch(rf"from (\S*\.)?{module} import {name}", bindings(source).get(name, "")):
        return within
    if module != PurePosixPath(source.name).stem:
        fixture.imports.append(f"import {change.module}")
        return change.holder
    if change.holder == change.module:
        fixture.imports.append("import sys")
        return "sys.modules[__name__]"
    return within


def _restore(fixture: Fixture, change: Leak, holder: str) -> bool:
    attribute = change.name.removeprefix(f"{change.holder}.")
    match change.kind:
        case "environ":
            fixture.imports += ["import os", _MOCK]
            fixture.patches.append("mock.patch.dict(os.environ)")
        case "cwd":
            fixture.imports.append("import os")
            fixture.before.append("monkeypatch.chdir(os.getcwd())")
        case "sys.path":
            fixture.imports.append("import sys")
            fixture.before.append('monkeypatch.setattr(sys, "path", sys.path.copy())')
        case "sys.modules" | "import":
            fixture.imports += ["import sys", _MOCK]
            fixture.patches.append("mock.patch.dict(sys.modules)")
        case "dict" | "namespace":
            mapping = holder if change.kind == "dict" else f"vars({holder})"
            fixture.imports.append(_MOCK)
            fixture.patches.append(f"mock.patch.dict({mapping})")
        case "list" | "set" | "deque":
            if f"list({holder})" not in fixture.variables:
                saved = fixture.keep(f"saved_{_last_word(holder)}", f"list({holder})")
                refill = "update" if change.kind == "set" else "extend"
                fixture.after += [f"{holder}.clear()", f"{holder}.{refill}({saved})"]
        case "attribute":
            plain = holder == change.module
            value = f"{holder}.{attribute}" if plain else f'vars({holder})["{attribute}"]'
            fixture.before.append(f'monkeypatch.setattr({holder}, "{attribute}", {value})')
        case "new-attribute":
            fixture.after += [
                f'if "{attribute}" in vars({holder}):',
                f'\tdelattr({holder}, "{attribute}")',
            ]
        case "cache":
            fixture.after.append(f"{holder}.cache_clear()")
        case "patch":
            fixture.imports.append(_MOCK if change.name.startswith("unittest") else "import mock")
            fixture.after.append("mock.patch.stopall()")
        case "random":
            fixture.imports.append("import random")
            fixture.before.append("random_state = random.getstate()")
            fixture.after.append("random.setstate(random_state)")
        case "logging-disable":
            fixture.imports.append("import logging")
            fixture.after.append("logging.disable(logging.NOTSET)")
        case "logging":
            _restore_logger(fixture, change.name)
        case _:
            return False
    return True


def _restore_logger(fixture: Fixture, expression: str) -> None:
    if expression in fixture.variables:
        return
    fixture.imports.append("import logging")
    logger = fixture.keep(f"{_last_word(expression.partition('(')[2], 'root')}_logger", expression)
    level = fixture.keep(f"{logger}_level", f"{logger}.level")
    fixture.before += [
        f'monkeypatch.setattr({logger}, "handlers", {logger}.handlers.copy())',
        f'monkeypatch.setattr({logger}, "filters", {logger}.filters.copy())',
        f'monkeypatch.setattr({logger}, "propagate", {logger}.propagate)',
        f'monkeypatch.setattr({logger}, "disabled", {logger}.disabled)',
        f"for {logger}_handler in {logger}.handlers:",
        f'\tmonkeypatch.setattr({logger}_handler, "formatter", {logger}_handler.formatter)',
    ]
    fixture.after.append(f"{logger}.setLevel({level})")


def _imports(node: ast.stmt) -> Iterator[tuple[str, str]]:
    """Each name that a statement imports, and a statement that imports it alone."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            alone = type(node)(**{**vars(node), "names": [alias]})
            yield alias.asname or alias.name.partition(".")[0], ast.unparse(alone)


def bindings(source: Source) -> dict[str, str]:
    """Each name that the module binds, with its import statement, or "" if it is no import."""
    bound: dict[str, str] = {}
    for node in source.tree.body:
        targets = (part for target in getattr(node, "targets", ()) for part in ast.walk(target))
        names = [part.id for part in targets if isinstance(part, ast.Name)]
        names += [node.name] if isinstance(node, Definition) else []
        bound |= dict.fromkeys(names, "") | dict(_imports(node))
    return bound


def _missing_imports(source: Source, wanted: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those for the top of the file, and those whose name is taken there."""
    bound = bindings(source)
    present = {statement for node in source.tree.body for _, statement in _imports(node)}
    on_top, local = [], []
    for statement in dict.fromkeys(wanted):
        name = statement.split()[-1].partition(".")[0]
        same_package = bound.get(name, "").partition(".")[0] == statement.partition(".")[0]
        if name not in bound or (same_package and statement.startswith("import")):
            on_top += [] if statement in present else [statement]
        elif bound[name] != statement:
            local.append(statement)
    return sorted(
        on_top, key=lambda text: (text == "import pytest", text.startswith("from"))
    ), local


def _line_above_definitions(source: Source) -> int:
    body = source.tree.body
    first = next((node for node in body if isinstance(node, Definition)), body[-1])
    line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
    while line > 1 and source.lines[line - 2].startswith("#"):
        line -= 1
    return line


def attach(source: Source, fixture: Fixture, holders: Sequence[str]) -> Source:
    """Add the fixture for these tests (qualified names). If one is not found, for all."""
    found = [definitions(source, holder) for holder in holders]
    autouse = not found or not all(found)
    while fixture.name in bindings(source):
        fixture.name += "_too"
    lines = sorted((d.lineno for each in found for d in each), reverse=True) if not autouse else []
    for line in lines:
        marker = f'{source.indent(line)}@pytest.mark.usefixtures("{fixture.name}")'
        source = splice.insert_line(source, line, marker)
    on_top, local = _missing_imports(source, ["import pytest", *fixture.imports])
    at = _line_above_definitions(source)
    indent = "\t" if "\n\t" in source.text else "    "
    block = [*fixture.lines(local, autouse, indent), "", ""]
    source = splice.insert_line(source, at, source.newline_near(at).join(block))
    for statement in on_top:
        source = splice.insert_line(source, min(at, splice.line_after_imports(source)), statement)
        at += 1
    return source
