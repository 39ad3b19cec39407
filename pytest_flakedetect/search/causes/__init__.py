"""Reduce a failure to its cause."""
