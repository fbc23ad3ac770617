"""Joins the messages that a large region is spread over."""

from msgspec.structs import replace

from cmdrift.results import Region


class RegionParts:
    """Takes messages in any order. A duplicate does no harm."""

    def __init__(self) -> None:
        self.incomplete: dict[tuple[str, int], dict[int, Region]] = {}

    def add(self, part: Region) -> Region | None:
        """The whole region, once its last part has come."""
        if part.parts == 1:
            return part
        name = part.id.removesuffix(f".{part.part}")
        found = self.incomplete.setdefault((name, part.parts), {})
        found[part.part] = part
        if len(found) < part.parts:
            return None
        del self.incomplete[name, part.parts]
        parts = [found[number] for number in sorted(found)]
        ids = {
            field: [each for part in parts for each in getattr(part, field)]
            for field in ("previous_ids", "current_ids", "conflict_ids")
        }
        definition = b"".join(part.definition for part in parts)
        return replace(parts[0], id=name, parts=1, definition=definition, **ids)
