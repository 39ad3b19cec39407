collect_ignore = ["cases"]  # projects for the tests to run
