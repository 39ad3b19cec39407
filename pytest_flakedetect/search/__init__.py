"""Plan rounds and probes, and reduce a failure to its cause."""
