"""Keeps what the report needs of one partition's outputs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

import numpy as np

from cmdrift.numeric.arrays import Floats
from cmdrift.performance.rows import ScoredRun
from cmdrift.regression.errors import TERMS, terms_of
from cmdrift.results import NO_TIME, Event, Label, Notice, Predictions, Region
from cmdrift.stream.output import RegionView
from cmdrift_worker.processing.outputs import DeadLetter, Outputs
from cmdrift_worker.report.episodes import Detail, Episode, StreamHistory, Weight
from cmdrift_worker.report.input_faults import InputFaults
from cmdrift_worker.report.region_sentence import headline
from cmdrift_worker.report.score_trace import OverallScores, ScoreTrace
from cmdrift_worker.report.trace import Place, Trace
from cmdrift_worker.report.windows import WindowPoints
from cmdrift_worker.text import harm

MOST_DETAILS = 60
MOST_EXAMPLES = 3
MOST_NOTICES = 1000


@dataclass
class Recording:
    histories: list[StreamHistory] = field(default_factory=list)
    tally: Counter[tuple[Label | None, int]] = field(default_factory=Counter)  # by label and mark
    error_totals: Floats = field(default_factory=lambda: np.zeros(TERMS))  # of numeric targets
    causes: Counter[str] = field(default_factory=Counter)  # of dead letters
    examples: list[DeadLetter] = field(default_factory=list)  # the first few of each cause
    notices: list[Notice] = field(default_factory=list)
    scores: OverallScores = field(default_factory=OverallScores)
    faults: InputFaults = field(default_factory=InputFaults)


class Recorder:
    def __init__(self, window: int) -> None:
        self._window = window
        self._recording = Recording()
        self._histories: defaultdict[str, list[StreamHistory]] = defaultdict(list)
        self._open: dict[str, Episode] = {}
        self._provisional: dict[str, tuple[Region, RegionView]] = {}
        self._detailed: list[tuple[Weight, str, Episode]] = []  # a heap

    def add(self, outputs: Outputs, live_streams: Container[str]) -> None:
        labelled = [run for run in outputs.predictions if run.labels[0] is not None]
        traces = {self._follow(run, outputs.partition) for run in labelled}
        for stream, reading in outputs.readings:
            if reading.position < (trace := self._histories[stream][-1].trace).end.row:
                trace.add_reading(reading)
        for scored in outputs.scored:
            self._add_scores(scored)
        self._recording.faults.add(outputs.events, outputs.regions)
        for event in outputs.events:
            if event.basis == "learnt":
                self._add_event(event)
        regions = [region for region in outputs.regions if region.basis == "learnt"]
        for region, view in zip(regions, outputs.views, strict=True):
            if region.episode in self._open:
                self._provisional[region.episode] = region, view
                if region.final:
                    self._settle(region.episode)
        for trace in traces:
            trace.thin()
        for stream in self._histories.keys() & outputs.evicted:
            self._forget(stream, stream in live_streams)
        self._add_letters(outputs.dead_letters)
        self.add_notices(outputs.notices)

    def add_notices(self, notices: list[Notice]) -> None:
        self._recording.notices += notices[: MOST_NOTICES - len(self._recording.notices)]

    def finish(self) -> Recording:
        for episode in list(self._provisional):
            self._settle(episode)
        self._recording.histories = [
            s for _, histories in sorted(self._histories.items()) for s in histories
        ]
        return self._recording

    def _follow(self, run: Predictions, partition: int) -> Trace:
        histories, row = self._histories[run.stream], run.positions[0] or 0
        if not histories or histories[-1].trace.end.row != row:
            first = Place(row, run.turns[0], run.times[0] if run.times else NO_TIME)
            histories.append(StreamHistory(run.stream, partition, Trace(first, self._window)))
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
        """Evicted streams have no bound, so keep only those that drifted."""
        histories = self._histories.pop(stream)
        if kept := [s for s in histories if s.episodes or (has_returned and s is histories[-1])]:
            self._histories[stream] = kept

    def _add_event(self, event: Event) -> None:
        if event.episode not in self._open:
            place = Place(event.position, event.offset or 0, _time(event.time))
            histories = self._histories.get(event.stream, [])
            if not (
                begun := [h for h in histories if h.trace.first.offset <= (event.sequence or 0)]
            ):
                return  # The stream was evicted, and all its rows were in the lead-in.
            history = begun[-1]
            (onset,) = history.trace.places([event.onset])
            onset = onset._replace(timestamp=_time(event.onset_time))
            alarm = place if event.status == "opened" else None
            facts = event.kind, event.detector, event.evidence, event.threshold
            history.episodes.append(Episode(event.episode, *facts, onset, alarm))
            self._open[event.episode] = history.episodes[-1]
        episode = self._open[event.episode]
        episode.kind, episode.confirmed = event.kind, event.confirmed
        if event.harmful:
            episode.harm = harm(event)
        if event.status == "closed":
            episode.closed = event.position

    def _settle(self, name: str) -> None:
        episode, (region, view) = self._open.pop(name), self._provisional.pop(name)
        episode.share = region.share
        episode.headline = headline(region, view, episode.is_harmful_extension)
        if episode.harm and episode.verdict != "unconfirmed":
            episode.headline += f" {episode.harm.capitalize()}."
        if region.user_metrics and (episode.harm or episode.is_real_change):
            text = region.user_metrics.text
            episode.headline += text and f" {text[0].upper()}{text[1:]}."
        heapq.heappush(self._detailed, (episode.weight, name, episode))
        if len(self._detailed) > MOST_DETAILS:
            if (lightest := heapq.heappop(self._detailed)[2]) is episode:
                return
            lightest.detail = None
        episode.detail = Detail(region, WindowPoints.of(view))

    def _add_letters(self, letters: list[DeadLetter]) -> None:
        causes = self._recording.causes
        for letter in letters:
            causes[letter.cause] += 1
            if causes[letter.cause] <= MOST_EXAMPLES:
                self._recording.examples.append(letter)


def _time(time: int | None) -> int:
    return NO_TIME if time is None else time
