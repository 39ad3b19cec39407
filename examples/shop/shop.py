"""A tiny shop. Its tests are flaky on purpose, each in another way."""

import random
from datetime import date, datetime, timezone

settings = {"currency": "USD"}


def price_tag(amount: int) -> str:
    return f"{amount} {settings['currency']}"


def allergens(*recipes: list[str]) -> str:
    return ", ".join({name for recipe in recipes for name in recipe})


def voucher_code() -> str:
    return str(random.randrange(1_500))


def warranty_ends() -> date:
    today = datetime.now(timezone.utc).date()
    return today.replace(year=today.year + 1)
