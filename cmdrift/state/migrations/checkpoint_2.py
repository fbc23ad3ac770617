"""A checkpoint names its release, counts repeats, and says what former owners may have sent."""

from typing import Any


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    if "epoch" in state:  # the commit record
        return state | {"release": "", "revision": 0, "is_final": False}
    if "settings" in state:  # the snapshot's header
        return state | {"revision": {"number": 0, "announced": [], "episodes": {}}, "unsent": []}
    if "counts" in state:  # the partition's totals
        return state | {"counts": state["counts"] | {"repeats": 0}}
    return state
