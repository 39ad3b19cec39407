"""Write the patch for a set of proved leaks, in one of a few ways."""

from __future__ import annotations

import ast
import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.repairs import cleanups, rewrites
from pytest_flakedetect.repairs.editor import Editor, NoRepair
from pytest_flakedetect.repairs.reloads import reloads_with
from pytest_flakedetect.repairs.restores import refilled_whole
from pytest_flakedetect.repairs.sites import (
    Role,
    Site,
    check_editable,
    find_site,
    fixture_decorator,
)

WAYS = 3
MANY_TESTS = 3  # where this many of a file's tests leak the same, the others probably do too
Edit = Callable[[], object]


class Target(NamedTuple):
    site: Site
    leak: Leak
    tests: int = 1  # how many of the file's tests it took to pollute; none, in the victim


def targets(
    root: Path, leaks: Sequence[Leak], culprits: Sequence[str], victim: str = ""
) -> list[Target]:
    if victim and len(set(map(file_of, culprits))) > 1 and all(x.kind == "cache" for x in leaks):
        # Tests all over fill it, so the one that needs it empty should see to that.
        return [Target(find_site(root, "", [victim]), leak, 0) for leak in leaks]
    found: dict[str, Target] = {}
    for leak in leaks:
        site = find_site(root, leak.where, culprits)
        # A lazy proxy is written to in place of what it wraps.
        name, holder = (re.sub(r"\._wrapped\b", "", each) for each in (leak.name, leak.holder))
        name = holder if leak.kind == "started" else name  # without its line, which moves
        tests = sum(test.startswith(f"{site.file}::") for test in culprits)
        tests = max(1, tests)
        found.setdefault(
            name, Target(site, leak._replace(name=name, holder=holder, where=""), tests)
        )
    every = (each for target in found.values() for each in _with_reloads(root, target))
    return list({(x.site.file, x.site.function, x.leak.name): x for x in every}.values())


def _with_reloads(root: Path, target: Target) -> Iterator[Target]:
    site, leak, _ = target
    if leak.kind != "reloaded":
        yield target
        return
    for each, module in ((site, leak.module), *reloads_with(root, site.file, leak.module)):
        yield Target(each, Leak(module, "reloaded", module, module, own=leak.own))


def patched(root: Path, wanted: Sequence[Target], way: int) -> dict[str, bytes]:
    """The new text of each file. Way 0 is the one that a maintainer would like best."""
    editors: dict[str, Editor] = {}

    def editor(file: str) -> Editor:
        check_editable(root, file)
        return editors.get(file) or editors.setdefault(file, Editor(root, file))

    leakers: Counter[tuple[str, str]] = Counter()
    for site, leak, tests in wanted:
        is_test = site.function.rpartition(".")[2].startswith("test")
        leakers[site.file, leak.name] += tests if is_test and leak.kind != "started" else 0
    groups: dict[tuple[str, str], list[tuple[Site, Leak]]] = defaultdict(list)
    wholes = {refilled_whole(leak): leak for _, leak, _ in wanted}
    for site, leak, _ in wanted:
        leak = wholes.get(leak.holder or leak.name, leak)  # one fixture then serves both
        common = leakers[site.file, leak.name] >= MANY_TESTS
        groups[site.file, "" if common and leak.module else site.function].append((site, leak))
    for (file, function), found in groups.items():
        if any(Target(site, leak, 0) in wanted for site, leak in found):
            cleanups.clear_first(found, editor(file))
        elif function:
            _apply(list(_edits(found, editor)), way, editor(file))
        else:
            cleanups.clean_up_by_fixture(found, editor(file), autouse=True)
    return {file: each.finished() for file, each in editors.items()}


def _apply(edits: Sequence[Edit], way: int, editor: Editor) -> None:
    """The first that suits, from the wanted way on."""
    untouched = editor.source, [*editor.imports]
    for edit in (*edits[way:], *reversed(edits[:way])):
        with contextlib.suppress(NoRepair):
            edit()
            return
        editor.source, editor.imports = untouched[0], [*untouched[1]]
    raise NoRepair


def _edits(found: cleanups.Found, editor: Callable[[str], Editor]) -> Iterator[Edit]:
    site, own = found[0][0], editor(found[0][0].file)
    inside = partial(cleanups.clean_up_inside, found, own)
    held = {re.split(r"\W", x.name)[0] for _, x in found if not x.module and x.own and x.holder}
    if len(held) == 1 and all(leak.kind != "started" and not leak.module for _, leak in found):
        yield from _edits_of_shared(held.pop(), site, inside, editor)
    elif site.role is Role.FIXTURE:
        yield partial(_end_with_module, own, site.function, inside)
        yield partial(_narrow, own, site.function, inside)
    else:
        if all(refilled_whole(leak) for _, leak in found):
            for name in _parameters_used(site, own):
                yield partial(_copy_argument, own, site.function, name)
        yield inside
        if site.function.rpartition(".")[2].startswith("test"):
            yield partial(cleanups.clean_up_by_fixture, found, own, autouse=False)


def _edits_of_shared(
    name: str, site: Site, inside: Edit, editor: Callable[[str], Editor]
) -> Iterator[Edit]:
    """For the value of a shared fixture, or a parameter."""
    own = editor(site.file)
    scope = site.function.rpartition(".")[0]
    places = [(site.file, f"{scope}.{name}"), (site.file, name)]
    places += [(str(up / "conftest.py"), name) for up in PurePosixPath(site.file).parents]
    homes = []
    for file, function in places:
        with contextlib.suppress(NoRepair):
            homes.append((editor(file), function, editor(file).function(function)))
    narrow: list[Edit] = [partial(_narrow, home, function) for home, function, _ in homes[:1]]
    # A fixture that tears down probably holds something that is dear to make.
    if homes and not any(isinstance(node, ast.Yield) for node in ast.walk(homes[0][2])):
        yield narrow.pop()
    copy: Edit = partial(_copy_argument, own, site.function, name)
    yield from (inside, *narrow, copy) if homes else (copy, inside)


def _parameters_used(site: Site, editor: Editor) -> list[str]:
    """The one parameter on the leaking line. pytest holds it, so refilling its list is no use."""
    function = editor.function(site.function)
    marks = " ".join(x for x in map(editor.text, function.decorator_list) if "parametrize" in x)
    names = (each.arg for each in function.args.args if re.search(rf"\b{each.arg}\b", marks))
    return [name for name in names if f"Name(id={name!r}" in site.statement][:1]


def _end_with_module(editor: Editor, function: str, then: Edit) -> None:
    """A teardown at the end of the session would come too late."""
    for node in ast.walk(fixture_decorator(editor.function(function)) or ast.Pass()):
        if isinstance(node, ast.Constant) and node.value in ("session", "package"):
            editor.replace(node, editor.quoted('"module"'))
            break
    then()


def _narrow(editor: Editor, function: str, then: Edit = lambda: None) -> None:
    rewrites.drop_scope(fixture_decorator(editor.function(function)), editor)
    then()


def _copy_argument(editor: Editor, function: str, name: str) -> None:
    if name not in (each.arg for each in editor.function(function).args.args):
        raise NoRepair
    editor.begin_with(function, [f"{name} = {editor.name('copy', '.deepcopy')}({name})"])
