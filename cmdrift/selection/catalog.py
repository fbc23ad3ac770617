"""The latest region of each episode, out of the messages that tell of them."""

from cmdrift.features.infer import listed
from cmdrift.features.values import quoted
from cmdrift.region_filter import RegionFilter
from cmdrift.results import Region
from cmdrift.selection.errors import SelectionError
from cmdrift.stream.region_parts import RegionParts

_MOST_LISTED = 30


def is_confirmed_change(region: Region) -> bool:
    return region.kind == "change" and region.confirmed


class Catalog:
    """Keeps the regions of the `wanted` episode and of confirmed changes. Others are only named."""

    def __init__(self, wanted: str | None) -> None:
        self.wanted, self._parts = wanted, RegionParts()
        self._regions: dict[str, Region] = {}
        self._is_change: dict[str, bool] = {}  # of every episode: whether it is a confirmed change
        self.streams: set[str] = set()
        self.is_by_key = False  # whether some stream is not named after its partition

    def add(self, part: Region) -> None:
        if (region := self._parts.add(part)) is None:
            return
        name, is_change = region.episode, is_confirmed_change(region)
        self._is_change[name] = is_change or self._is_change.get(name, False)
        self.streams.add(region.stream)
        self.is_by_key |= f"-p{region.stream}-" not in name
        known = self._regions.get(name, region)
        is_latest = (region.final, region.position) >= (known.final, known.position)
        if is_latest and (is_change or name == self.wanted):
            self._regions[name] = region

    def filters(self) -> list[RegionFilter]:
        """Those of the wanted episode's stream, or else of all, in the order of their onsets."""
        regions = list(self._regions.values())
        if self.wanted:
            if self.wanted not in self._regions:
                raise SelectionError(self._unknown(self.wanted))
            regions = [r for r in regions if r.stream == self._regions[self.wanted].stream]
        regions.sort(key=lambda region: (region.onset_time or 0, region.onset or 0))
        return list(map(RegionFilter, regions))

    def _unknown(self, name: str) -> str:
        if any(parts.startswith(f"{name}-") for parts, _ in self._parts.incomplete):
            return f"some parts of the region of {name} are missing"
        text = f"there is no episode {quoted(name)}"
        for title, is_change in ("The confirmed changes", True), ("The other episodes", False):
            if names := [n for n in reversed(self._is_change) if self._is_change[n] == is_change]:
                text += f". {title}, latest first: {listed(names, _MOST_LISTED)}"
        return text if self._is_change else f"{text}, nor any other"
