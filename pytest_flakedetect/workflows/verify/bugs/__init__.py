"""Plant small bugs in the code, to see that a changed test still catches what the old one did."""
