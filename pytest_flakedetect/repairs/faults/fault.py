"""The answer to whose fault a flake is."""

from __future__ import annotations

from typing import Final, NamedTuple

TEST: Final = "test"
CODE: Final = "code"


class Fault(NamedTuple):
    side: str | None  # None where the evidence does not tell
    evidence: str
    suits_repairs: bool = True  # if not, the usual repairs of its cause would only hide it


UNTOLD = Fault(None, "nothing shows whether the test expects too much or the code is wrong")
