"""Band-aids in pytest's configuration."""

from __future__ import annotations

import math
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatch

from .change import Change
from .finding import BandAid
from .project import Project
from .settings import FILES, UNREADABLE, Setting, read_settings

_ROOT_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_RETRIES = re.compile(r"reruns|retries|flake_retry|force_flaky|force_reruns|max_runs")
_TIMEOUTS = re.compile(r"(\w+_)?timeout")
# Settings that count whenever they are new, as "name value".
_RULES = (
    ("removed-test", r"(deselect|k|m|lf|last_failed|co|collect_only|sw|stepwise) .*"),
    ("removed-test", r"p no:(python|unittest|doctest)|flake_min_runs 0"),
    ("pinned-order", r"p no:(pytest.)?(random\w*|flakedetect)|PYTHONHASHSEED .*"),
    ("pinned-order", r"(randomly_(seed|dont_reorganize)|random_order_seed|flake_seed) .*"),
    ("pinned-order", r"(order_\w+|ff|failed_first|nf|new_first) .*|random_order_bucket none"),
    ("pinned-order", r"dist load(file|scope|group)|(forked|boxed|isolate) .*"),
    ("swallowed-error", r"flake_fail_on (never|broken)|flake_expired warn"),
    ("swallowed-error", r"(flake_only_new|suppress_tests_failed_exit_code) (?![Ff]alse).*"),
    ("skip", r"(setup_only|setup_plan) .*|flake_quarantine_max_days 0"),
)
_REASONS = {
    "removed-test": "leaves tests out",
    "pinned-order": "pins the order or a seed, or keeps tests apart",
    "swallowed-error": "keeps a failure from failing the run",
    "skip": "lets tests go unchecked",
    "retry": "reruns failed tests",
    "timeout": "gives tests longer",
}
_PATTERNS = {
    "testpaths": ".",
    "python_files": "test_*.py *_test.py",
    "python_classes": "Test",
    "python_functions": "test",
}


def _key(setting: Setting) -> str:
    return setting.name.lstrip("-").replace("-", "_")


def _settings(change: Change, project: Project) -> list[Setting]:
    paths = sorted({*_ROOT_FILES, *filter(FILES.search, change.changed)})
    settings = []
    for path in paths:
        try:
            settings += [*read_settings(path, project.read(path))]
        except UNREADABLE as error:
            project.unreadable[path] = error
    return settings


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return 1


def configured_timeout(change: Change) -> float | None:
    values = [_number(s.value) for s in _settings(change, change.old) if _key(s) == "timeout"]
    return max(values, default=None)


def selections(change: Change) -> list[tuple[str, str]]:
    """Each -m or -k that the change keeps, with its expression."""
    old, new = (
        {(each.name, each.value) for each in _settings(change, side) if each.name in ("-m", "-k")}
        for side in (change.old, change.new)
    )
    return sorted(old & new)


def _selects(name: str, patterns: str, path: str, test: str, folder: str) -> bool:
    *classes, function = test.split("::")
    for pattern in patterns.split():
        if name == "testpaths":
            root = posixpath.normpath(posixpath.join(folder, pattern))
            found = root == "." or fnmatch(path, root) or fnmatch(path, f"{root}/*")
        elif name == "python_files":
            found = fnmatch(posixpath.basename(path), pattern) or fnmatch(path, f"*/{pattern}")
        else:
            functions = [function] if function else []
            subjects = classes if name == "python_classes" else functions
            found = all(word.startswith(pattern) or fnmatch(word, pattern) for word in subjects)
        if found:
            return True
    return False


def _narrows(change: Change, setting: Setting, before: str) -> bool:
    """Whether a test that we know of, or a whole folder of tests, is no longer collected."""
    name, folder = _key(setting), posixpath.dirname(setting.file)
    known = [*change.targets, *((m.path, t) for m in change.modules(change.old) for t in m.tests)]
    if name == "testpaths":
        known += [
            (posixpath.join(folder, path, "test_.py"), "") for path in before.split() if path != "."
        ]
    return any(
        _selects(name, before, *test, folder) and not _selects(name, setting.value, *test, folder)
        for test in known
    )


def _kind(change: Change, setting: Setting, earlier: list[str]) -> str | None:
    name, value = _key(setting), setting.value
    if _RETRIES.fullmatch(name):
        return "retry" if _number(value) > max(map(_number, earlier), default=0) else None
    if _TIMEOUTS.fullmatch(name):
        was = max(map(_number, earlier), default=900 if name == "flake_timeout" else math.inf)
        return "timeout" if (_number(value) or math.inf) > (was or math.inf) else None
    if name in _PATTERNS:
        before = earlier[0] if earlier else _PATTERNS[name]
        return "removed-test" if _narrows(change, setting, before) else None
    if name in ("ignore", "ignore_glob", "norecursedirs"):
        added = set(value.split()) - set(" ".join(earlier).split())
        return "removed-test" if any(map(change.may_hold_tests, added)) else None
    if name == "flake_vary":
        was_varied = set(re.findall(r"\w+", earlier[0] if earlier else "order hash random"))
        return "pinned-order" if was_varied - {"none", *re.findall(r"\w+", value)} else None
    if name == "filterwarnings" or name.startswith("W"):
        added = set(re.findall(r"ignore[^\n']*", name + value))
        strict = any("error" in text for text in earlier)
        hides = strict and any(each not in "".join(earlier) for each in added)
        return "swallowed-error" if hides else None
    return next(
        (kind for kind, rule in _RULES if re.fullmatch(rule, f"{name} {value}", re.S)), None
    )


def changed_settings(change: Change) -> Iterator[BandAid]:
    old, new = _settings(change, change.old), _settings(change, change.new)
    unreadable = change.old.unreadable | change.new.unreadable
    old, new = ([s for s in side if s.file not in unreadable] for side in (old, new))
    for setting in new:
        earlier = [was.value for was in old if _key(was) == _key(setting)]
        if setting.value not in earlier and (kind := _kind(change, setting, earlier)):
            shown = " ".join([setting.name, *setting.value.split()])
            yield BandAid(kind, setting.file, setting.line, f"{shown} {_REASONS[kind]}.")
    kept = set(map(_key, new))
    for setting in (was for was in old if _key(was) not in kept):
        if _key(setting) == "timeout":
            yield BandAid("timeout", setting.file, setting.line, "The time limit was removed.")
        elif _key(setting) == "random_order":
            yield BandAid("pinned-order", setting.file, setting.line, "Shuffling was turned off.")
