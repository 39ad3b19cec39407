import time

from export import start_export


def test_export():
    rows = []
    start_export(["tea", "milk"], rows)
    time.sleep(0.05)
    assert rows == ["Tea", "Milk"]
