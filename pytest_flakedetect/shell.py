"""Write a command so that the shell passes its words on whole."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Mapping, Sequence

_QUOTES = re.compile("['\u2018-\u201b]")  # PowerShell takes the curly ones for quotes too
# After a single dash, PowerShell would split a word at a dot or a colon.
_PLAIN = re.compile(r"-[\w=/\\-]+|(--)?[\w./\\][\w=/:.\\-]*", re.ASCII)
# What 5.1 drops or garbles on the way to a program, and 7.3 does not.
_GARBLED = re.compile(r'\A\Z|"|\s.*\\\Z')


def shell_line(words: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
    if sys.platform == "win32":
        return powershell_line(words, variables)
    settings = "".join(f"{name}={shlex.quote(value)} " for name, value in (variables or {}).items())
    return settings + shlex.join(words)


def powershell_line(words: Sequence[str], variables: Mapping[str, str] | None = None) -> str:
    """For both Windows PowerShell 5.1 and PowerShell 7."""
    before, after = [], []
    if any(map(_GARBLED.search, words)):
        # No spelling suits both ways of passing arguments, so choose the one that both have.
        before.append("$PSNativeCommandArgumentPassing='Legacy'")
        words = [_for_program(word) if _GARBLED.search(word) else word for word in words]
    for number, (name, value) in enumerate((variables or {}).items()):
        before += [f"$v{number}=$env:{name}", f"$env:{name}={_literal(value)}"]
        after.append(f"$env:{name}=$v{number}")
    line = " ".join(word if _PLAIN.fullmatch(word) else _literal(word) for word in words)
    if after:  # the environment belongs to the user's whole session
        line = f"try {{ {line} }} finally {{ {'; '.join(after)} }}"
    return f"& {{ {'; '.join(before)}; {line} }}" if before else line


def _literal(word: str) -> str:
    return "'" + _QUOTES.sub(r"\g<0>\g<0>", word) + "'"


def _for_program(word: str) -> str:
    """As the C runtime reads it. With quotes doubled, PowerShell sees no bare space to quote."""
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
