"""The project at one moment: follows names through imports and simple assignments."""

from __future__ import annotations

import ast
import math
import operator
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from .syntax import UNPARSABLE, Function, Loop, Tree, defaults, last_name, line_of, parameters

_DEEPEST = 8
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,
}
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "milliseconds": 1e-3, "microseconds": 1e-6}
_PASS_ON = ("int", "float", "get", "getenv", "uniform", "Timeout")
CLOCKS = {"time", "monotonic", "perf_counter", "now", "utcnow", "time_ns", "monotonic_ns"}


class Place(NamedTuple):
    module: Module
    node: ast.AST


class Project:
    def __init__(self, read: Callable[[str], bytes | None], parse: Callable[..., Tree]) -> None:
        self.read, self._parse = read, parse
        self.modules: dict[str, Module | None] = {}
        self.unreadable: dict[str, Exception] = {}

    def module(self, path: str) -> Module | None:
        if path not in self.modules:
            self.modules[path] = None
            try:
                if (data := self.read(path)) is not None:
                    self.modules[path] = Module(self, self._parse(path, data))
            except UNPARSABLE as error:
                self.unreadable[path] = error
        return self.modules[path]


class Module(Tree):
    """A tree, with what its names mean in one project."""

    def __init__(self, project: Project, tree: Tree) -> None:
        vars(self).update(vars(tree))
        self.project = project
        self.imported = cache(self._imported)
        self._definitions: dict[ast.AST, Place | None] = {}

    def _imported(self, dotted: str) -> Module | None:
        level = len(dotted) - len(dotted.lstrip("."))
        folders = folders_above(self.path)
        for root in folders[level - 1 : level] if level else [*folders, "src", "lib"]:
            stem = posixpath.join(root, *dotted.strip(".").split("."))
            for path in (f"{stem}.py", posixpath.join(stem, "__init__.py")):
                if found := self.project.module(path):
                    return found
        return None

    def definition(self, node: ast.AST) -> Place | None:
        """The function, class or value that a name stands for, one step away."""
        if not isinstance(node, ast.Name | ast.Attribute):
            return None
        if node not in self._definitions:
            self._definitions[node] = None  # ends a cycle of names
            self._definitions[node] = self._look_up(node)
        return self._definitions[node]

    def _look_up(self, node: ast.Name | ast.Attribute) -> Place | None:
        if isinstance(node, ast.Name):
            for scope in self.scopes(node):
                if values := self.bindings.get((scope, node.id)):
                    values = _reaching(self, scope, node, values)
                    only = len(values) == 1 or scope is self.tree
                    return Place(self, values[-1]) if only else None
                if isinstance(scope, Function) and node.id in parameters(scope):
                    default = defaults(scope).get(node.id)
                    return Place(self, default) if default else None
            return self._member(node.id, 0)
        holder: Place | None
        if last_name(node.value) in ("self", "cls"):
            classes = [up for up in self.scopes(node) if isinstance(up, ast.ClassDef)]
            holder = Place(self, classes[0]) if classes else None
        else:
            holder = self.definition(node.value)
        if holder and isinstance(holder.node, ast.ClassDef):
            values = holder.module.bindings.get((holder.node, node.attr))
            return Place(holder.module, values[-1]) if values else None
        return self._exported(self._spelled(node), 0)

    def _member(self, name: str, depth: int) -> Place | None:
        if values := self.bindings.get((self.tree, name)):
            return Place(self, values[-1])
        origins = [origin + name for origin in self.star_imports]
        for dotted in [self.imports[name]] if name in self.imports else origins:
            if depth < _DEEPEST and (found := self._exported(dotted, depth + 1)):
                return found
        return None

    def _exported(self, dotted: str, depth: int) -> Place | None:
        origin, dot, name = dotted.rpartition(".")
        known = dot and dotted.lstrip(".").split(".")[0].isidentifier()
        source = self.imported(origin + dot) if known else None
        return source._member(name, depth) if source else None

    def _spelled(self, node: ast.AST) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._spelled(node.value)}.{node.attr}"
        return self.imports.get(node.id, node.id) if isinstance(node, ast.Name) else "?"

    def follow(self, node: ast.AST) -> Place:
        place = Place(self, node)
        for _ in range(_DEEPEST):
            if not (found := place.module.definition(place.node)):
                break
            place = found
        return place

    def function(self, node: ast.AST) -> tuple[Module, Function] | None:
        home, found = self.follow(node)
        if isinstance(found, ast.ClassDef):
            found = home.functions.get(f"{home.qualified(found)}::__init__", found)
        return (home, found) if isinstance(found, Function) else None

    def dotted(self, node: ast.AST, depth: int = 0) -> str:
        """The full name behind any alias, without calls: `pytest.mark.skip`."""
        if depth > 2 * _DEEPEST:
            return ""
        home, node = self.follow(node)
        match node:
            case ast.Call(ast.Name("getattr"), args=[of, ast.Constant(str(a)), *_]):
                return f"{home.dotted(of, depth + 1)}.{a}"
            case ast.Call(args=[ast.Constant(str(name))]) if "import_" in last_name(node):
                return name
            case ast.Call(args=[inner, *_]) if last_name(node) == "partial":
                return home.dotted(inner, depth + 1)
            case ast.Call(inner) | ast.Await(inner):
                return home.dotted(inner, depth + 1)
            case ast.Attribute():
                return f"{home.dotted(node.value, depth + 1)}.{node.attr}"
            case ast.Name() if node.id not in home.imports and home.star_imports:
                known = {"sleep": "time.", "skip": "pytest.", "xfail": "pytest."}
                return known.get(node.id, "") + node.id
            case ast.Name():
                return home.imports.get(node.id, node.id)
        return node.name if isinstance(node, Function | ast.ClassDef) else ""

    def number(self, node: ast.AST | None, depth: int = 0) -> float | None:
        """A constant expression's value. A clock reads 0, so `now() + 5` is 5."""
        if node is None or depth > _DEEPEST:
            return None
        home, node = self.follow(node)

        def value(inner: ast.AST) -> float | None:
            return home.number(inner, depth + 1)

        try:
            match node:
                case ast.Constant(str(x)) if span := re.fullmatch(r"([\d.]+) ?(m?)s", x):
                    return float(span[1]) / (1000 if span[2] else 1)
                case ast.Constant(int(x) | float(x) | str(x)):
                    return None if isinstance(x, bool) or math.isnan(float(x)) else float(x)
                case ast.Attribute(attr="inf"):
                    return math.inf
                case ast.UnaryOp(ast.USub()) if (inner := value(node.operand)) is not None:
                    return -inner
                case ast.BinOp() if type(node.op) in _ARITHMETIC:
                    left, right = value(node.left), value(node.right)
                    if left is not None and right is not None:
                        return _ARITHMETIC[type(node.op)](left, right)
                case ast.Tuple() | ast.IfExp():
                    options = getattr(node, "elts", None) or [*ast.iter_child_nodes(node)][1:]
                    return max((n for n in map(value, options) if n is not None), default=None)
                case ast.Call() if last_name(node) in CLOCKS and not node.args:
                    return 0
                case ast.Call() if last_name(node) == "timedelta":
                    given = [("days", a) for a in node.args[:1]]
                    given += [(k.arg or "", k.value) for k in node.keywords]
                    return sum(_UNITS.get(unit, 1) * (value(n) or 0) for unit, n in given)
                case ast.Call(args=[*_, last]) if last_name(node) in _PASS_ON:
                    return value(last)
        except (ValueError, ArithmeticError):
            pass
        return None

    def count(self, node: ast.AST) -> int | None:
        """How many values a literal collection, a slice of one or a range holds."""
        home, node = self.follow(node)
        match node:
            case ast.List() | ast.Tuple() | ast.Set():
                return len(node.elts)
            case ast.IfExp():
                return min(home.count(node.body) or 0, home.count(node.orelse) or 0) or None
            case ast.Call(ast.Name("range"), [*start, end]) if len(start) < 2:
                size = home.number(ast.BinOp(end, ast.Sub(), *start) if start else end)
                return None if size is None else int(min(size, 1e12))
            case ast.Call(ast.Name("sorted" | "list" | "tuple"), [ast.List() | ast.Set() as inner]):
                return len(inner.elts)
            case ast.Subscript(whole, ast.Slice() as cut) if size := home.count(whole):
                ends = [home.number(end) for end in (cut.lower, cut.upper, cut.step)]
                return len(range(int(size))[slice(*(int(end) if end else None for end in ends))])
        return None

    def origins(self, node: ast.AST, depth: int = 0) -> Iterator[Place]:
        """A node, then the constants that it is made of."""
        yield Place(self, node)
        for part in ast.walk(node) if depth < 3 else ():
            found = self.definition(part)
            if found and isinstance(found.node, ast.expr):
                yield from found.module.origins(found.node, depth + 1)


def _reaching(module: Module, scope: ast.AST, use: ast.AST, values: list[ast.AST]) -> list[ast.AST]:
    """Outside a loop, a function's later assignments cannot change what a name means here."""
    looping = any(isinstance(up, Loop) for up in module.ancestors(use))
    if looping or scope is not module.function_of(use):
        return values
    return [value for value in values if line_of(value) <= line_of(use)] or values


def folders_above(path: str) -> list[str]:
    """From the file's own folder up to the rootdir, which is the empty string."""
    parts = path.split("/")[:-1]
    return ["/".join(parts[:count]) for count in range(len(parts), -1, -1)]
