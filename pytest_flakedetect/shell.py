"""Write a command so that the shell passes its words on whole."""

from __future__ import annotations

import posixpath
import re
import shlex
import sys
from collections.abc import Mapping, Sequence

from pytest_flakedetect.redaction import REFERENCE, VARIABLE_PREFIX, with_references

_QUOTES = re.compile("['\u2018-\u201b]")  # PowerShell takes the curly ones for quotes too
# After a single dash, PowerShell would split a word at a dot or a colon.
_PLAIN = re.compile(r"-[\w=/\\-]+|(--)?[\w./\\][\w=/:.\\-]*", re.ASCII)
# What 5.1 drops or garbles on the way to a program, and 7.3 does not.
_GARBLED = re.compile(r'\A\Z|"|\s.*\\\Z')
_UNSET = "set this variable to the value that the option had"
_WORD = re.compile(r"""(?:[^\s'";]|'[^']*'|"[^"]*")+""")


def shell_line(
    words: Sequence[str], variables: Mapping[str, str] | None = None, folder: str = "."
) -> str:
    """The command runs in `folder`, and leaves the shell where it was."""
    if sys.platform == "win32":
        line = powershell_line(words, variables)
        entering = f"Push-Location -LiteralPath {_literal(folder)}"
        moved = f"& {{ {entering}; try {{ {line} }} finally {{ Pop-Location }} }}"
    else:
        given = (variables or {}).items()
        line = "".join(f"{name}={shlex.quote(value)} " for name, value in given)
        line += " ".join(map(_posix_word, words))
        # With the leading dot, no CDPATH applies and no name is taken for an option.
        moved = f"(cd {shlex.quote(posixpath.join('.', folder))} && {line})"
    return line if folder == "." else moved


def _posix_word(word: str) -> str:
    if not (secret := REFERENCE.search(word)):
        return shlex.quote(word)
    start = word[: secret.start()]
    return f'{start and shlex.quote(start)}"${{{secret[1]}:?{_UNSET}}}"'


def powershell_line(words: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
    """For both Windows PowerShell 5.1 and PowerShell 7."""
    before, after = _preparations(words), []
    for number, (name, value) in enumerate((variables or {}).items()):
        before += [f"$v{number}=$env:{name}", f"$env:{name}={_literal(value)}"]
        after.append(f"$env:{name}=$v{number}")
    line = " ".join(map(_powershell_word, words))
    if after:  # the environment belongs to the user's whole session
        line = f"try {{ {line} }} finally {{ {'; '.join(after)} }}"
    return f"& {{ {'; '.join(before)}; {line} }}" if before else line


def _preparations(words: Sequence[str]) -> list[str]:
    variables = [secret[1] for word in words if (secret := REFERENCE.search(word))]
    steps = [f"if (-not $env:{name}) {{ throw '{name}: {_UNSET}' }}" for name in variables]
    if variables or any(map(_GARBLED.search, words)):
        # No spelling suits both ways of passing arguments, so choose the one that both have.
        steps.append("$PSNativeCommandArgumentPassing='Legacy'")
    return steps


def _powershell_word(word: str) -> str:
    if secret := REFERENCE.search(word):
        # What `_for_program` does, but once the value is known.
        whole = f"({_literal(word[: secret.start()])}+$env:{secret[1]})"
        return rf"""('"'+({whole} -replace '(\\*)("|\z)','$1$1$2$2')+'"')"""
    if _GARBLED.search(word):
        return _literal(_for_program(word))
    return word if _PLAIN.fullmatch(word) else _literal(word)


def without_secrets(line: str) -> str:
    """A command that another program wrote, with a variable in the place of each secret."""
    if VARIABLE_PREFIX in line:
        return line
    is_powershell = line.startswith("& {")
    places = list(_WORD.finditer(line))
    words = [_unquoted(place[0], is_powershell) for place in places]
    changed = []
    for place, old, new in reversed(list(zip(places, words, with_references(words), strict=True))):
        if new != old:
            changed.append(new)
            spelled = _powershell_word(new) if is_powershell else _posix_word(new)
            line = line[: place.start()] + spelled + line[place.end() :]
    if changed and is_powershell:
        return f"& {{ {'; '.join(_preparations(changed))}; {line} }}"
    return line


def _unquoted(word: str, is_powershell: bool) -> str:
    if is_powershell and word.startswith("'"):
        return word[1:-1].replace("''", "'")
    return re.sub(r"""'([^']*)'|"([^"]*)\"""", r"\1\2", word)


def _literal(word: str) -> str:
    return "'" + _QUOTES.sub(r"\g<0>\g<0>", word) + "'"


def _for_program(word: str) -> str:
    """As the C runtime reads it. With quotes doubled, PowerShell sees no bare space to quote."""
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
