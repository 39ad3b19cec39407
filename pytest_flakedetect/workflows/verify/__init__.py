"""Prove that a fix is real, refuse band-aids, and repair what can be repaired."""
