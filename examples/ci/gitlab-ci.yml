flakedetect:
  image: python:3.12
  variables: {GIT_DEPTH: "0"}
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      variables: {PYTEST_ADDOPTS: --flake-changed --flake-only-new --flake-fail-on=fragile}
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - pip install -r requirements.txt git+https://github.com/OWNER/pytest-flakedetect
    - git fetch --quiet origin "+refs/heads/*:refs/remotes/origin/*"
    - flakedetect sync --read-only || true
    - pytest --flake-detect=20 --flake-markdown=flakedetect.md
  after_script: [flakedetect sync]
  artifacts: {when: always, expose_as: flakedetect, paths: [flakedetect.md]}
