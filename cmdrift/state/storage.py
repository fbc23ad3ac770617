"""The method's parts are dataclasses and named tuples. This turns them to plain data and back."""

from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np

Part = TypeVar("Part")


@cache
def _stored_fields(kind: Any) -> dict[str, Any]:
    if is_dataclass(kind):
        hints = get_type_hints(kind)
        return {field.name: hints[field.name] for field in fields(kind) if field.init}
    return get_type_hints(kind) if hasattr(kind, "_fields") else {}


def state_of(part: Any) -> Any:
    """Plain data that shares no memory with `part`."""
    if isinstance(part, np.ndarray):
        return part.copy()
    if isinstance(part, list):
        return [state_of(item) for item in part]
    kind: Any = type(part)
    if names := _stored_fields(kind):
        return {name: state_of(getattr(part, name)) for name in names}
    return part


def restored(kind: type[Part], state: Any) -> Part:
    """The reverse of `state_of`."""
    return cast(Part, _restored(kind, state))


def _restored(kind: Any, state: Any) -> Any:
    if state is None or isinstance(state, np.ndarray):
        return state_of(state)
    if isinstance(kind, UnionType):
        return _restored(get_args(kind)[0], state)
    if get_origin(kind) is list:
        return [_restored(get_args(kind)[0], item) for item in state]
    if names := _stored_fields(kind):
        return kind(**{name: _restored(hint, state[name]) for name, hint in names.items()})
    return state


def copy_of(part: Part) -> Part:
    """A deep copy, quicker than the standard library's."""
    item: Any = part
    kind: Any = type(part)
    if isinstance(part, np.ndarray):
        item = part.copy()
    elif isinstance(part, tuple):
        item = kind._make(map(copy_of, part))
    elif hasattr(part, "__dict__"):
        item = kind(*map(copy_of, vars(part).values()))
    return cast(Part, item)
