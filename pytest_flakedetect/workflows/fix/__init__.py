"""Propose patches, and put each through the gate of `verify`."""
