# Copy to .gitlab-ci.yml. Replace OWNER, and requirements.txt with your pinned dependencies.
# Add a nightly pipeline schedule for the default branch.
stages: [test, verdicts]

default:
  image: python:3.12
  before_script:
    - pip install -r requirements.txt git+https://github.com/OWNER/pytest-flakedetect

.merge-request:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

.nightly:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"

.history:
  cache:
    key: flakedetect-history
    paths: [.flakedetect/history.db]
    # Lets merge requests read it. Anyone who can push a branch can then also replace it.
    unprotect: true

.report:
  artifacts:
    when: always
    expose_as: flakedetect
    # A long replay command takes its list of tests from the history.
    paths: [flakedetect.md, .flakedetect/history.db]

tests:
  extends: .merge-request
  script:
    - pytest -m "not quarantine" --flake-retry=2 --junitxml=junit.xml
  artifacts:
    when: always
    paths: [.flakedetect/history.db]
    reports:
      junit: junit.xml

detect:
  extends: [.merge-request, .history, .report]
  variables:
    GIT_DEPTH: "0" # --flake-changed needs the merge base
    TARGET: $CI_MERGE_REQUEST_TARGET_BRANCH_NAME
  cache:
    policy: pull
  script:
    - git fetch origin "+refs/heads/$TARGET:refs/remotes/origin/$TARGET"
    - >-
      pytest --flake-detect=20 --flake-changed --flake-only-new --flake-budget=600
      --flake-markdown=flakedetect.md

quarantined:
  extends: [.merge-request, .report]
  allow_failure: true
  script:
    # pytest exits with 5 when no test is quarantined.
    - pytest -m quarantine --flake-detect=10 --flake-markdown=flakedetect.md || test $? -eq 5

shard:
  extends: .nightly
  parallel: 4
  script:
    # One shard sees too few rounds to judge. The pipeline's id gives each night new orders.
    - >-
      pytest --flake-detect=20 --flake-shard="$CI_NODE_INDEX/$CI_NODE_TOTAL"
      --flake-seed="$CI_PIPELINE_ID" --flake-fail-on=never
      --flake-db=".flakedetect/shard-$CI_NODE_INDEX.db"
  artifacts:
    when: always
    paths: [.flakedetect/shard-*.db]

verdicts:
  extends: [.history, .report]
  stage: verdicts
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
      when: always
  resource_group: flakedetect-history
  cache:
    when: always
  script:
    - flakedetect merge .flakedetect/shard-*.db
    - flakedetect verdicts --markdown flakedetect.md

expiry:
  extends: .nightly
  script:
    - flakedetect quarantine check
