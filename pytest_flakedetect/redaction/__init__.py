"""Take secrets out of text and options, before anything is cut, kept or sent.

A secret is known by its name (`names`), by its place in a text (`shapes`, `dumps`), or because
this process has met its value in the environment or in an option (`known`).
"""

from pytest_flakedetect.redaction.known import learn_environment, learn_later, learn_value
from pytest_flakedetect.redaction.masking import (
    MOST_WORTH_READING,
    redact,
    redact_failure,
    redact_together,
    redact_within,
)
from pytest_flakedetect.redaction.options import (
    REFERENCE,
    SETS_INI,
    VARIABLE_PREFIX,
    learn_options,
    options_with_references,
    with_references,
)

__all__ = [
    "MOST_WORTH_READING",
    "REFERENCE",
    "SETS_INI",
    "VARIABLE_PREFIX",
    "learn_environment",
    "learn_later",
    "learn_options",
    "learn_value",
    "options_with_references",
    "redact",
    "redact_failure",
    "redact_together",
    "redact_within",
    "with_references",
]
