"""Tell the files of tests from those of the code under test."""

from __future__ import annotations

import re
from collections.abc import Collection

TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_tests?)\.py$")
TEST_SUPPORT = re.compile(r"(^|/)(conftest\.py$|tests?/|testing/)")


def is_test_code(path: str, tests: Collection[str] = ()) -> bool:
    """The files of these ids count too, whatever their names, unless the test is a doctest."""
    parts = (test.partition("[")[0].partition("::") for test in tests)
    own = (file for file, _, name in parts if "." not in name and "test" in name.lower())
    return bool(TEST_FILE.search(path) or TEST_SUPPORT.search(path)) or path in own
