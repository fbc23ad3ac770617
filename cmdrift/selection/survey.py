"""A first pass over the records: which streams and fields they have, and where each onset lies."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from cmdrift.features.infer import in_order, listed
from cmdrift.features.rows import Block, Features, named, present, row_at
from cmdrift.features.values import quoted
from cmdrift.region_filter import RegionFilter
from cmdrift.results import NO_TIME
from cmdrift.selection.errors import SelectionError
from cmdrift.selection.onsets import Onset, Sighting, are_named_records, named_ids, place_onset
from cmdrift.selection.streams import by_stream
from cmdrift.stream.records import Records


class _Search:
    """For one region, among its stream's records."""

    def __init__(self, region: RegionFilter) -> None:
        self.filter, self.lacking = region, region.fields
        self.has_records = self.has_times = False
        self.sightings: dict[str, Sighting] = {}
        self._wanted = {name for side in named_ids(region.region) for name in side}
        self._contents: dict[str, int] = {}

    def add(self, records: Records, ids: Sequence[str | None]) -> None:
        self.has_records = True
        self.has_times = self.has_times or any(time != NO_TIME for time in records.times or ())
        if self.lacking:
            self.lacking -= self.filter.scores if records.scores else set()
            self.lacking -= _names(records.features)
        if self._wanted.isdisjoint(ids):
            return
        rows = [at for at, name in enumerate(ids) if name in self._wanted]
        for at, is_inside in zip(rows, self.filter.judge(records.take(rows)).inside, strict=True):
            name = str(ids[at])
            time = records.times[at] if records.times else NO_TIME
            content = hash(frozenset(present(row_at(records.features, at)).items()))
            if self._contents.setdefault(name, content) == content:
                self.sightings.setdefault(name, Sighting(time, records.order[at], is_inside))
            else:  # An ID that several records share marks no place.
                self.sightings.pop(name, None)
                self._wanted.discard(name)


def _names(features: Features) -> set[str]:
    if isinstance(features, Block):
        return set(features.names)
    return set().union(*map(named, features))


class Survey:
    """The records' `order` must number them, across all chunks."""

    def __init__(self, regions: Iterable[RegionFilter]) -> None:
        self._searches = {each: _Search(each) for each in regions}
        self._of_stream: defaultdict[str, list[_Search]] = defaultdict(list)
        for region, search in self._searches.items():
            self._of_stream[region.region.stream].append(search)
        self.has_streams = False

    def add(self, records: Records, ids: Sequence[str | None]) -> None:
        """`ids` are those that the regions may know the records by."""
        self.has_streams |= bool(records.streams)
        for stream, rows in by_stream(records).items():
            if searches := self._of_stream.get(stream):
                own, names = records.take(rows), [ids[at] for at in rows]
                for search in searches:
                    search.add(own, names)

    def has_records(self, region: RegionFilter) -> bool:
        return self._searches[region].has_records

    def check_fields(self, region: RegionFilter) -> None:
        if lacking := self._searches[region].lacking:
            names = listed(list(map(quoted, in_order(lacking))))
            raise SelectionError(
                f"no record has {names}, which the region of {region.region.episode} goes by"
            )

    def onset(self, region: RegionFilter, is_same_clock: bool, trusts_ids: bool) -> Onset:
        """Raises UnknownOnset."""
        search = self._searches[region]
        is_named = are_named_records(region.region, search.sightings, trusts_ids)
        sightings = search.sightings if is_named else {}
        return place_onset(region.region, sightings, search.has_times, is_same_clock)
