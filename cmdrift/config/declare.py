"""How a setting is declared: a dataclass field with its help text and bounds."""

from dataclasses import MISSING, field, fields
from typing import Any, Literal, get_args, get_origin

REQUIRED: Any = MISSING


def setting(
    default: Any,
    text: str,
    bounds: tuple[float, float] | None = None,
    *,
    secret: bool = False,
    needs_reset: bool = False,
) -> Any:
    """Declare a setting.

    A secret has no flag, since flags show in the process list. Stored state carries over to a new
    value of any setting but those marked `needs_reset`.
    """
    metadata = {"help": text, "bounds": bounds, "secret": secret, "needs_reset": needs_reset}
    return field(default=default, metadata=metadata, repr=not secret)


def check(group: Any) -> None:
    """Raise ValueError for a setting that is outside its choices or bounds."""
    for declared in fields(group):
        name, bounds = declared.name, declared.metadata.get("bounds")
        value = getattr(group, name)
        if get_origin(declared.type) is Literal and value not in get_args(declared.type):
            choices = ", ".join(get_args(declared.type))
            raise ValueError(f"{name} must be one of {choices}, not {value!r}")
        if not bounds or (value is None and type(None) in get_args(declared.type)):
            continue
        whole = float not in (declared.type, *get_args(declared.type))
        is_number = hasattr(value, "__index__" if whole else "__float__")
        if not (is_number and bounds[0] <= value <= bounds[1]):
            raise ValueError(
                f"{name} must be a {'whole ' * whole}number "
                f"from {bounds[0]:,} to {bounds[1]:,}, not {value!r}"
            )
