"""Propose patches without a model: restore what a polluter leaks, or supply missing set-up."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.fix import fixtures
from pytest_flakedetect.model import Cause
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.probes.leaks import is_weak
from pytest_flakedetect.source.file import Source, read_source
from pytest_flakedetect.source.scopes import definitions
from pytest_flakedetect.verify import steps
from pytest_flakedetect.verify.gate import Gate
from pytest_flakedetect.verify.steps import Baseline

MOST_ATTEMPTS = 6
MOST_SET_UP_STATEMENTS = 3


def _place(test: str) -> tuple[str, str]:
    """A test's file, and its qualified name there."""
    file, _, names = function_of(test).partition("::")
    return file, names.replace("::", ".")


def _editable(path: Path, tree: Path) -> bool:
    """Writing through a link could change the user's own file."""
    return path.suffix == ".py" and path.resolve().is_relative_to(tree.resolve())


def proposals(gate: Gate) -> Iterator[Path]:
    """Trees to judge. Each builds on what still failed in the one before."""
    (baseline,) = gate.baselines
    if baseline.finding.cause is Cause.BRITTLE:
        yield from _supply_set_up(gate, baseline)
    elif baseline.finding.cause in (Cause.POLLUTED, Cause.NOT_IDEMPOTENT):
        yield from _restore_state(gate, baseline)


def _restore_state(gate: Gate, baseline: Baseline) -> Iterator[Path]:
    leaks: dict[str, list[Leak]] = {}
    for _ in range(MOST_ATTEMPTS):
        if not learn(leaks, baseline) or (tree := _restored(gate, leaks)) is None:
            return
        yield tree
        if gate.objection is None:
            return
        # Another test may leak too, or the first leak may have been hiding a second.
        test, traces = gate.objection
        task = partial(steps.reproduce, [test], traces)
        (baseline,) = gate.workspace.run(tree, task, gate.tests)


def learn(leaks: dict[str, list[Leak]], baseline: Baseline) -> bool:
    """Add the likeliest of the culprits' changes that are not yet restored."""
    named = set(baseline.finding.state)
    tiers: list[Callable[[Leak], bool]] = [
        lambda change: change.name in named,
        lambda change: not is_weak(change),
        lambda change: True,
    ]
    for wanted in tiers:
        learnt = False
        for test, changes in baseline.changes.items():
            holders = {change.holder for change in changes if change.holder and wanted(change)}
            new = [
                c
                for c in changes
                if (wanted(c) or c.holder in holders) and c not in leaks.get(test, ())
            ]
            if new := [change for change in new if fixtures.restoring([change], Source("", ""))]:
                leaks.setdefault(test, []).extend(new)
                learnt = True
        if learnt:
            return True
    return False


def _restored(gate: Gate, leaks: dict[str, list[Leak]]) -> Path | None:
    by_file: dict[str, list[str]] = defaultdict(list)
    for test in leaks:
        by_file[_place(test)[0]].append(test)
    tree = gate.workspace.copy_of(gate.base)
    for file, tests in by_file.items():
        path = tree / gate.workspace.prefix / file
        if not _editable(path, tree):
            return None
        source = read_source(path, file)
        fixture = fixtures.restoring([c for test in tests for c in leaks[test]], source)
        assert fixture is not None
        holders = list(dict.fromkeys(_place(test)[1] for test in tests))
        # Where several of a file's tests leak, the others probably do too.
        source = fixtures.attach(source, fixture, holders if len(holders) < 3 else [])
        path.write_bytes(source.encode())
    return tree


def _supply_set_up(gate: Gate, baseline: Baseline) -> Iterator[Path]:
    if len(baseline.finding.culprits) != 1:
        return
    tree = gate.workspace.copy_of(gate.base)
    root = tree / gate.workspace.prefix
    (file, holder), (setter_file, setter) = map(_place, (baseline.test, *baseline.finding.culprits))
    if not _editable(root / file, tree) or not setter_file.endswith(".py"):
        return
    source, theirs = read_source(root / file, file), read_source(root / setter_file, setter_file)
    statements = _plain_set_up(theirs, setter)
    used, bound = _free_names(statements), fixtures.bindings(theirs)
    reachable = {name for name, statement in bound.items() if statement or file == setter_file}
    if not statements or not used <= reachable:
        return
    fixture = fixtures.Fixture(
        f"set_up_{holder.rpartition('.')[2].removeprefix('test_')}",
        "Set up the state that the test needs, whatever ran before it.",
        imports=[bound[name] for name in sorted(used) if bound[name]],
        before=[theirs.text[slice(*theirs.span(statement))] for statement in statements],
    )
    (root / file).write_bytes(fixtures.attach(source, fixture, [holder]).encode())
    yield tree


def _free_names(statements: list[ast.stmt]) -> set[str]:
    names = [node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)]
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - assigned - vars(builtins).keys()


def _plain_set_up(source: Source, holder: str) -> list[ast.stmt]:
    """The one-line calls and assignments with which a test opens, if it has only a few."""
    statements = []
    for definition in definitions(source, holder)[-1:]:
        for node in definition.body[bool(ast.get_docstring(definition)) :]:
            if not isinstance(node, ast.Assign | ast.Expr) or node.lineno != node.end_lineno:
                break
            if "assert" in ast.unparse(node).partition("(")[0]:
                break
            statements.append(node)
    return list(statements) if len(statements) <= MOST_SET_UP_STATEMENTS else []
