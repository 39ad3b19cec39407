"""Which code is running: git, CI variables, the working tree and the environment."""
