"""What the names in one file stand for, as far as reading it can tell."""

from __future__ import annotations

import ast
import builtins
from collections import Counter, defaultdict
from datetime import date

from pytest_flakedetect.quarantine.marker import COMPUTED

# Aliases of aliases are followed this far, which also ends `a = b; b = a`.
DEPTH = 20


class Names:
    def __init__(self, tree: ast.Module) -> None:
        self._imports: dict[str, str] = {}
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._bindings: Counter[str] = Counter()
        for node in ast.walk(tree):
            self._note(node)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                self._imports[alias.asname or alias.name] = package + alias.name
                self._bindings[alias.asname or alias.name] += 1
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for name in assigned_names(node):
                self._values[name].append(node.value)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            self._bindings[node.id] += 1
        elif isinstance(node, ast.arg):
            self._bindings[node.arg] += 1

    def assigned(self, name: ast.Name) -> ast.expr | None:
        """The expression last assigned to a name above its use, else its only one."""
        values = self._values.get(name.id, [])
        above = [value for value in values if (value.end_lineno or 0) < name.lineno]
        only = values[0] if len(values) == 1 else None
        return max(above, key=lambda value: value.lineno, default=only)

    def follow(self, node: ast.expr) -> ast.expr:
        for _ in range(DEPTH):
            if not isinstance(node, ast.Name) or (value := self.assigned(node)) is None:
                break
            node = value
        return node

    def dotted(self, node: ast.expr, depth: int = DEPTH) -> str:
        """Such as "pytest.mark.quarantine" for `m.quarantine` after `m = pytest.mark`."""
        node = self.follow(node)
        if isinstance(node, ast.Name):
            return self._imports.get(node.id, node.id)
        if isinstance(node, ast.Attribute) and depth:
            return f"{self.dotted(node.value, depth - 1)}.{node.attr}"
        return "?"

    def value(self, node: ast.expr, depth: int = DEPTH) -> object:
        """A literal, a constant bound once, a built-in exception or a `date()`; else COMPUTED."""
        if isinstance(node, ast.Name):
            if depth and self._bindings[node.id] == 1 and (assigned := self.assigned(node)):
                return self.value(assigned, depth - 1)
            return COMPUTED if self._bindings[node.id] else builtin_exception(node.id) or COMPUTED
        if isinstance(node, ast.Tuple):
            members = tuple(self.value(each, depth) for each in node.elts)
            return COMPUTED if COMPUTED in members else members
        try:
            if isinstance(node, ast.Call):
                return self._date(node, depth)
            return ast.literal_eval(node)
        except (ValueError, TypeError, OverflowError):
            return COMPUTED

    def _date(self, call: ast.Call, depth: int) -> object:
        makers = {"datetime.date": date, "datetime.date.fromisoformat": date.fromisoformat}
        maker = makers.get(self.dotted(call.func))
        if not callable(maker):
            return COMPUTED
        named = {str(keyword.arg): self.value(keyword.value, depth) for keyword in call.keywords}
        return maker(*(self.value(arg, depth) for arg in call.args), **named)


def builtin_exception(name: str) -> type[BaseException] | None:
    found = getattr(builtins, name, None)
    return found if isinstance(found, type) and issubclass(found, BaseException) else None


def assigned_names(node: ast.AST) -> list[str]:
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign | ast.AugAssign):
        targets = [node.target]
    return [target.id for target in targets if isinstance(target, ast.Name)]
