"""GitHub: importing workflow runs, and filing issues."""
