"""Find the commit that made a test flaky."""
