"""Carries an engine over to other columns or fewer classes, by learning its stored rows again."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.memory import Memory, Scored
from cmdrift.detectors.statistics.scan import SegmentScan, recent_rows
from cmdrift.engine.loop import Engine, EngineState, rows_held
from cmdrift.features.recode import Recoding
from cmdrift.learners.forecast import prepared
from cmdrift.learners.predictor import TRAINING_ROWS, Predictor
from cmdrift.learners.sample import Sample, Standing
from cmdrift.numeric.arrays import Floats, Ints, Rows, Singles
from cmdrift.numeric.history import History
from cmdrift.numeric.neighbors import Points, as_columns
from cmdrift.state.storage import copy_of

_PARTS = 8  # so that very wide rows are never all in double precision at once


def held_codes(engine: Engine) -> Ints:
    """The classes of the latest rows, and of those that an open episode looks at."""
    history, episode = engine.parts.predictor.history, engine.parts.episode
    codes = history.buffer.labels[: history.end - history.first][-rows_held(engine.config) :]
    if not episode:
        return codes
    memory = engine.parts.monitor.scan.memory
    since = slice(memory.place(episode.alarm.onset), memory.place(history.end - len(codes)))
    return np.concatenate([episode.previous.labels, memory.rows.labels[since], codes])


class _Recoder(NamedTuple):
    recoding: Recoding
    origin: Floats  # the former

    def rows(self, columns: Singles, labels: Ints, positions: Ints) -> Rows:
        """Those of the classes that stay, in the new columns and codes."""
        codes = self.recoding.codes(labels)
        kept = np.flatnonzero(codes >= 0)
        parts = (columns[:, part].T + self.origin for part in np.array_split(kept, _PARTS))
        return Rows(positions[kept], np.vstack(list(map(self.recoding.values, parts))), codes[kept])

    def of_scored(self, rows: Scored) -> Rows:
        return self.rows(rows.features, rows.labels.astype(np.int64), rows.positions)


def refitted(engine: Engine, recoding: Recoding) -> Engine:
    """The windows, the sample, the open episode and the counters stay.

    The reference model learns the same rows again, so its errors do not rise for the recoding.
    No class among the `held_codes` may go.
    """
    config, old, episode = engine.config, engine.parts.predictor, engine.parts.episode
    monitor, end, recoder = engine.parts.monitor, engine.position, _Recoder(recoding, old.origin)
    first = max(old.history.first, end - rows_held(config))
    history = recoder.rows(*old.history.between(first, end), np.arange(first, end))
    remembered = recoder.of_scored(monitor.scan.memory.between(0, end))
    # Only the latest rows follow each other without a gap.
    is_latest = remembered.positions == np.arange(end - len(remembered.labels), end)
    is_latest &= remembered.positions >= end - recent_rows(config)
    latest, older = (
        Rows._make(part[flags] for part in remembered) for flags in (is_latest, ~is_latest)
    )

    has_more = config.learner == "committee" and len(latest.labels) > len(history.labels)
    new = _trained(latest if has_more else history, old.concept_start, recoding, config)
    predictor = replace(
        new,
        history=History(_points(history, new), first, end),
        sample=_sample(old, recoder, new),
        concept_start=old.concept_start,
    )

    earlier, detectors = monitor.scan.tracks, monitor.detectors
    scan = SegmentScan.replayed(_scored(latest, new), old.concept_start, new.classes, config)
    # Errors that have had their alarm must not raise another.
    scan.tracks.floors[:], scan.tracks.alarmed[:] = earlier.floors, earlier.alarmed
    pairs: Iterable[Any] = zip(_scored(older, new), scan.memory.rows, strict=True)
    rows = Scored._make(np.concatenate(pair, axis=-1) for pair in pairs)
    scan.memory, monitor.scan = Memory(rows, len(remembered.labels)), scan
    if recoding.revised:  # earlier rows may lack the field, which would look like new territory
        monitor.last_change = end
    monitor.start_afresh(config, predictor)
    for name, detector in monitor.detectors.items():
        detector.scores = detectors[name].scores

    if episode:
        episode.previous = _scored(recoder.of_scored(episode.previous), new)
        episode.retrain(config, scan)
        if monitor.paper:
            episode.alarm = episode.alarm._replace(test=copy_of(monitor.paper.test))
        if not (episode.confirmed or monitor.suspended_until):
            # Its segment was just fitted to the rows so far, so only later ones can confirm it.
            episode.tried_from = episode.checked = end
            episode.backing = 0.0
            episode.deadline = max(episode.deadline, end + config.window // 2)
    progress = replace(engine.parts.progress, published_at=0)  # so the next update is overdue
    return Engine(config, EngineState(predictor, monitor, progress, episode))


def _trained(rows: Rows, concept_start: int, recoding: Recoding, config: Config) -> Predictor:
    (first, *_), values, labels = rows
    warmup, onset = min(config.warmup, len(labels)), concept_start - int(first)
    trainer = Engine(replace(config, detectors=(), warmup=warmup), values[-TRAINING_ROWS:])
    trainer.widen(recoding.width, len(recoding.classes))
    pause = max(onset, warmup)
    trainer.learn(values[:pause], labels[:pause])
    if onset > 0:
        trainer.start_concept(onset)
    trainer.learn(values[pause:], labels[pause:])
    return trainer.parts.predictor


def _sample(old: Predictor, recoder: _Recoder, new: Predictor) -> Sample:
    (columns, labels), standing = old.sample.points, old.sample.standing
    places = np.flatnonzero(~recoder.recoding.hides_gaps(columns.T + old.origin))
    rows = recoder.rows(columns[:, places], labels[places], places)
    return Sample(_points(rows, new), Standing._make(part[rows.positions] for part in standing))


def _points(rows: Rows, new: Predictor) -> Points:
    filled = prepared(np.ascontiguousarray(rows.values), new.origin, new.scaling.center)
    return Points(filled.T.copy(), rows.labels)


def _scored(rows: Rows, new: Predictor) -> Scored:
    points = Points(as_columns(rows.values - new.origin), rows.labels)
    return Scored.of(points, 0)._replace(positions=rows.positions)
