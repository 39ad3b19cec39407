"""The collector runs between two lines of a test, on its own garbage or an earlier test's."""

import pytest
from test_provoking import explained, provoke

POOL = """
    import weakref
    class Buffer:
        used = 0
        def __init__(self):
            self.whole = self
            Buffer.used += 1
        def __del__(self):
            Buffer.used -= 1
    class Listener:
        all = weakref.WeakSet()
        def __init__(self):
            self.callback = self.__init__
            self.all.add(self)
    """
# A plain run must not meet the collector by chance.
NEVER_BY_ITSELF = "import gc\ngc.set_threshold(1_000_000)"


def collect(project, source):
    project.write("pool.py", POOL)
    project.write("conftest.py", NEVER_BY_ITSELF)
    return provoke(project, "garbage-collection", source)


@pytest.mark.long
def test_an_object_that_only_a_cycle_keeps_is_found_and_careful_tests_are_sound(project):
    source = """
        import gc
        from pool import Listener
        def test_subscribes():
            gc.collect()
            Listener()
            assert len(Listener.all) == 1
        def test_keeps_it():
            gc.collect()
            kept = Listener()
            assert list(Listener.all) == [kept]
        def test_switches_it_off(request):
            gc.collect(), gc.disable(), request.addfinalizer(gc.enable)
            Listener()
            assert len(Listener.all) == 1
        """
    result = collect(project, source)
    assert explained(project, result) == {"test_subscribes": ("garbage-collection", "test_a.py:6")}
    assert result.entry("test_subscribes")["culprits"] == []


def test_an_earlier_tests_garbage_is_found_and_that_test_is_named(project):
    source = """
        import pool
        def test_leaves(): pool.Buffer()
        def test_between(): pass
        def test_reads_twice():
            before = pool.Buffer.used
            sum(range(9))
            assert pool.Buffer.used == before
        """
    entry = collect(project, source).entry("test_reads_twice")
    assert (entry["cause"], entry["where"]) == ("garbage-collection", "test_a.py:7")
    assert entry["culprits"] == ["test_a.py::test_leaves"]
    assert "1 failed, 1 passed" in project.shell(entry["replay"]).out


@pytest.mark.long
def test_an_unclosed_file_may_warn_in_a_test_that_records_warnings(project):
    source = """
        import warnings
        def test_leaves():
            cycle = [open(__file__)]
            cycle.append(cycle)
        def test_is_silent():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                sum(range(9))
            assert not caught
        """
    found = explained(project, collect(project, source))
    assert found == {"test_is_silent": ("garbage-collection", "test_a.py:8")}


def test_tests_whose_garbage_ends_unseen_get_no_probe(project):
    source = """
        class Node: pass
        def test_cycle():
            node = Node()
            node.parent = node
            assert node.parent is node
        """
    result = collect(project, source)
    assert (result.verdicts, "collector" in result.out) == ({"test_cycle": "passed"}, False)
