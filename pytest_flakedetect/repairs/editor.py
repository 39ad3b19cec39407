"""Edit one file of tests in its own style: its names, quotes, indentation and line ends."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_flakedetect.checkout.source import splice
from pytest_flakedetect.checkout.source.file import Node, read_source
from pytest_flakedetect.checkout.source.scopes import Definition, definitions
from pytest_flakedetect.repairs.imports import add_import, bindings, without_newly_unused

Function = ast.FunctionDef | ast.AsyncFunctionDef
LINE_WIDTH = 88
_FIXTURE_TYPES = {"monkeypatch": ("pytest", ".MonkeyPatch"), "tmp_path": ("pathlib", ".Path")}


def _wrapped(line: str, width: int) -> list[str]:
    """A long call gets its arguments on a line of their own."""
    call = re.fullmatch(r"(\t*)([\w.]+\()((?:[^()]|\([^()]*\))+)\)", line)
    if not call or len(line.expandtabs(4)) <= width:
        return [line]
    return [call[1] + call[2], f"{call[1]}\t{call[3]}", f"{call[1]})"]


class NoRepair(Exception):
    """This way of repairing does not suit the code."""


class Editor:
    """Functions are named by their qualified names, since every edit moves the lines."""

    def __init__(self, root: Path, file: str) -> None:
        self.source = self._original = read_source(root / file, file)
        self._module = file.removesuffix(".py").replace("/", ".")
        self.imports: list[str] = []
        folders = (root, root / "src", (root / file).parent)
        self._own = {
            path.name.removesuffix(".py") for folder in folders for path in folder.glob("*")
        }
        nodes = list(ast.walk(self.source.tree))
        texts = (self.text(n) for n in nodes if isinstance(n, ast.Constant))
        quotes = [text[0] for text in texts if re.match(r"""(['"])(?!\1\1)""", text)]
        self._quote = max("\"'", key=quotes.count)
        bodies = (n.body[0] for n in self.source.tree.body if isinstance(n, Definition))
        self._step = next(filter(None, (self.source.indent(n.lineno) for n in bodies)), "    ")

    def finished(self) -> bytes:
        source = self.source
        for statement in self.imports:
            source = add_import(source, statement, self._own)
        return without_newly_unused(self._original, source).encode()

    def text(self, node: Node) -> str:
        return self.source.text[slice(*self.source.span(node))]

    def quoted(self, code: str) -> str:
        return re.sub(r"""(?<!")(['"])([^'"\\]+)\1""", rf"{self._quote}\2{self._quote}", code)

    def need(self, statement: str) -> None:
        self.imports.append(statement)

    def name(self, module: str, inside: str = "") -> str:
        """How the file says `module` + `inside`, such as ".rates[0]". It imports if it must."""
        if inside and f".{self._module}".endswith(f".{module}"):
            return inside[1:]
        bound, full = bindings(self.source), module + inside
        package, _, last = module.rpartition(".")
        first = re.split(r"\W", inside[1:])[0]
        top, spellings = module.partition(".")[0], []
        for name, (target, _) in bound.items():
            start = r"(.*\.)?" if target.startswith(".") else ""
            if target and (found := re.match(rf"{start}{re.escape(target.lstrip('.'))}\b", full)):
                spellings.append((found.end(), name + full[found.end() :]))
            elif name == first and target.startswith(f"{top}."):  # as the package exports it
                spellings.append((len(module) + 1, inside[1:]))
        reach, spelling = max(spellings, default=(0, ""))
        if reach >= len(module):
            return spelling
        if module == "unittest.mock" and "mock" in bound:
            return f"mock{inside}"
        if package and last not in bound:
            self.need(f"from {package} import {last}")
            return last + inside
        if top in bound and bound[top].target != top:
            raise NoRepair
        self.need(f"import {module}")
        return full

    def function(self, name: str) -> Function:
        found = [each for each in definitions(self.source, name) if isinstance(each, Function)]
        if not found:
            raise NoRepair
        start, _ = self.source.span(found[-1].body[0])
        head = self.source.text[self.source.line_start(found[-1].body[0].lineno) : start]
        if not head.strip():
            return found[-1]
        line = found[-1].lineno  # its body shares the line of its `def`
        gap = self.source.newline_near(line) + self.source.indent(line) + self._step
        self.source = self.source.replace(start - len(head) + len(head.rstrip()), start, gap)
        return self.function(name)

    def replace(self, node: Node, text: str) -> None:
        self.source = self.source.replace(*self.source.span(node), text)

    def replace_all(self, changes: Iterable[tuple[Node, str]]) -> None:
        """From the last to the first, so that each node is still where it was."""
        for node, text in sorted(changes, key=lambda each: self.source.span(each[0]), reverse=True):
            self.replace(node, text)

    def replace_statement(self, statement: ast.stmt, lines: Sequence[str]) -> None:
        """Comments above it and beside it stay."""
        first, last = self.source.logical_line(statement.lineno)
        start, end = self.source.span(statement)
        before = self.source.text[self.source.line_start(first) : start]
        after = self.source.text[end : self.source.line_start(last + 1)]
        if before.strip() or after.strip().startswith(";"):
            raise NoRepair
        self.insert(last + 1, lines, statement)
        self.source = splice.delete_logical_line(self.source, first)

    def insert_before(self, statement: ast.stmt, lines: Sequence[str]) -> None:
        self.insert(self._top_of(statement), lines, statement)

    def insert(self, before: int, lines: Sequence[str], like: ast.stmt | None = None) -> None:
        """Indented like that statement. Each leading tab stands for one step more."""
        indent = self.source.indent(like.lineno) if like else ""
        lines = [part for line in lines for part in _wrapped(line, LINE_WIDTH - len(indent))]
        stepped = (re.sub(r"^\t+", lambda tabs: self._step * len(tabs[0]), x) for x in lines)
        block = self.source.newline_near(before).join(x and indent + x for x in stepped)
        self.source = splice.insert_line(self.source, before, block) if lines else self.source

    def insert_after(self, statement: ast.stmt, lines: Sequence[str]) -> None:
        self.insert((statement.end_lineno or 0) + 1, lines, statement)

    def begin_with(self, function: str, lines: Sequence[str]) -> None:
        """Below its docstring and its own imports."""
        node = self.function(function)
        opening = None
        for place, statement in enumerate(node.body):
            is_docstring = place == 0 and ast.get_docstring(node) is not None
            if not is_docstring and not isinstance(statement, ast.Import | ast.ImportFrom):
                gap = [""] if lines and isinstance(statement, Definition) else []
                return self.insert_before(statement, [*lines, *gap])
            opening = statement
        return self.insert_after(opening or node, lines)

    def end_with(self, function: str, lines: Sequence[str]) -> None:
        self.insert_after(self.function(function).body[-1], lines)

    def decorate(self, function: str, decorator: str) -> None:
        node = self.function(function)
        if decorator not in map(self.text, node.decorator_list):
            first = min(each.lineno for each in (node, *node.decorator_list))
            self.insert(first, [f"@{decorator}"], node)

    def take(self, function: str, fixture: str) -> None:
        """Add a parameter after those that have no default."""
        node = self.function(function)
        given = node.args.args[: len(node.args.args) - len(node.args.defaults)]
        if any(each.arg == fixture for each in given):
            return
        if node.returns and fixture in _FIXTURE_TYPES:
            fixture += f": {self.name(*_FIXTURE_TYPES[fixture])}"
        if not given:
            at = self.source.text.index("(", self.source.span(node)[0]) + 1
            text = f"{fixture}, " if ast.unparse(node.args) else fixture
        else:
            at, line = self.source.span(given[-1])[1], given[-1].lineno
            own_line = self.source.lines[line - 1].strip() == f"{self.text(given[-1])},"
            gap = self.source.newline_near(line) + self.source.indent(line) if own_line else " "
            text = f",{gap}{fixture}"
        self.source = self.source.replace(at, at, text)

    def add_fixture(self, name: str, body: Sequence[str], autouse: bool = False) -> str:
        """Above the first definition, unless it is there already. Gives the name that it got."""
        uses = "monkeypatch" if any(line.startswith("monkeypatch.") for line in body) else ""
        decorator = self.name("pytest", ".fixture") + ("(autouse=True)" if autouse else "")
        while name in bindings(self.source):
            theirs = next(iter(definitions(self.source, name)), None)
            lines = self.source.lines[theirs.lineno : theirs.end_lineno] if theirs else []
            if "".join(map(str.strip, lines)) == "".join(map(str.strip, body)):
                return name
            name += "_too"
        block = [f"@{decorator}", f"def {name}({uses}):", *(f"\t{line}" for line in body), "", ""]
        first = next(node for node in self.source.tree.body if isinstance(node, Definition))
        self.insert(self._top_of(first), block)
        return name

    def use_fixture(self, function: str, fixture: str) -> None:
        self.decorate(function, self.name("pytest", self.quoted(f".mark.usefixtures({fixture!r})")))

    def _top_of(self, statement: ast.stmt) -> int:
        """With its decorators and the comment above it."""
        line = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
        while line > 1 and re.match(r"\s*#(?!!|.*coding[:=])", self.source.lines[line - 2]):
            line -= 1
        return line
