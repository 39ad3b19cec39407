name: pytest-flakedetect
description: Fail a pull request only for the flaky tests that it adds, and say why they fail.
branding: {icon: repeat, color: orange}

inputs:
  args:
    description: More arguments for pytest. They are split as in a shell, and nothing is expanded.
    default: ""
  rounds:
    description: The number of rounds, or auto.
    default: "20"
  fail-on:
    description: The mildest new verdict that fails. By default flake_fail_on, and then fragile.
    default: ""
  pull-requests:
    description: Whether a night opens them, for verified repairs and for released quarantines.
    default: "false"
  working-directory:
    description: The folder in which pytest runs.
    default: .
  python:
    description: The interpreter that has the project's packages.
    default: python
  token:
    description: Writes comments, issues and pull requests.
    default: ${{ github.token }}
  matrix:
    description: Gives each job of a matrix its own comment. Leave it as it is.
    default: ${{ toJSON(matrix) }}

outputs:
  report:
    description: The path of the JSON report.
    value: ${{ steps.flakedetect.outputs.report }}

# Inputs reach the shell only as quoted variables.
runs:
  using: composite
  steps:
    - name: Install pytest-flakedetect, unless the project has
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        FLAKEDETECT_PYTHON: ${{ inputs.python }}
      run: >-
        "$FLAKEDETECT_PYTHON" -c "import pytest_flakedetect.cli.action_steps" 2>/dev/null ||
        "$FLAKEDETECT_PYTHON" -m pip install --quiet "${GITHUB_ACTION_PATH}[github]" ||
        uv pip install --python "$FLAKEDETECT_PYTHON" "${GITHUB_ACTION_PATH}[github]"
    - name: Look for flaky tests
      id: flakedetect
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        FLAKEDETECT_PYTHON: ${{ inputs.python }}
        FLAKEDETECT_ARGS: ${{ inputs.args }}
        FLAKEDETECT_ROUNDS: ${{ inputs.rounds }}
        FLAKEDETECT_FAIL_ON: ${{ inputs.fail-on }}
        FLAKEDETECT_PULL_REQUESTS: ${{ inputs.pull-requests }}
        FLAKEDETECT_MATRIX: ${{ inputs.matrix }}
        FLAKEDETECT_GITHUB_TOKEN: ${{ inputs.token }}
      run: >-
        "$FLAKEDETECT_PYTHON" -m pytest_flakedetect action --args="$FLAKEDETECT_ARGS"
        --rounds="$FLAKEDETECT_ROUNDS" --fail-on="$FLAKEDETECT_FAIL_ON"
        --pull-requests="$FLAKEDETECT_PULL_REQUESTS" --matrix="$FLAKEDETECT_MATRIX"
