"""What `cmdrift select` was asked, completed by what the replay or the regions tell."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cmdrift.selection.catalog import Catalog
from cmdrift.selection.onsets import Onset
from cmdrift_worker.errors import UserError
from cmdrift_worker.replay.replayed_input import (
    FILE_SETTINGS,
    KEPT_SETTINGS,
    ReplayedInput,
    absolute,
)
from cmdrift_worker.settings.options import ALL_SETTINGS, Chosen, convert
from cmdrift_worker.settings.replay import Point, Selection, milliseconds


@dataclass(frozen=True)
class Request:
    file: str | None
    selection: Selection  # of a topic
    regions: Path | None  # None for the workers' topic
    episode: str | None
    is_training_set: bool
    streams: tuple[str, ...]  # of a training set
    labels: str | None
    onset: Point | None
    refits: bool
    out: Path | None
    out_topic: str | None
    chosen: Chosen

    def given_onset(self) -> Onset | None:
        if isinstance(self.onset, datetime):
            return Onset(milliseconds(self.onset))
        return None if self.onset is None else Onset(last_before=self.onset - 1)

    def labels_file(self, replayed: ReplayedInput) -> str | None:
        """The replay's labels are of its own file. Another's records would all get the default."""
        if self.labels or "labels_topic" in self.chosen:
            return self.labels
        is_replayed = self.file not in (None, "-") and absolute(self.file) == replayed.file
        if is_replayed and replayed.labels and Path(replayed.labels).exists():
            return replayed.labels
        return None

    def is_same_clock(self, replayed: ReplayedInput, settings: Chosen) -> bool:
        """Whether the records' times are those that the onsets' are of."""
        if self.regions is None:
            return self.file is None
        if self.file:
            return bool(replayed.file or replayed.settings.get("time"))
        return bool(settings.get("time")) or settings["topic"] == replayed.topic

    def settings(
        self, replayed: ReplayedInput, catalog: Catalog, needs_score: bool, stream_by: str | None
    ) -> Chosen:
        """Those that were given, over the replay's. `stream_by` is the workers', if it is known."""
        names = {*KEPT_SETTINGS} - (set() if needs_score else {"score"})
        if self.file:
            names = names - {"labels_topic", "stream_by"} | {"stream_column"}
            if replayed.file and Path(replayed.file).suffixes == Path(self.file).suffixes:
                names |= {*FILE_SETTINGS}
        inherited = {
            name: value if name == "default_label" else convert(ALL_SETTINGS[name], value, name)
            for name, value in replayed.settings.items()
            if name in names
        }
        if self.file:
            # A worker's settings may be at hand, but a file has no keys or partitions.
            return inherited | self.chosen | {"stream_by": None}
        if not stream_by and (catalog.is_by_key or catalog.streams - {"0"}):
            stream_by = "key" if catalog.is_by_key else "partition"
        settings = {"topic": replayed.topic, "stream_by": stream_by} | inherited | self.chosen
        if not settings["topic"]:
            raise UserError("Give a FILE, or --brokers and --topic.")
        return settings
