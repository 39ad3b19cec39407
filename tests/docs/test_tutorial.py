"""The tutorial, followed as it is written."""

import re
import shutil

import pytest
from documents import TOP, commands_in

PAGE = TOP / "docs/tutorial.md"


@pytest.mark.long
def test_its_commands_end_and_print_as_it_says(project):
    leave_out = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(TOP / "examples/shop", project.root, dirs_exist_ok=True, ignore=leave_out)
    project.commit()
    lines = commands_in(PAGE)
    results = [project.shell(line) for line in lines]
    story = "\n".join(f"$ {line}\n{each.out}" for line, each in zip(lines, results, strict=True))
    assert [each.code for each in results] == [1, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0], story
    shown = "".join(re.findall(r"(?ms)^```(?:text|diff)\n(.*?)^```", PAGE.read_text()))
    # Which leap day comes next depends on when this runs.
    expected = [re.sub(r"will fail on .*", "29 February", line) for line in shown.splitlines()]
    assert [line for line in expected if line.strip() not in story] == [], story
    assert "3 flaky, 1 fragile" in results[0].out
