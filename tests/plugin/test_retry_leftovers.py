"""--flake-retry forgives no pass that rests on what the failed run left."""

import pytest

FIRST_START = """
    import subprocess, tempfile
    from pathlib import Path

    def test_starts():
        cache = {where}
        if not cache.exists():
            {make}
            raise KeyError("version")
        {then}
"""


def first_start(project, where='Path("cache")', make="cache.mkdir()", then=""):
    project.write("test_a.py", FIRST_START.format(where=where, make=make, then=then))
    project.write(".gitignore", "build/\n")
    project.write("build/deep/kept", "")
    project.commit()


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [
        {},
        {"where": 'Path("build/deep/cache")', "make": 'subprocess.run(["mkdir", cache])'},
        {"where": 'Path(tempfile.gettempdir(), "cache")'},
        {
            "where": 'Path(tempfile.gettempdir(), "cache")',
            "make": 'cache.mkdir(); open("log", "w")',
        },
    ],
    ids=["folder", "ignored-and-by-a-child", "temporary", "temporary-and-a-log"],
)
def test_a_first_start_that_always_fails_is_not_forgiven(project, how):
    first_start(project, **how)
    result = project.pytest("--flake-retry=2")
    assert result.code == 1, result.out
    named = result.out.partition("passes only with what the failed run left, ")[2].splitlines()[0]
    path = named.split(", ")[0]
    assert path.endswith("cache")
    assert (project.root / path).is_dir()


@pytest.mark.long
def test_nor_is_one_whose_pass_uses_up_what_it_left(project):
    first_start(project, then="cache.rmdir()")
    assert project.pytest("--flake-retry=2").code == 1


@pytest.mark.slow
def test_nor_is_a_test_that_needs_what_a_later_one_makes(project):
    project.write("test_a.py", "def test_reads(): open('out')\ndef test_writes(): open('out', 'w')")
    result = project.pytest("--flake-retry=1", "-n1")
    assert (result.code, "the failed run left, out" in result.out) == (1, True), result.out


@pytest.mark.parametrize("failing", [[1], [1, 3], [1, 3, 6]], ids=str)
def test_chance_is_forgiven_though_the_test_writes_files(project, failing):
    project.write(
        "test_a.py",
        f"""
        from pathlib import Path
        from script import count
        def test_logs():
            Path("log").touch()
            assert count("runs") not in {failing}
        """,
    )
    result = project.pytest("--flake-retry=1")
    assert (result.code, "thanks to files" in result.out) == (0, False), result.out


def test_a_test_that_fails_in_any_copy_is_forgiven_with_a_warning(project):
    project.write(
        "test_a.py",
        """
        from pathlib import Path
        from script import count
        def test_logs():
            Path("log").touch()
            assert count("runs") > 1 and Path(".git").exists()
        """,
    )
    project.commit()
    result = project.pytest("--flake-retry=1")
    assert (result.code, "could not tell" in result.out) == (0, True), result.out
