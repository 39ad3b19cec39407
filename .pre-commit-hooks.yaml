# A quarantine expires with no file changed, so both hooks always run.
- id: quarantine-check
  name: quarantines are valid and in date
  description: Reads the source only, in an environment that pre-commit builds.
  entry: flakedetect quarantine check --static
  language: python
  pass_filenames: false
  always_run: true

- id: quarantine-check-collected
  name: quarantines are valid and in date
  description: Also collects the tests, with the flakedetect of the active test environment.
  entry: flakedetect quarantine check
  language: system
  pass_filenames: false
  always_run: true

- id: band-aids
  name: no test is skipped, retried, slowed or weakened
  description: Compares the source with HEAD, and runs no test.
  entry: flakedetect verify --scan-only --base HEAD
  language: python
  pass_filenames: false
  types_or: [python, ini, toml]
