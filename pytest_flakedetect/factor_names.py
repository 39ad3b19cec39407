"""The list of factors, in the order in which they are put into force.

Each is a module in `factors` that has a `FACTOR`. They are only named here, so that a run which
never asks for detection loads none of them.
"""

SEEDS = ("hash-seed", "random-seed")
PROVOKED = (
    *("time-zone", "clock", "file-order", "row-order", "timing", "environment"),
    *("garbage-collection", "network"),
)
