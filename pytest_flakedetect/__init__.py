"""Find flaky tests, name their cause, and quarantine them until a date.

A round imports this package before pytest starts, hence PYTEST_DONT_REWRITE.
"""

# pytest would still parse and rewrite each of our modules, and ignore their installed bytecode.
getattr(__spec__ and __spec__.loader, "_must_rewrite", set()).discard(__name__)
