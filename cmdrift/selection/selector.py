"""Says of each record whether it is in an episode's region, or a change has made it stale."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cmdrift.features.classes import Classes
from cmdrift.features.values import Problem, quoted
from cmdrift.numeric.arrays import Flags, Floats
from cmdrift.numeric.neighbors import Points
from cmdrift.region_filter import RegionFilter
from cmdrift.selection.catalog import is_confirmed_change
from cmdrift.selection.errors import SelectionError, UnknownOnset, UnknownStreams
from cmdrift.selection.nearest import Nearest
from cmdrift.selection.onsets import Onset
from cmdrift.selection.refit import FEWEST_ROWS, Refit
from cmdrift.selection.streams import ONLY_STREAM, by_stream
from cmdrift.selection.survey import Survey
from cmdrift.stream.records import Records

MOST_ROWS = 20_000  # on each side of an onset
MOST_VALUES = 2_000_000  # of all such rows
MOST_CLASSES = 256
UNDONE = 1 / 3  # of a change's own size: labels that are nearer to the old ones are those again


@dataclass(eq=False)
class Episode:
    filter: RegionFilter
    onset: Onset
    is_applied: bool  # or else its onset only bounds the rows that its neighbours are refitted on
    refitted_on: int = 0  # rows; 0 if its region is as it was reported
    # Earlier episodes, or itself: the rows that led up to those have the present labels here.
    spared: list["Episode"] = field(default_factory=list)

    @property
    def has_classes(self) -> bool:
        region = self.filter.region
        return region.kind == "change" and all(rule.mean is None for rule in region.rules)


class Marks(NamedTuple):
    chosen: Flags  # inside the region, or else stale
    distances: Floats  # from the onset, as in `Onset`
    problems: dict[int, Problem]  # by row, for those of which it can't be told

    def sides(self) -> list[str]:
        """Of the chosen records."""
        distances = self.distances[self.chosen]
        return list(
            np.select([distances < 0, distances > 0], ["before", "after"], "unknown").tolist()
        )


class Selector:
    def __init__(
        self,
        regions: list[RegionFilter],
        survey: Survey,
        wanted: str | None,
        is_same_clock: bool = True,
        trusts_ids: bool = True,
        onset: Onset | None = None,
    ) -> None:
        """Applies the `wanted` episode, from `onset` if that is given, or else all the regions.

        Raises SelectionError if one can't be applied to the surveyed records.
        """
        self.streams: dict[str, list[Episode]] = {}
        for each in regions:
            name, stream = each.region.episode, each.region.stream
            is_applied = wanted in (None, name)
            if stream != ONLY_STREAM and not survey.has_streams:
                raise UnknownStreams(f"{name} is of one of several streams, {quoted(stream)}")
            if not survey.has_records(each):
                if wanted:
                    raise SelectionError(
                        f"no record is of the stream of {wanted}, {quoted(stream)}"
                    )
                continue
            if is_applied:
                survey.check_fields(each)
            try:
                place = (name == wanted and onset) or survey.onset(each, is_same_clock, trusts_ids)
            except UnknownOnset:
                if is_applied:
                    raise
                continue
            self.streams.setdefault(stream, []).append(Episode(each, place, is_applied))
        self.applied = [e for episodes in self.streams.values() for e in episodes if e.is_applied]

    def check_changes(self) -> None:
        for region in (each.filter.region for each in self.applied):
            if region.kind != "change":
                raise SelectionError(
                    f"{region.episode} changed no labels, so it made no row stale; "
                    "leave the episode out"
                )

    def refit(self, labelled: Iterable[Records]) -> None:
        """Fit each change's region again, on the rows between its onset and its neighbours'."""
        changes = [each for each in self.applied if each.has_classes]
        values = 2 * sum(each.filter.width for each in changes)
        if not changes or (size := min(MOST_VALUES // values, MOST_ROWS)) < FEWEST_ROWS:
            return
        sides = {each: (Nearest(size), Nearest(size)) for each in changes}
        for records in labelled:
            for stream, rows in by_stream(records).items():
                if episodes := self.streams.get(stream):
                    _sample(episodes, records.take(rows), sides)
        for episodes in self.streams.values():
            samples = {e: (sides[e][0].rows(), sides[e][1].rows()) for e in episodes if e in sides}
            _refit(samples)

    def inside(self, records: Records) -> Marks:
        """For the wanted episode. Records of other streams are outside."""
        [episode], marks = self.applied, _no_marks(records)
        if rows := by_stream(records).get(episode.filter.region.stream):
            own = records.take(rows)
            marks.chosen[rows], problems = episode.filter.judge(own)
            marks.distances[rows] = episode.onset.distances(own)
            marks.problems.update((rows[at], problem) for at, problem in problems.items())
        return marks

    def stale(self, records: Records) -> Marks:
        """Rows in a change's region that are not known to be after its onset."""
        marks = _no_marks(records)
        for stream, rows in by_stream(records).items():
            episodes = [each for each in self.streams.get(stream, ()) if each.is_applied]
            own, places = records.take(rows if episodes else []), np.array(rows)
            is_past = [each.onset.distances(own) > 0 for each in episodes]
            next_change = np.sum(is_past, axis=0, dtype=np.int64)
            for episode, is_after in zip(episodes, is_past, strict=True):
                is_spared = np.isin(next_change, list(map(episodes.index, episode.spared)))
                earlier = np.flatnonzero(~(is_after | is_spared | marks.chosen[places]))
                if len(earlier):
                    inside, problems = episode.filter.judge(own.take(earlier.tolist()))
                    marks.chosen[places[earlier[inside]]] = True
                    marks.problems.update((rows[earlier[at]], why) for at, why in problems.items())
        return marks


def _no_marks(records: Records) -> Marks:
    return Marks(np.zeros(len(records.ids), np.bool_), np.full(len(records.ids), np.nan), {})


def _sample(
    episodes: list[Episode], records: Records, sides: dict[Episode, tuple[Nearest, Nearest]]
) -> None:
    distances = {each: each.onset.distances(records) for each in episodes}
    for at, episode in enumerate(episodes):
        if episode in sides:
            is_between = np.ones(len(records.ids), np.bool_)
            for side, others in (1, episodes[:at]), (-1, episodes[at + 1 :]):
                for other in others:
                    if is_confirmed_change(other.filter.region):
                        is_between &= side * distances[other] > 0
            for side, nearest in zip((-1, 1), sides[episode], strict=True):
                nearest.add(records, np.where(is_between, side * distances[episode], 0))


def _refit(samples: dict[Episode, tuple[Records, Records]]) -> None:
    """Of one stream's changes, in their order. Also finds the changes that later ones undid."""
    classes, refits = Classes([], MOST_CLASSES), {}
    for episode, sample in samples.items():
        before, after = (_points(episode, rows, classes) for rows in sample)
        if refit := Refit.of(before, after):
            refits[episode], reported = refit, episode.filter.definition
            episode.filter.definition = refit.improved(reported)
            if episode.filter.definition is not reported:
                episode.refitted_on = len(before.labels) + len(after.labels)
    if len(samples) < 2 or not refits:
        return
    present, sizes = [*samples.values()][-1][1], {}
    for episode, refit in refits.items():
        sides = refit.before, refit.after
        old, new = (episode.filter.definition.contains(rows.columns) for rows in sides)
        sizes[episode] = refit.gap(refit.after, (old, new))
    for at, (earlier, refit) in enumerate(refits.items()):
        readable = [_usable(earlier, rows, classes) for rows in (samples[earlier][0], present)]
        now = _points(earlier, present, classes)
        for later in [*refits][at:]:
            old, new = (later.filter.judge(rows).inside for rows in readable)
            if refit.gap(now, (old, new)) < UNDONE * sizes[later]:
                later.spared.append(earlier)


def _usable(episode: Episode, records: Records, classes: Classes) -> Records:
    """Less the rows that the stream would not have learnt."""
    for label in dict.fromkeys(records.labels):
        if not classes.refusal(label):
            classes.add(label)
    unknown = np.flatnonzero(classes.encode(records.labels) < 0).tolist()
    return records.without({*episode.filter.encode(records.features)[1], *unknown})


def _points(episode: Episode, records: Records, classes: Classes) -> Points:
    records = _usable(episode, records, classes)
    return Points(episode.filter.encode(records.features)[0], classes.encode(records.labels))
