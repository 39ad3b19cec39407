"""tox sets PYTHONHASHSEED for every command, which is no choice of the user's."""

import sys

import pytest

SEED = "3141592653"
# Starts its command with the variables that tox sets.
TOX = f"""
import os, subprocess, sys
variables = os.environ | {{"TOX_ENV_NAME": "py", "PYTHONHASHSEED": "{SEED}"}}
sys.exit(subprocess.call(["pytest", "--flake-retry=2"], env=variables))
"""
LINUX = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("settings", "arguments", "variables", "verdict"),
    [
        ("", [], {}, "FLAKY"),
        (f"[testenv]\nset_env =\n  PYTHONHASHSEED = {SEED}", [], {}, "BROKEN"),
        pytest.param("", ["--hashseed", SEED], {}, "BROKEN", marks=LINUX),
        pytest.param("", [], {"PYTHONHASHSEED": SEED}, "BROKEN", marks=LINUX),
    ],
    ids=["drawn", "set_env", "option", "exported"],
)
def test_only_a_chosen_seed_holds_for_retries(project, settings, arguments, variables, verdict):
    project.write(
        "test_a.py", f"import os\ndef test_a(): assert os.getenv('PYTHONHASHSEED') != '{SEED}'"
    )
    project.write("tox.ini", settings)
    result = project.run(sys.executable, project.write("tox.py", TOX), *arguments, env=variables)
    assert f"{verdict} test_a.py::test_a" in result.out
    assert result.code == (0 if verdict == "FLAKY" else 1)
