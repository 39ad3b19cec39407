trigger: none
pr: [main] # with Azure Repos, add a build validation policy instead
schedules: [{cron: "17 2 * * *", branches: {include: [main]}, always: true}]
pool: {vmImage: ubuntu-latest}
steps:
  - {checkout: self, fetchDepth: 0, persistCredentials: true}
  - {task: UsePythonVersion@0, inputs: {versionSpec: "3.12"}}
  - bash: pip install -r requirements.txt git+https://github.com/OWNER/pytest-flakedetect
  - {bash: flakedetect sync --read-only, continueOnError: true}
  - bash: pytest --flake-detect=20 --flake-changed --flake-only-new --flake-fail-on=fragile
    condition: and(succeeded(), eq(variables['Build.Reason'], 'PullRequest'))
  - bash: pytest --flake-detect=20
    condition: and(succeeded(), ne(variables['Build.Reason'], 'PullRequest'))
  - {bash: flakedetect sync, condition: succeededOrFailed(), continueOnError: true}
