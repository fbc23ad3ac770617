"""Keeps IDs unique when records are applied a second time, by another release or other settings.

The first time may have sent other episodes and models under the numbers that come next. So the
partition starts a revision, in which these numbers are a million higher. The processor counts on
as before, and its outputs are renumbered here.
"""

import re
from collections.abc import Container, Iterable

from msgspec import Struct, structs

from cmdrift.results import Event, Region
from cmdrift_worker.processing.outputs import Outputs

STEP = 1_000_000
_NUMBER = re.compile(r"(?<=-[aev])\d+(?=(\.\w+)*$)")  # A digest and a part may follow it.


class Revision(Struct):
    number: int = 0
    # What earlier revisions sent about records that this one has yet to apply, in their order.
    announced: list[Event] = []
    # By an open episode's ID in the processor: its stream, and its ID as published.
    episodes: dict[str, tuple[str, str]] = {}

    def begin(self, announced: Iterable[Event]) -> None:
        """Start the next revision."""
        self.number += 1
        self.announced = list({event.id: event for event in announced}.values())

    def keep_only(self, streams: Container[str]) -> None:
        self.episodes = {name: told for name, told in self.episodes.items() if told[0] in streams}

    def renumber(self, outputs: Outputs, offset: int) -> None:
        """Make fit to publish what came of the records up to `offset`."""
        if not self.number:
            return
        if outputs.events or self.announced:
            self._renumber_episodes(outputs, offset)
        for model in outputs.models:
            model.id, model.version = _raised(model.id, self.number), self.version(model.version)
        # Any revision may have published the version that is now replaced.
        keys, revisions = map(bytes.decode, outputs.obsolete), range(self.number + 1)
        outputs.obsolete = [_raised(key, each).encode() for key in keys for each in revisions]

    def version(self, counted: int) -> int:
        """A model's version as published. 0 is no model."""
        return counted and counted + self.number * STEP

    def _renumber_episodes(self, outputs: Outputs, offset: int) -> None:
        """An episode that was announced and is found again keeps its ID. Others are closed."""
        names, events = {own: name for own, (_, name) in self.episodes.items()}, []
        due = [event for event in self.announced if turn_of(event) <= offset]
        openings = {_place(event): event.episode for event in due if event.status == "opened"}
        repeats = {(event.episode, event.status, event.position) for event in due}
        for event in outputs.events:
            if event.status == "opened":
                name = openings.pop(_place(event), None) or _raised(event.episode, self.number)
                names[event.episode] = name
                self.episodes[event.episode] = event.stream, name
            elif event.status == "closed":
                self.episodes.pop(event.episode, None)
            self._rename(event, names)
            if (event.episode, event.status, event.position) not in repeats:
                events.append(event)
        for region in outputs.regions:
            self._rename(region, names)
        latest = {event.episode: event for event in self.announced}
        lost = [latest[name] for name in openings.values() if latest[name].status != "closed"]
        outputs.events = [*map(self._closing, lost), *events]
        self.announced = [event for event in self.announced if turn_of(event) > offset]

    def _rename(self, output: Event | Region, names: dict[str, str]) -> None:
        name = names.get(output.episode, output.episode)
        # An earlier revision may have used the plain ID for an episode that it opened.
        suffix = "" if name == _raised(output.episode, self.number) else f"-r{self.number}"
        output.id, output.episode = name + output.id.removeprefix(output.episode) + suffix, name

    def _closing(self, last: Event) -> Event:
        return structs.replace(last, id=f"{last.episode}-closed-r{self.number}", status="closed")


def turn_of(event: Event) -> int:
    """Those that release 0.1.0 sent have only an offset."""
    return (event.offset or 0) if event.sequence is None else event.sequence


def _raised(name: str, revision: int) -> str:
    return _NUMBER.sub(lambda found: str(int(found[0]) + revision * STEP), name, count=1)


def _place(event: Event) -> tuple[str, int, str, int | None]:
    """Several faults of the inputs may open at one record, each with its own onset."""
    return (
        event.stream,
        event.position,
        event.kind,
        event.onset if event.basis == "arrivals" else None,
    )
