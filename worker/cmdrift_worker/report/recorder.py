"""Keeps what the report needs of one partition's outputs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.scan import UNTRAINED_ROWS
from cmdrift.engine.alarms import FEWEST_EARLIER
from cmdrift.numeric.arrays import Floats
from cmdrift.performance.rows import ScoredRun
from cmdrift.regression.errors import TERMS, terms_of
from cmdrift.results import NO_TIME, Event, Label, Notice, Predictions, Region
from cmdrift.stream.output import RegionView
from cmdrift_worker.processing.outputs import DeadLetter, Outputs
from cmdrift_worker.report.episodes import Detail, Episode, StreamHistory, one_for_each_drift
from cmdrift_worker.report.score_trace import OverallScores, ScoreTrace
from cmdrift_worker.report.trace import Place, Trace
from cmdrift_worker.report.windows import WindowPoints

MOST_DETAILS = 60
MOST_EXAMPLES = 3
MOST_NOTICES = 1000
MOST_NAMES = 100_000  # of streams; keys that name entities have no bound
_MOST_EVICTED = 1000  # histories without an episode


@dataclass
class Recording:
    histories: list[StreamHistory] = field(default_factory=list)
    faults: list[Episode] = field(default_factory=list)  # the episodes of arriving records
    streams: dict[str, bool] = field(default_factory=dict)  # whether each could be judged
    rows: int = 0  # that were learnt
    judged_rows: int = 0
    times: list[int] = field(default_factory=list)  # the first record's and the last's
    tally: Counter[tuple[Label | None, int]] = field(default_factory=Counter)  # by label and mark
    error_totals: Floats = field(default_factory=lambda: np.zeros(TERMS))  # of numeric targets
    causes: Counter[str] = field(default_factory=Counter)  # of dead letters
    examples: list[DeadLetter] = field(default_factory=list)  # the first few of each cause
    notices: list[Notice] = field(default_factory=list)
    scores: OverallScores = field(default_factory=OverallScores)


def blind_rows(config: Config) -> int:
    """A change within a stream's first rows has no past to show against."""
    least = UNTRAINED_ROWS + FEWEST_EARLIER
    is_sequential = "sequential" in config.detectors and not config.is_paper
    return least if is_sequential else max(least, config.window)


class Recorder:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._recording = Recording()
        self._histories: defaultdict[str, list[StreamHistory]] = defaultdict(list)
        self._evicted: list[StreamHistory] = []
        self._room_for_calm = _MOST_EVICTED
        self._open: dict[str, Event] = {}  # each episode's first
        self._detailed: list[tuple[int, float, str, Episode]] = []  # a heap

    def add(self, outputs: Outputs, live_streams: Container[str]) -> None:
        for run in outputs.predictions:
            self._note(run)
        labelled = [run for run in outputs.predictions if run.labels[0] is not None]
        traces = {self._follow(run, outputs.partition) for run in labelled}
        for stream, reading in outputs.readings:
            if reading.position < (trace := self._histories[stream][-1].trace).end.row:
                trace.add_reading(reading)
        for scored in outputs.scored:
            self._add_scores(scored)
        for event in outputs.events:
            self._open.setdefault(event.episode, event)
        self._settle(outputs, is_open=False)
        for trace in traces:
            trace.thin()
        for stream in outputs.evicted:
            self._forget(stream, stream in live_streams)
        self._add_letters(outputs.dead_letters)
        self.add_notices(outputs.notices)

    def add_notices(self, notices: list[Notice]) -> None:
        self._recording.notices += notices[: MOST_NOTICES - len(self._recording.notices)]

    def finish(self, closing: Outputs) -> Recording:
        """`closing` ends the episodes that are still open."""
        self._settle(closing, is_open=True)
        live = [history for histories in self._histories.values() for history in histories]
        for history in live:
            self._end(history)
        self._recording.histories = sorted(self._evicted + live, key=lambda history: history.key)
        return self._recording

    def _note(self, run: Predictions) -> None:
        self._name(run.stream)
        ends = [run.times[0], run.times[-1]] if run.times else []
        if times := [time for time in self._recording.times + ends if time != NO_TIME]:
            self._recording.times = [min(times), max(times)]

    def _name(self, stream: str) -> None:
        if len(self._recording.streams) < MOST_NAMES:
            self._recording.streams.setdefault(stream, False)

    def _follow(self, run: Predictions, partition: int) -> Trace:
        histories, row = self._histories[run.stream], run.positions[0] or 0
        if not histories or histories[-1].trace.end.row != row:
            first = Place(row, run.turns[0], run.times[0] if run.times else NO_TIME)
            histories.append(StreamHistory(run.stream, partition, Trace(first)))
        trace = histories[-1].trace
        trace.add(run)
        if run.error_terms:  # Numbers would make a tally grow without bound.
            totals = np.vstack([self._recording.error_totals, terms_of(run.error_terms)])
            self._recording.error_totals = totals.cumsum(axis=0)[-1]
            return trace
        tally = Counter(zip(run.labels, run.marks, strict=True))
        trace.tally.update(tally)
        self._recording.tally.update(tally)
        return trace

    def _add_scores(self, run: ScoredRun) -> None:
        """Rows from before the range may be among them."""
        if histories := self._histories.get(run.stream):
            history, trace = histories[-1], histories[-1].trace
            history.scores = history.scores or ScoreTrace(run.classes)
            history.scores.add(rows := run.rows.between(trace.first.row, 2**62))
            self._recording.scores.add(run._replace(rows=rows))

    def _forget(self, stream: str, has_returned: bool) -> None:
        """Evicted streams have no bound, so of those that did not drift keep only the first."""
        histories = self._histories.pop(stream, [])
        if has_returned and histories:
            self._histories[stream].append(histories.pop())
        for history in histories:
            self._end(history)
            self._room_for_calm -= not history.episodes
            if history.episodes or self._room_for_calm >= 0:
                self._evicted.append(history)

    def _end(self, history: StreamHistory) -> None:
        """Work out what needs all of a stream's rows."""
        trace, recording, blind = history.trace, self._recording, blind_rows(self._config)
        history.episodes = one_for_each_drift(history.episodes, self._config.window)
        grave = [episode for episode in history.episodes if episode.calls_for_action]
        for episode in grave:  # The harm outlasts the episode.
            episode.rows = episode.traffic * (trace.end.row - max(episode.onset, trace.first.row))
        tested = trace.end.row - max(trace.first.row, blind) if self._config.detectors else 0
        history.is_judged = tested >= blind or bool(grave)
        recording.rows += trace.rows
        if history.is_judged:
            recording.judged_rows += trace.rows
            recording.streams[history.stream] = True

    def _settle(self, outputs: Outputs, is_open: bool) -> None:
        """Take up the episodes that close."""
        last_events, views = {e.episode: e for e in outputs.events}, iter(outputs.views)
        for region in outputs.regions:
            view = next(views) if region.basis == "learnt" else None
            if region.final and (first := self._open.pop(region.episode, None)):
                episode = _episode(first, last_events[region.episode], region, view, is_open)
                self._keep(episode)
                self._offer_detail(episode, region, view)

    def _keep(self, episode: Episode) -> None:
        histories, turn = self._histories.get(episode.first.stream, []), episode.first.sequence or 0
        if episode.first.basis == "arrivals":
            self._recording.faults.append(episode)
        # There is none if the stream was evicted, and all its rows were in the lead-in.
        elif begun := [history for history in histories if history.trace.first.offset <= turn]:
            begun[-1].episodes.append(episode)

    def _offer_detail(self, episode: Episode, region: Region, view: RegionView | None) -> None:
        """The rows still to come are unknown, so the stream's length so far stands for them."""
        size = episode.traffic * region.position
        heapq.heappush(self._detailed, (episode.gravity, size, episode.id, episode))
        if len(self._detailed) > MOST_DETAILS:
            if (lightest := heapq.heappop(self._detailed)[-1]) is episode:
                return
            lightest.detail = None
        episode.detail = Detail(region, WindowPoints.of(view) if view else None)

    def _add_letters(self, letters: list[DeadLetter]) -> None:
        causes = self._recording.causes
        for letter in letters:
            if letter.stream is not None and letter.cause != "orphan_label":
                self._name(letter.stream)
            causes[letter.cause] += 1
            if causes[letter.cause] <= MOST_EXAMPLES:
                self._recording.examples.append(letter)


def _episode(
    first: Event, last: Event, region: Region, view: RegionView | None, is_open: bool
) -> Episode:
    bare = replace(region, previous_ids=[], current_ids=[], conflict_ids=[], definition=b"")
    episode = Episode(region.episode, first, last, bare, is_open, region.share)
    if view:
        episode.traffic = view.located.traffic
        episode.is_curved = bool(view.located.definition.score or view.located.definition.density)
    if episode.is_curved and episode.traffic < 0.9:  # "Everywhere" is no outline of it.
        bare.rules = [rule for rule in bare.rules if rule.conditions]
    episode.rows = episode.traffic * (last.position + 1 - first.onset)
    return episode
