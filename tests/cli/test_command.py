"""What holds for every `flakedetect` command."""


def test_an_error_cannot_give_ci_a_command(project):
    project.write("test_a.py", "def test_a(): pass")
    result = project.flakedetect("merge", "gone\n::error::x.db")
    assert (result.code, "\n: :error::x.db" in result.stderr) == (2, True)


def test_a_name_that_the_output_cannot_encode_is_escaped(project):
    project.write("a.xml", '<testsuite><testcase classname="a" name="試験"/></testsuite>')
    assert project.flakedetect("import", "a.xml").code == 0
    result = project.flakedetect("top", "--all", env={"PYTHONIOENCODING": "cp1252"})
    assert (result.code, r"\u8a66\u9a13" in result.stdout) == (0, True)
