"""Propose patches without a model: restore what a polluter leaks, or supply missing set-up."""

from __future__ import annotations

import ast
import builtins
import contextlib
from collections.abc import Iterator
from pathlib import Path

from pytest_flakedetect.checkout.source.file import Source, read_source
from pytest_flakedetect.checkout.source.scopes import definitions
from pytest_flakedetect.model import Cause, Trace
from pytest_flakedetect.repairs import leak_patch
from pytest_flakedetect.repairs.editor import Editor, NoRepair
from pytest_flakedetect.repairs.imports import bindings
from pytest_flakedetect.repairs.leak_patch import Target
from pytest_flakedetect.repairs.sites import check_editable, find_site, is_added, place_of
from pytest_flakedetect.workflows.fix.trees import tree_with
from pytest_flakedetect.workflows.verify import steps
from pytest_flakedetect.workflows.verify.gate import Gate
from pytest_flakedetect.workflows.verify.steps import Baseline

MOST_ATTEMPTS = 8
MOST_SET_UP_STATEMENTS = 3


def proposals(gate: Gate) -> Iterator[Path]:
    """Trees to judge. Each builds on what still failed in the one before."""
    (baseline,) = gate.baselines
    with contextlib.suppress(NoRepair):
        if baseline.finding.cause == Cause.BRITTLE:
            yield _supply_set_up(gate, baseline)
        elif baseline.finding.cause in (Cause.POLLUTED, Cause.NOT_IDEMPOTENT):
            yield from _restore_state(gate, baseline)


def _restore_state(gate: Gate, baseline: Baseline) -> Iterator[Path]:
    root = gate.base / gate.workspace.prefix
    wanted, way = _targets(gate, gate.base, baseline), 0
    tried: list[dict[str, bytes]] = []
    while wanted and way < leak_patch.WAYS and len(tried) < MOST_ATTEMPTS:
        files, more = leak_patch.patched(root, wanted, way), []
        if files not in tried and (tree := tree_with(gate, gate.base, files)):
            tried.append(files)
            yield tree
            # Another test may leak too, or the first leak may have been hiding a second.
            with contextlib.suppress(NoRepair):
                left = _examine(gate, tree, *gate.objection) if gate.objection else gate.relapse
                more = _targets(gate, tree, left) if left else []
        known = {(each.site.file, each.site.function, each.leak.name) for each in wanted}
        more = [x for x in more if (x.site.file, x.site.function, x.leak.name) not in known]
        more = [each for each in more if not is_added(root, each.site)]
        wanted, way = wanted + more, way + (not more)


def _examine(gate: Gate, tree: Path, test: str, traces: list[Trace]) -> Baseline:
    gate.say(f"looking for what makes {test} fail")
    with gate.workspace.lab(tree, gate.tests) as lab:
        return steps.diagnose(test, traces, lab)


def _targets(gate: Gate, tree: Path, baseline: Baseline) -> list[Target]:
    """A polluter that leaks because it fails is a victim itself, so its polluter comes first."""
    finding = baseline.finding
    failed = (e.test for trace in baseline.traces for e in trace.executions if e.failure)
    if test := next((each for each in failed if each in finding.culprits[1:]), None):
        earlier = _examine(gate, tree, test, baseline.traces)
        baseline = (
            earlier if earlier.finding.cause == Cause.POLLUTED and earlier.leaks else baseline
        )
    if baseline.finding.cause not in (Cause.POLLUTED, Cause.NOT_IDEMPOTENT):
        return []
    culprits = baseline.finding.culprits or (baseline.test,)
    return leak_patch.targets(tree / gate.workspace.prefix, baseline.leaks, culprits, baseline.test)


def _supply_set_up(gate: Gate, baseline: Baseline) -> Path:
    if len(baseline.finding.culprits) != 1:
        raise NoRepair
    root = gate.base / gate.workspace.prefix
    site = find_site(root, "", [baseline.test])
    setter_file, setter = place_of(baseline.finding.culprits[0])
    check_editable(root, setter_file)
    editor, theirs = Editor(root, site.file), read_source(root / setter_file, setter_file)
    statements = _plain_set_up(theirs, setter)
    bound, ours = bindings(theirs), bindings(editor.source)
    for name in sorted(_free_names(statements)) if setter_file != site.file else ():
        if (
            name not in bound
            or not bound[name].statement
            or ours.get(name, bound[name]).target != bound[name].target
        ):
            raise NoRepair
        editor.need(bound[name].statement)
    if not statements:
        raise NoRepair
    name = f"set_up_{site.function.rpartition('.')[2].removeprefix('test_')}"
    body = [theirs.text[slice(*theirs.span(statement))] for statement in statements]
    editor.use_fixture(site.function, editor.add_fixture(name, body))
    if (tree := tree_with(gate, gate.base, {site.file: editor.finished()})) is None:
        raise NoRepair
    return tree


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
