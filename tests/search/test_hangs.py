"""An experiment on a test that always ended in the rounds does not cost a whole timeout."""

# The first round keeps this order, so only an experiment runs the second test alone.
HANGS_ALONE = """
import script, threading
ran = []
def test_first(): ran.append(1)
def test_second():
    if not ran:
        script.count("hung")
        threading.Event().wait()
"""

IMPATIENT = """
from pytest_flakedetect.engine import process_run
process_run.EXPERIMENT_SECONDS = 1
"""


def test_a_test_that_hangs_only_in_an_experiment_is_given_up_and_named(project):
    project.write("conftest.py", IMPATIENT)
    project.write("test_a.py", HANGS_ALONE)
    result = project.detect(1, "--flake-vary=order", probes=True)
    assert (result.entry("test_second")["verdict"], result.code) == ("passed", 0)
    assert "did not end in an experiment" in result.out
    assert "test_a.py::test_second" in result.out.partition("did not end")[2]
