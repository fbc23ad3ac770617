"""What the report knows of the faults that were found in arriving records."""

from dataclasses import dataclass

from msgspec.structs import replace

from cmdrift.results import Event, Region
from cmdrift_worker.text import when

MOST_WITH_IDS = 60  # of a partition


@dataclass
class InputFault:
    first: Event  # the one that opened it, unless that came before the range
    last: Event
    region: Region  # the latest

    @property
    def began(self) -> str:
        time = when(self.first.onset_time or -1)
        record = f"record {self.first.onset:,}"
        return f"Around {time} ({record})" if time else f"Around {record}"

    @property
    def delay(self) -> int | None:
        """In records."""
        return self.first.position - self.first.onset if self.first.status == "opened" else None


class InputFaults:
    def __init__(self) -> None:
        self.by_episode: dict[str, InputFault] = {}

    def add(self, events: list[Event], regions: list[Region]) -> None:
        """Each event of arriving records has its region."""
        faults = self.by_episode
        events = [event for event in events if event.basis == "arrivals"]
        regions = [region for region in regions if region.basis == "arrivals"]
        for event, region in zip(events, regions, strict=True):
            if len(faults) > MOST_WITH_IDS:
                region = replace(region, previous_ids=[], current_ids=[])
            fault = faults.setdefault(event.episode, InputFault(event, event, region))
            fault.last, fault.region = event, region
