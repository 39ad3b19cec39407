"""Signs of a band-aid are listed on both sides; only those that the base lacks count."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from .change import Change
from .finding import BandAid
from .project import Module, Project

ANY_ERROR, ALWAYS = "except Exception", "always"


@dataclass(frozen=True, eq=False)
class Sign:
    kind: str
    module: Module
    node: ast.AST
    what: str  # equal for two spellings of one thing
    detail: str
    size: float = 0  # seconds, tries or assertions: growing counts, shrinking does not
    sure: bool = True


Finder = Callable[[Change, Module, ast.AST], Iterable[Sign]]


def _covers(old: Sign, new: Sign) -> bool:
    narrowed = old.what == ANY_ERROR and new.what.startswith("except ")
    return old.kind == new.kind and (old.what == new.what or narrowed) and new.size <= old.size


def _same_place(old: Sign, new: Sign) -> bool:
    return len({(s.module.path, s.module.owner(s.node)) for s in (old, new)}) == 1


def _moved(old: Sign, new: Sign) -> bool:
    """Code may move, but a skip that leaves one test for another is new to that test."""
    before, after = old.module.outermost(old.node), new.module.outermost(new.node)
    if before and after and old.module.is_test(before) and new.module.is_test(after):
        return before.name == after.name
    return bool(after) or not before


def _may_respell(old: Sign, new: Sign) -> bool:
    """One went and another came in its place, and the new one does not plainly include the old."""
    wider = new.what in (ANY_ERROR, ALWAYS) or old.what in new.what
    return old.kind == new.kind and _same_place(old, new) and not wider


def _signs(change: Change, project: Project, finders: Iterable[Finder]) -> list[Sign]:
    found = {
        (sign.node, sign.kind, sign.what): sign
        for module in change.modules(project)
        for node in change.nodes(module)
        for find in finders
        for sign in find(change, module, node)
    }
    return sorted(found.values(), key=lambda sign: sign.size)


def new_signs(change: Change, finders: Iterable[Finder]) -> Iterator[BandAid]:
    old, new = _signs(change, change.old, finders), _signs(change, change.new, finders)

    def same_text(a: Sign, b: Sign) -> bool:
        return _same_place(a, b) and ast.dump(a.node) == ast.dump(b.node)

    for related in (same_text, _same_place, _moved):
        for sign in list(new):
            if twin := next((o for o in old if _covers(o, sign) and related(o, sign)), None):
                old.remove(twin)
                new.remove(sign)
    for sign in new:
        if change.matters(sign.module, sign.node):
            sure = sign.sure and not any(_may_respell(gone, sign) for gone in old)
            yield change.report(sign.kind, sign.module, sign.node, sign.detail, sure)
