# Replace OWNER, and requirements.txt with your pinned dependencies.
# One pipeline holds every job, because pipelines do not share caches.
trigger: none
pr: [main] # with Azure Repos, add a build validation policy instead

schedules:
  - cron: "17 2 * * *"
    branches:
      include: [main]
    always: true

pool:
  vmImage: ubuntu-latest

variables:
  install: pip install -r requirements.txt git+https://github.com/OWNER/pytest-flakedetect

jobs:
  - job: tests
    condition: eq(variables['Build.Reason'], 'PullRequest')
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: $(install)
      - bash: pytest -m "not quarantine" --flake-retry=2
      # A long replay command takes its list of tests from the history.
      - publish: .flakedetect
        artifact: history-tests-$(System.JobAttempt)
        condition: failed()

  - job: detect
    condition: eq(variables['Build.Reason'], 'PullRequest')
    steps:
      - checkout: self
        fetchDepth: 0 # --flake-changed needs the merge base
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: $(install)
      - bash: mkdir -p .flakedetect # the cache cannot save a missing folder
      # The nightly history tells which tests were flaky before this change.
      - task: Cache@2
        inputs:
          path: .flakedetect
          key: flakedetect | "$(Build.BuildId)" | "$(System.JobAttempt)"
          restoreKeys: flakedetect
      - bash: pytest --flake-detect=20 --flake-changed --flake-only-new --flake-budget=600
      - publish: .flakedetect
        artifact: history-detect-$(System.JobAttempt)
        condition: failed()

  - job: quarantined
    condition: eq(variables['Build.Reason'], 'PullRequest')
    continueOnError: true
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: $(install)
      # pytest exits with 5 when no test is quarantined.
      - bash: pytest -m quarantine --flake-detect=10 || test $? -eq 5

  - job: shard
    condition: eq(variables['Build.Reason'], 'Schedule')
    strategy:
      parallel: 4
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: $(install)
      # One shard sees too few rounds to judge. The build's id gives each night new orders.
      - bash: >-
          pytest --flake-detect=20 --flake-seed="$BUILD_BUILDID"
          --flake-shard="$SYSTEM_JOBPOSITIONINPHASE/$SYSTEM_TOTALJOBSINPHASE"
          --flake-fail-on=never --flake-ci=none --flake-db="$AGENT_TEMPDIRECTORY/shard.db"
      - publish: $(Agent.TempDirectory)/shard.db
        artifact: shard-$(System.JobPositionInPhase)-$(System.JobAttempt)
        condition: succeededOrFailed()

  # Apart from the verdicts, because a job that fails saves no cache.
  - job: history
    dependsOn: shard
    condition: and(not(canceled()), eq(variables['Build.Reason'], 'Schedule'))
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: $(install)
      - task: DownloadPipelineArtifact@2
        inputs:
          itemPattern: shard-*/*.db
          targetPath: $(Agent.TempDirectory)
      - task: Cache@2
        inputs:
          path: .flakedetect
          key: flakedetect | "$(Build.BuildId)" | "$(System.JobAttempt)"
          restoreKeys: flakedetect
      - bash: flakedetect merge "$AGENT_TEMPDIRECTORY"/shard-*/shard.db

  - job: verdicts
    dependsOn: shard
    condition: and(not(canceled()), eq(variables['Build.Reason'], 'Schedule'))
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: $(install)
      - task: DownloadPipelineArtifact@2
        inputs:
          itemPattern: shard-*/*.db
          targetPath: $(Agent.TempDirectory)
      - bash: flakedetect merge "$AGENT_TEMPDIRECTORY"/shard-*/shard.db
      - bash: flakedetect verdicts

  - job: expiry
    condition: eq(variables['Build.Reason'], 'Schedule')
    steps:
      - task: UsePythonVersion@0
        inputs:
          versionSpec: "3.12"
      - bash: $(install)
      - bash: flakedetect quarantine check
