"""--flake-detect=auto: few rounds for all, and many for the likeliest."""

SUITE = """
import random, time, script
def test_plain(): pass
def test_sleeps(): time.sleep(0)
def test_draws(): assert random.random() < 1
def test_failed_once(): assert script.count("once") != 2
"""


def runs(result):
    return {entry["id"].split("::")[-1]: entry["runs"] for entry in result.report["tests"]}


def test_failed_new_and_chancy_tests_get_more_rounds_and_each_bound_is_its_own(project):
    project.write("test_a.py", SUITE)
    project.commit()
    project.git("checkout", "-qb", "feature")
    project.write("test_b.py", "def test_new(): pass")
    result = project.detect("auto", "--flake-vary=order,random", probes=True)
    assert runs(result) == {
        "test_plain": 6,
        "test_sleeps": 6,
        "test_draws": 20,
        "test_failed_once": 20,
        "test_new": 20,
    }
    assert (result.report["complete"], result.verdicts["test_failed_once"]) == (True, "flaky")
    assert "2 other tests: no failure in 6 runs (rate below 40%" in result.out
    assert "2 other tests: no failure in 20 runs" in result.out


def test_a_flake_that_the_further_rounds_show_buys_rounds_too(project):
    project.write("test_a.py", SUITE + "def test_late(): assert script.count('late') != 6")
    result = project.detect("auto", "--flake-vary=order,random")
    assert (runs(result)["test_plain"], runs(result)["test_late"]) == (8, 20)


def test_with_changes_the_tests_at_risk_get_the_rounds(project):
    project.write("test_a.py", "def test_old(): pass")
    project.commit()
    project.write("test_b.py", "def test_new(): pass")
    result = project.detect("auto", "--flake-changed", "--flake-vary=order")
    assert runs(result) == {"test_old": 2, "test_new": 22}


def test_shards_share_the_rounds(project):
    project.write("test_a.py", "def test_a(): pass")
    project.commit()
    for shard in ("1/2", "2/2"):
        assert runs(project.detect("auto", f"--flake-shard={shard}")) == {"test_a": 2}
    assert project.flakedetect("verdicts", "--json").json()["tests"][0]["runs"] == 4
