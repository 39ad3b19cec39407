"""Run the rounds, and check that their failures are the tests' own."""
