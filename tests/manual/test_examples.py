"""The manual's commands, run as written on the example project.

The pages on services and agents need a peer, so their own tests run those commands.
"""

import shutil

import pytest
from documents import TOP, commands_in

# Page -> the exit code of each of its commands, in order.
CODES = {
    "dashboard": [0],
    "detection": [1, 1],
    "history": [0, 0, 0, 1],
    "how-to/adopt": [1, 0, 0, 0, 0],
    "how-to/pull-requests": [1],
    "how-to/too-slow": [1, 0, 0, 1],  # the last, because two shards are missing
    "imports": [0, 0],
    "quarantine": [0, 0],
    "retry": [0],
    "scores": [0, 0, 0],
    "verify": [1, 0, 0],  # the first, because nothing is fixed yet
}


@pytest.fixture
def shop(project):
    """On a branch, with a history and some reports, and with the polluted test as its one flake."""
    leave_out = shutil.ignore_patterns(".*", "__pycache__", "test_labels.py", "test_warranty.py")
    shutil.copytree(TOP / "examples/shop", project.root, dirs_exist_ok=True, ignore=leave_out)
    checkout = project.read("tests/test_checkout.py")
    project.write("tests/test_checkout.py", checkout.partition("\n\ndef test_voucher")[0])
    project.write(".gitignore", "build\nartifacts\n*.zip\n")
    project.commit()
    project.git("checkout", "-qb", "feature")
    project.write("tests/test_new.py", "def test_new(): pass\n")
    project.detect(2, "--junitxml=build/test-results/a.xml")
    shutil.copytree(project.root / "build", project.root / "artifacts")
    shutil.make_archive(project.root / "results", "zip", project.root / "build")
    return project


@pytest.mark.parametrize("page", CODES)
def test_a_pages_commands_run(shop, page):
    if page == "quarantine":
        shop.write("tests/test_pay.py", "def test_card():\n    raise TimeoutError('gateway')\n")
    lines = commands_in(TOP / f"docs/{page}.md")
    results = [shop.shell(line) for line in lines]
    story = "\n".join(f"$ {line}\n{each.out}" for line, each in zip(lines, results, strict=True))
    assert [each.code for each in results] == CODES[page], story
    assert "Traceback (most recent call last)" not in story
