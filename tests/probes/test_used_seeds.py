"""Probes repeat a round's random seed, which plain pytest never does."""

# As a search index does: each run adds a file under a random name, and keeps the old ones.
ADDS_A_FILE = """
import pathlib, random
def test_adds():
    pathlib.Path("index").mkdir(exist_ok=True)
    pathlib.Path("index", f"{random.getrandbits(64)}.seg").touch(exist_ok=False)
def test_other(): pass
"""


def test_a_name_that_only_our_repeated_seed_draws_again_is_no_finding(project):
    project.write("test_a.py", ADDS_A_FILE)
    result = project.detect(4, probes=True, diagnose=True)
    assert (result.entry("test_adds")["verdict"], result.code) == ("passed", 0)


def test_such_a_test_is_still_found_to_fail_alone(project):
    needs = "ran = []\ndef test_first(): ran.append(1)\n" + ADDS_A_FILE.replace(
        "def test_other(): pass", "    assert ran"
    )
    project.write("test_a.py", needs)
    assert project.detect(1, probes=True).entry("test_adds")["verdict"] != "passed"
