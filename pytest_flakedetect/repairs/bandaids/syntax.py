"""One Python file as a syntax tree, and small questions about its nodes."""

from __future__ import annotations

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, cached_property

from pytest_flakedetect.checkout.source.roles import TEST_FILE, TEST_SUPPORT

Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.AsyncFor | ast.While
_DEEPEST = 40
PATCHES = ("setattr", "setitem", "setenv", "putenv", "setdefault", "patch", "object")
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


def walk(nodes: ast.AST | Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in [nodes] if isinstance(nodes, ast.AST) else nodes:
        yield from ast.walk(node)


def calls(nodes: ast.AST | Iterable[ast.AST]) -> list[ast.Call]:
    return [node for node in walk(nodes) if isinstance(node, ast.Call)]


def last_name(node: ast.AST | None) -> str:
    """`c` for `a.b.c`, `c(...)` and `a["c"]`."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.arg(arg=name):
            return name
        case ast.Subscript(slice=ast.Constant(str(key))):
            return key
        case ast.Call(inner) | ast.Await(inner):
            return last_name(inner)
    return ""


def names(nodes: ast.AST | Iterable[ast.AST]) -> set[str]:
    return {last_name(node) for node in walk(nodes)} - {""}


def line_of(node: ast.AST | None) -> int:
    return getattr(node, "lineno", 1)


def keyword(call: ast.Call, *wanted: str) -> ast.expr | None:
    return next((given.value for given in call.keywords if given.arg in wanted), None)


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(given.value for given in call.keywords)]


def parameters(function: Function) -> list[str]:
    given = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    return [arg.arg for arg in given if arg.arg not in ("self", "cls")]


def defaults(function: Function) -> dict[str, ast.expr]:
    args = function.args
    pairs = [
        *zip(reversed([*args.posonlyargs, *args.args]), reversed(args.defaults), strict=False),
        *zip(args.kwonlyargs, args.kw_defaults, strict=True),
    ]
    return {arg.arg: value for arg, value in pairs if value}


def bound_arguments(call: ast.Call, function: Function) -> dict[str, ast.expr]:
    by_position = dict(zip(parameters(function), call.args, strict=False))
    return defaults(function) | by_position | {k.arg: k.value for k in call.keywords if k.arg}


def assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(left)], value=ast.Tuple(right)):
            return list(zip(left, right, strict=False))
        case ast.Assign():
            return [(target, node.value) for target in node.targets]
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            return [(node.target, node.value)]
    return []


def named_values(node: ast.AST) -> Iterable[tuple[str, ast.expr]]:
    """What a node sets, by an assignment, a default, a dict or a patch."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return defaults(node).items()
        case ast.Dict():
            return zip((str(getattr(k, "value", "")) for k in node.keys), node.values, strict=True)
        case ast.Call(args=[*_, ast.Constant(str(name)), value]) if last_name(node) in PATCHES:
            return [(name.rpartition(".")[2], value)]
    return [(last_name(target), value) for target, value in assignments(node)]


def statements(function: Function) -> list[ast.stmt]:
    """The body without docstrings, `...` and `pass`."""
    return [
        node
        for node in function.body
        if not isinstance(node, ast.Pass)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]


def is_fixture(function: Function) -> bool:
    return any(last_name(decorator).endswith("fixture") for decorator in function.decorator_list)


def is_set_up(function: Function) -> bool:
    named = re.match(r"(async)?_?(set_?up|tear_?down)", function.name, re.I)
    return bool(named) or is_fixture(function)


class Tree:
    def __init__(self, test_files: Collection[str], path: str, data: bytes) -> None:
        self.path = path
        self.lines = data.splitlines()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(data)
        self.holds_tests = path in test_files or bool(TEST_FILE.search(path))
        self.names_in = cache(names)
        self.nodes: list[ast.AST] = []
        self.parts: dict[Function | None, list[ast.AST]] = defaultdict(list)
        self.parents: dict[ast.AST, ast.AST] = {}
        self.imports: dict[str, str] = {}
        self.star_imports: list[str] = []
        self.bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        self._index_all()
        self.is_test_code = (
            self.holds_tests
            or bool(TEST_SUPPORT.search(path))
            or any(name.split(".")[0] == "pytest" for name in self.imports.values())
        )
        self.name_functions()

    def name_functions(self) -> None:
        self.functions = {self.qualified(n): n for n in self.nodes if isinstance(n, Function)}
        self.tests = {name: node for name, node in self.functions.items() if self.is_test(node)}

    def _index_all(self) -> None:
        waiting: list[tuple[ast.AST, Function | None, int]] = [(self.tree, None, 0)]
        for node, function, depth in waiting:  # grows as it goes
            # Cut a sum of hundreds of terms short, as the recursive readers would overflow on it.
            for name in ("left", "value", "func") if depth > _DEEPEST else ():
                if isinstance(getattr(node, name, None), ast.expr):
                    setattr(node, name, ast.copy_location(ast.Constant(...), node))
            if isinstance(node, ast.stmt | ast.NamedExpr):
                self._index(node)
            function = function or (node if isinstance(node, Function) else None)
            self.nodes.append(node)
            self.parts[function].append(node)
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.expr_context):
                    self.parents[child] = node
                    waiting.append((child, function, depth + 1))

    def _index(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                self.imports[alias.asname or alias.name] = alias.name
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (f"{node.module}." if node.module else "")
            for alias in node.names:
                if alias.name == "*":
                    self.star_imports.append(origin)
                else:
                    self.imports[alias.asname or alias.name] = origin + alias.name
        elif isinstance(node, Function | ast.ClassDef):
            self.bindings[self.scopes(node)[0], node.name].append(node)
        for target, value in assignments(node):
            if isinstance(target, ast.Name):
                self.bindings[self.scopes(node)[0], target.id].append(value)

    def shapes_its_users(self, value: ast.AST) -> bool:
        """Constants and test helpers are read where they are used."""
        helper = self.is_test_code and isinstance(value, Function) and not is_fixture(value)
        return helper or isinstance(value, ast.expr)

    @cached_property
    def definitions(self) -> set[tuple[str, str, bytes, bool]]:
        """The path, name, text and `shapes_its_users` of all that is bound outside functions."""
        found = {(self.path, name, to.encode(), True) for name, to in self.imports.items()}
        for (scope, name), values in self.bindings.items():
            for value in () if self.outermost(scope) else values:
                text = b"".join([self.qualified(scope).encode(), *self.lines_of(value)])
                found.add((self.path, name, text, self.shapes_its_users(value)))
        return found

    def lines_of(self, node: ast.AST) -> list[bytes]:
        first = min(map(line_of, [node, *getattr(node, "decorator_list", [])]))
        return self.lines[first - 1 : getattr(node, "end_lineno", first)]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def scopes(self, node: ast.AST) -> list[ast.AST]:
        """Innermost first, ending with the module."""
        inner = [up for up in self.ancestors(node) if isinstance(up, Function | ast.ClassDef)]
        return [*inner, self.tree]

    def function_of(self, node: ast.AST) -> Function | None:
        return next((up for up in self.ancestors(node) if isinstance(up, Function)), None)

    def outermost(self, node: ast.AST) -> Function | None:
        chain = [up for up in (node, *self.ancestors(node)) if isinstance(up, Function)]
        return chain[-1] if chain else None

    def qualified(self, node: ast.AST) -> str:
        """`Class::method` for a definition, or for any node inside it."""
        chain = reversed([node, *self.ancestors(node)])
        return "::".join(up.name for up in chain if isinstance(up, Function | ast.ClassDef))

    def owner(self, node: ast.AST) -> str:
        return self.qualified(self.outermost(node) or node)

    def is_test(self, function: Function | None) -> bool:
        if not (function and self.holds_tests and function.name.startswith("test")):
            return False
        return self.function_of(function) is None and not is_fixture(function)
