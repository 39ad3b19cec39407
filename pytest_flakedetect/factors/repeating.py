"""Run a test's body once more, without a report, as a sweep of seeds or dates does."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def error_of(item: pytest.Item, run: Callable[[], None]) -> BaseException | None:
    try:
        run()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return error
    errors = vars(item).pop("_excinfo", None)  # where pytest keeps a TestCase's
    return errors[0].value if errors else None
