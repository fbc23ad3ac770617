"""A checkpoint names its release, counts repeats, and says what former owners may have sent."""

from typing import Any


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    if "epoch" in state:  # the commit record
        relays = {"stream_by": "partition", "shards": 0, "labels_id": "", "relay_offsets": {}}
        return state | {"release": "", "revision": 0, "is_final": False} | relays
    if "settings" in state:  # the snapshot's header
        revision = {"number": 0, "announced": [], "episodes": {}}
        return state | {"revision": revision, "unsent": [], "topology": [[], 1, 0, 1, False]}
    if "counts" in state:  # the partition's totals
        counts = state["counts"] | {"repeats": 0, "left_out": {}}
        counts |= {"labels": 0, "joined": 0, "defaulted": 0, "forwarded": 0}
        return state | {"counts": counts, "join": None}
    return state | {"input": "source"}  # a block of the journal
