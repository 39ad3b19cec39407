"""The environment factor, as a user meets it."""

import os

APP = """
    import os, shutil, sys, textwrap
    def wrapped(text):
        return textwrap.fill(text, shutil.get_terminal_size().columns)
    def alarm(text):
        return f"\\x1b[31m{text}" if os.environ.get("FORCE_COLOR") or sys.stdout.isatty() else text
    def workers():
        return 1 if os.getenv("CI") else 4
    def title(path):
        return path.read_text()
    def save(path, text):
        with open(path, "w") as file:
            file.write(text)
"""
FAULTY = """
    import app
    WORDS = "one two three four five six seven eight nine ten eleven"
    def test_width(): assert app.wrapped(WORDS) == WORDS
    def test_colour(): assert app.alarm("stop") == "stop"
    def test_ci(): assert app.workers() == 4
    def test_reading(tmp_path):
        (tmp_path / "a").write_bytes("caf\\xe9".encode())
        assert app.title(tmp_path / "a") == "caf\\xe9"
    def test_writing(tmp_path): app.save(tmp_path / "a", "\\u2713")
"""
SOUND = """
    import app
    WORDS = "one two three four five six seven eight nine ten eleven"
    def test_width(monkeypatch):
        monkeypatch.setenv("COLUMNS", "200")
        assert app.wrapped(WORDS) == WORDS
    def test_colour(): assert "stop" in app.alarm("stop")
    def test_ci(monkeypatch):
        monkeypatch.delenv("CI", raising=False)
        assert app.workers() == 4
    def test_ascii(tmp_path):
        app.save(tmp_path / "a", "plain")
        assert app.title(tmp_path / "a") == "plain"
"""
ONLY = ("--flake-provoke=environment", "--flake-vary=order")
UTF_8 = {"PYTHONUTF8": "1"}


def test_the_setting_and_the_line_are_named_and_each_replay_fails(project):
    project.write("app.py", APP)
    project.write("test_a.py", FAULTY)
    result = project.detect_by_default(1, *ONLY, env=UTF_8)
    entries = {each["id"].partition("::")[2]: each for each in result.report["tests"]}
    assert {name: (e["conditions"]["environment"], e["where"]) for name, e in entries.items()} == {
        "test_width": ("COLUMNS=40", "app.py:3"),
        "test_colour": ("FORCE_COLOR=1", "app.py:5"),
        "test_ci": ("CI=true", "app.py:7"),
        "test_reading": ("encoding=cp1252", "app.py:9"),
        "test_writing": ("encoding=cp1252", "app.py:11"),
    }
    assert {(e["verdict"], e["cause"]) for e in entries.values()} == {("fragile", "environment")}
    assert (result.code, "fails with COLUMNS=40" in result.out) == (0, True)
    for entry in entries.values():
        assert "1 failed" in project.shell(entry["replay"], env=UTF_8).out


def test_tests_that_set_or_do_not_mind_it_are_sound(project):
    project.write("app.py", APP)
    project.write("test_a.py", SOUND)
    result = project.detect_by_default(1, *ONLY, env=UTF_8)
    assert set(result.verdicts.values()) == {"passed"}
    assert "environment setting" in result.out


def test_what_only_ci_does_is_not_done_to_the_users_files(project):
    kept = project.outside / "kept"
    kept.touch()
    project.write(
        "test_a.py",
        f"""
        import os
        def test_a():
            if os.getenv("CI"):
                os.remove({str(kept)!r})
        """,
    )
    result = project.detect_by_default(1, *ONLY)
    assert (result.verdicts, kept.exists()) == ({"test_a": "passed"}, True)
    assert result.report["probes"]["withheld"] == 1


def test_another_variable_is_refused(project):
    result = project.pytest("--flake-replay=1", "--flake-with=environment=PATH=")
    assert (result.code, "NAME is one of COLUMNS" in result.out) == (4, True)


def test_a_variable_that_only_a_library_reads_is_tried(project):
    library = project.outside / "site-packages"
    library.mkdir()
    (library / "tables.py").write_text(
        "import os\ndef rule(): return '-' * int(os.environ.get('COLUMNS', 80))"
    )
    project.env["PYTHONPATH"] += f"{os.pathsep}{library}"
    project.write(
        "test_a.py",
        """
        import tables
        def test_wide(): assert len(tables.rule()) > 60
        def test_any(): assert set(tables.rule()) == {"-"}
        """,
    )
    result = project.detect_by_default(1, *ONLY)
    assert result.verdicts == {"test_wide": "fragile", "test_any": "passed"}
    entry = result.entry("test_wide")
    assert (entry["conditions"], entry["where"]) == ({"environment": "COLUMNS=40"}, "test_a.py:2")
