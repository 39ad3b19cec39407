"""Propose a patch: by restoring leaked state, or through a coding agent."""
