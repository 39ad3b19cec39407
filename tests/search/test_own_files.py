"""Jobs that collect one file each share as much of the start-up as the file's own run has."""

# The worker's clock is moved, so that the import counts as slow on any machine.
SLOW_CONFTEST = """
def pytest_configure(config):
    if worker := config.pluginmanager.get_plugin("flakedetect-round"):
        worker._began -= 1000
"""


def test_files_of_one_folder_share_its_conftest_and_no_other_import(project):
    project.write("conftest.py", SLOW_CONFTEST)
    project.write("registry.py", "import os\nimported_in = os.getpid()\nformats = set()")
    project.write("tests/conftest.py", "import registry")
    project.write(
        "tests/test_a.py", "import registry\nregistry.formats.add('csv')\ndef test_a(): pass"
    )
    project.write(
        "tests/test_b.py",
        """
        import os, registry, script
        def test_b():
            if not registry.formats and registry.imported_in != os.getpid():
                script.count("shared")
            assert "csv" in registry.formats
        """,
    )
    result = project.detect(2, "--flake-vary=order", "tests", probes=True, diagnose=True)
    entry = result.entry("test_b")
    assert (entry["cause"], entry["culprits"]) == ("brittle", ["tests/test_a.py"])
    assert project.counter("shared") > 0
    assert "1 failed" in project.shell(entry["replay"]).out
