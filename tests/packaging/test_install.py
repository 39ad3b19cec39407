"""The main job, as a stranger would install it. These reach the package index."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOP = Path(__file__).parents[2]


def run(*command, cwd=None):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_main_job(python, folder):
    shop = shutil.copytree(
        TOP / "examples/shop", folder / "shop", ignore=lambda *_: [".flakedetect"]
    )
    flags = [
        "--flake-detect=20",
        "--flake-seed=1",
        "--flake-fail-on=never",
        "--flake-json=out.json",
    ]
    run(python, "-m", "pytest", *flags, "--flake-probe-budget=250", cwd=shop)
    causes = [test["cause"] for test in json.loads((shop / "out.json").read_text())["tests"]]
    assert sorted(filter(None, causes)) == ["clock", "hash-seed", "polluted", "random-seed"]
    run(python, "-m", "pytest_flakedetect", "report", "--html", "page.html", cwd=shop)
    assert "test_price_in_dollars" in (shop / "page.html").read_text(encoding="utf-8")
    return shop


def test_the_example_in_place(tmp_path):
    check_main_job(sys.executable, tmp_path)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment(tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    programs = tmp_path / "env/bin"
    requirement = f"git+{TOP.as_uri()}"
    if source == "wheel":
        run(programs / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, TOP)
        (requirement,) = tmp_path.glob("*.whl")
    run(programs / "pip", "install", "-q", requirement)
    shop = check_main_job(programs / "python", tmp_path)
    assert "azure" in run(programs / "flakedetect", "--help")
    missing = subprocess.run(
        [programs / "flakedetect", "mcp"], cwd=shop, capture_output=True, text=True
    )
    assert (missing.returncode, "'mcp' extra" in missing.stderr) == (2, True)
