"""Read an object's attributes without running any of its code."""

from __future__ import annotations

import threading
import types
from typing import Any

_SLOT_TYPES = (types.GetSetDescriptorType, types.MemberDescriptorType)
mro, class_dict = vars(type)["__mro__"].__get__, vars(type)["__dict__"].__get__
NO_ATTRIBUTES: dict[str, Any] = {}


def namespace(value: object) -> Any:
    """The attributes stored on an object, even where its class fakes `__dict__`."""
    if issubclass(type(value), type):
        return class_dict(value)
    if issubclass(type(value), threading.local):
        return threading.local.__getattribute__(value, "__dict__")  # type: ignore[arg-type]
    for cls in mro(type(value)):
        slot = class_dict(cls).get("__dict__")
        if type(slot) in _SLOT_TYPES:
            found = slot.__get__(value)
            return found if type(found) is dict else NO_ATTRIBUTES
    return NO_ATTRIBUTES
