"""Aimed experiments that expose the failures which rounds miss."""
