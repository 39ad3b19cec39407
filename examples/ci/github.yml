on:
  pull_request:
  schedule: [{cron: "17 2 * * *"}]
permissions: {contents: write, pull-requests: write, issues: write}
jobs:
  flakedetect:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - run: pip install -r requirements.txt
      - uses: OWNER/pytest-flakedetect@main
