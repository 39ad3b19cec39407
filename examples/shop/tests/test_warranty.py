import shop


def test_warranty_ends_after_launch():
    assert shop.warranty_ends().year > 2020
