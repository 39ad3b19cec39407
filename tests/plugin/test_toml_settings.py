"""Settings in TOML have TOML's own types, for pytest and for the command alike."""

import pytest

HAS_NATIVE_TABLE = pytest.version_tuple >= (9,)
NATIVE = pytest.mark.skipif(not HAS_NATIVE_TABLE, reason="the table came with pytest 9")
SHOWS_SETTINGS = """
    from pytest_flakedetect.plugin.options import disposable_in_ini, setting
    def test_a(pytestconfig):
        names = "provoke", "vary", "min_runs", "timeout", "no_probes", "django_order"
        provoke, vary, *others = (setting(pytestconfig, f"flake_{name}") for name in names)
        print(sorted(provoke), sorted(vary), *others, disposable_in_ini(pytestconfig))
    """
TYPED = """
    flake_provoke = ["clock", "timing"]
    flake_vary = []
    flake_min_runs = 2
    flake_timeout = 90.5
    flake_no_probes = true
    flake_django_order = false
    flake_disposable = ["my files, old"]
    """
QUOTED = """
    flake_provoke = "clock,timing"
    flake_vary = "none"
    flake_min_runs = "2"
    flake_timeout = "90.5"
    flake_no_probes = "true"
    flake_django_order = "false"
    flake_disposable = "my files, old"
    """


def configure(project, table, settings):
    (project.root / "pytest.ini").unlink()
    project.write("pyproject.toml", f"[{table}]\nfilterwarnings = ['error']\n{settings}")


@pytest.mark.parametrize("settings", [TYPED, QUOTED], ids=["typed", "quoted"])
@pytest.mark.parametrize(
    "table", ["tool.pytest.ini_options", pytest.param("tool.pytest", marks=NATIVE)]
)
def test_values_are_read_with_or_without_quotes(project, table, settings):
    configure(project, table, settings)
    project.write("test_a.py", SHOWS_SETTINGS)
    result = project.pytest("-s", "-o", "flake_min_runs=3")
    assert "['clock', 'timing'] [] 3 90.5 True False ['my files, old']" in result.out
    assert result.code == 0


@NATIVE
@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("flake_vary = ['order', 3]", "give any of order"),
        ("flake_min_runs = true", "give a whole number"),
        ("flake_db = ['a', 'b']", "give one string"),
        ("flake_json = false", "give one string"),
        ("flake_disposable = [5432]", "give a string or a list of strings"),
    ],
)
def test_a_value_of_the_wrong_type_says_what_to_give(project, line, advice):
    configure(project, "tool.pytest", line)
    result = project.pytest()
    assert (result.code, advice in result.out, line.split()[0] in result.out) == (4, True, True)


@pytest.mark.long
def test_the_command_finds_the_history_that_pytest_wrote(project):
    """pytest 8 overlooks the native table, so there the command must do so too."""
    configure(project, "tool.pytest", "flake_db = 'kept.db'\nflake_flag_score = 0.5")
    project.write("test_a.py", "import script\ndef test_a(): assert script.count('run') % 2")
    project.detect(2, "--flake-vary=none")
    assert (project.root / "kept.db").exists() == HAS_NATIVE_TABLE
    assert "test_a.py::test_a" in project.flakedetect("top").out


@NATIVE
def test_the_command_refuses_what_pytest_refuses(project):
    configure(project, "tool.pytest", "flake_db = ['a', 'b']")
    result = project.flakedetect("top")
    assert (result.code, "give one string" in result.out) == (2, True)
