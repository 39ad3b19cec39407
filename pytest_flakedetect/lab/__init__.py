"""The one place that runs, compares and shrinks setups."""
