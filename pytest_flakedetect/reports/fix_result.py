"""What `fix` found: whose fault it is, and the patch with its evidence."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from pytest_flakedetect import factors, text
from pytest_flakedetect.nodeid import function_of, short_name
from pytest_flakedetect.repairs.faults import CODE, TEST
from pytest_flakedetect.reports import proof, terminal
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.workflows.fix.fix import Fix

_FAULTS = {
    TEST: "the fault is in the test",
    CODE: "the fault is in the code",
    None: "cannot tell whose fault it is",
}
_NO_PATCH = {
    TEST: "no repair fits; --agent lets a coding agent try",
    CODE: "the test is right, so it stays as it is; --agent can try the code",
    None: "nothing is patched on a guess; --agent lets a coding agent try",
}
_PINNING_TEST = """\
import os
import subprocess
import sys


def {name}_as_it_failed(pytestconfig):
    command = [sys.executable, "-m", "pytest"]
{words}    variables = os.environ | {variables}
    subprocess.run(command, cwd=pytestconfig.rootpath, env=variables, check=True)
"""


def pinning_test(result: Fix) -> str | None:
    """For a bug in the code: a test that fails on every run until that is fixed."""
    finding = result.baseline.finding
    if not result.fault or result.fault.side != CODE or not (replay := finding.replay):
        return None
    # The user's own options are left out, since they may hold secrets.
    words = [*factors.replay_options(replay.conditions), *replay.tests]
    return _PINNING_TEST.format(
        name=re.sub(
            r"^(test_?)?", "test_", re.sub(r"\W", "_", short_name(function_of(finding.test)))
        ),
        words="".join(
            f"    command.append({json.dumps(word, ensure_ascii=False)})\n" for word in words
        ),
        variables=json.dumps(factors.variables(replay.conditions)),
    )


def lines(result: Fix) -> Iterator[Line]:
    baseline, fault, evidence = result.baseline, result.fault, result.evidence
    if baseline.is_gone:
        yield Line(text.one_line(baseline.test))
        yield Line(
            "  it passes where it failed on earlier code; `flakedetect why` searches further"
        )
        yield Line(f"{result.verdict}: it is fixed already", "green", rule="=")
        return
    if result.patch:
        yield Line(result.patch.text)
    if not result.patch or (fault and fault.side == CODE):
        yield from terminal.describe([baseline.finding], "red")
    if fault:
        yield Line(f"{_FAULTS[fault.side]}: {text.one_line(fault.evidence)}", "yellow")
    if pinned := pinning_test(result):
        yield Line("this test pins the failing condition:")
        yield from (Line(f"    {line}".rstrip()) for line in ["", *pinned.splitlines(), ""])
    if result.also_fixes:
        others = text.listing([each.test for each in result.also_fixes])
        yield Line(f"with this patch, these pass their replays too: {text.inert_line(others)}")
    if evidence:
        yield from proof.lines(evidence)
    else:
        closing = "no patch was found" if result.agent else _NO_PATCH[fault and fault.side]
        yield Line(
            f"{result.verdict}: {closing if fault else 'the test never failed'}", "red", rule="="
        )
