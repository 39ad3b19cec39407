"""Empty out a printed environment. Any variable may hold a secret, whatever its name."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pytest_flakedetect.redaction.names import SHORTEST_SECRET

MASK = "***"
# What is left where a text was cut in the middle, here or in an imported report.
CUT = r"\n(?:\[\d+ characters cut\]|\.\.\.)\n"

_ENVIRON = re.compile(r"""environ\(\{(?!\.\.\.\}\))(?:.*['".]\}\)|.*)""")
_AFTER_A_CUT = re.compile(rf"""({CUT})(?:.*['"]\}}\)|.*', '[A-Z_][A-Z\d_]+': '.*)""")
_STRING = r"""(?:'(?:\\.|[^'\\\n])*(?:'|$)|"(?:\\.|[^"\\\n])*(?:"|$))"""
# pprint spreads a long value over several lines.
_QUOTED_PAIR = re.compile(
    rf"""['"](?P<name>\w+)['"](?:: |, |,\n[E +-]*)b?"""
    rf"""(?P<value>{_STRING}(?:\n[E +-]*{_STRING}(?!:))*)(?!:)""",
    re.MULTILINE,
)
_PLAIN_PAIR = re.compile(r"\n(?:E +)?(?P<name>\w+)=(?P<value>.+)")
_ONE_LINE = re.compile(r"""\{b?['"][A-Za-z_]\w*(?:['"]: b?['"]|\.\.\.)(?:.*['".]\}|.*)""")
_USUAL_NAME = re.compile(
    r"PATH|HOME|PWD|OLDPWD|SHELL|SHLVL|TERM|LANG|LC_ALL|HOSTNAME|LOGNAME|TMPDIR|VIRTUAL_ENV"
    r"|SYSTEMROOT|COMSPEC|APPDATA|ALLUSERSPROFILE|(PYTEST|GITHUB|RUNNER|XDG)_\w+|PYTHON[A-Z]+"
)


def without_dumps(text: str, environment: Mapping[str, str]) -> str:
    """`environment` is ours. A text from elsewhere is judged by the names that it shows."""
    text = _AFTER_A_CUT.sub(r"\1...", _ENVIRON.sub("environ({...})", text))
    lines = f"\n{text}"  # a search for a line break is much quicker than one for a line's start
    if not _shows_environment(lines, environment):
        return text

    def is_variable(name: str) -> bool:
        return name in environment or name.isupper()

    def emptied(match: re.Match[str]) -> str:
        names = [pair["name"] for pair in _QUOTED_PAIR.finditer(match[0])]
        # The few variables of a diff keep their names, which may explain the failure.
        is_whole = len(names) > 4 or "..." in match[0]
        first = re.findall(r"\w\w+", match[0][:100])[:1]
        return "{...}" if is_whole and any(map(is_variable, names + first)) else match[0]

    def masked(match: re.Match[str]) -> str:
        value = match["value"]
        if not is_variable(match["name"]) or len(value.strip("'\"")) < SHORTEST_SECRET:
            return match[0]
        quote = value[0] if value[0] in "'\"" else ""
        return f"{match[0].removesuffix(value)}{quote}{MASK}{quote}"

    return _PLAIN_PAIR.sub(masked, _QUOTED_PAIR.sub(masked, _ONE_LINE.sub(emptied, lines)))[1:]


def _shows_environment(text: str, environment: Mapping[str, str]) -> bool:
    signs, is_shortened = set(), False
    for pair in (*_QUOTED_PAIR.finditer(text), *_PLAIN_PAIR.finditer(text)):
        name, shown = pair["name"], pair["value"].strip("'\"").partition("...")[0]
        is_ours = name in environment and shown and environment[name].startswith(shown[:20])
        if is_ours or _USUAL_NAME.fullmatch(name):
            signs.add(name)
            is_shortened |= "..." in text[pair.start() : pair.end() + 300].partition("\n")[0]
    is_copy = "environ({" in text and ("} = dict(" in text or "} = copy()" in text)
    return len(signs) > 2 or is_shortened or is_copy
