name: checks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  tox:
    runs-on: ubuntu-latest
    continue-on-error: ${{ matrix.env == 'pytest-main' }}
    strategy:
      fail-fast: false
      matrix:
        env: [lint, py310, py311, py312, py313, py314, oldest, bare, neighbours, answers, stress, packaging, manual, self, pytest-main]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.11
            3.13
            3.14
            3.12
      - run: pip install tox
      - run: tox -e "$TOX_ENVIRONMENT"
        env:
          TOX_ENVIRONMENT: ${{ matrix.env }}

  # The test suite needs a POSIX shell and signals, so these run the main job itself.
  other-systems:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install .
      - run: pytest -q tests/packaging -k example_in_place
