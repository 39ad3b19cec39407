# Copy to .github/workflows/. Replace OWNER, and requirements.txt with your pinned dependencies.
name: Pull request

on: pull_request

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt git+https://github.com/OWNER/pytest-flakedetect
      - run: pytest -m "not quarantine" --flake-retry=2
      # A long replay command takes its list of tests from the history.
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: history-${{ github.job }}
          path: .flakedetect/history.db
          include-hidden-files: true
          overwrite: true

  detect:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # --flake-changed needs the merge base
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt git+https://github.com/OWNER/pytest-flakedetect
      # The nightly history tells which tests were flaky before this change.
      - uses: actions/cache/restore@v4
        with:
          path: .flakedetect/history.db
          key: flakedetect-${{ github.run_id }}
          restore-keys: flakedetect-
      - run: pytest --flake-detect=20 --flake-changed --flake-only-new --flake-budget=600
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: history-${{ github.job }}
          path: .flakedetect/history.db
          include-hidden-files: true
          overwrite: true

  quarantined:
    runs-on: ubuntu-latest
    continue-on-error: true
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt git+https://github.com/OWNER/pytest-flakedetect
      # pytest exits with 5 when no test is quarantined.
      - run: pytest -m quarantine --flake-detect=10 || test $? -eq 5
