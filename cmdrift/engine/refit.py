"""Carries an engine over to fewer columns, by learning its stored rows again."""

from dataclasses import replace

from cmdrift.detectors.statistics.cusum import SequentialTest
from cmdrift.engine.loop import Engine, EngineState
from cmdrift.engine.monitor import DriftMonitor
from cmdrift.numeric.neighbors import Points, as_columns
from cmdrift.state.storage import copy_of


def refitted(engine: Engine, columns: list[int]) -> Engine:
    """The windows, the sample, the open episode and the counters stay. Detectors start afresh."""
    config, old, episode = engine.config, engine.parts.predictor, engine.parts.episode
    _, values, labels = engine.stored_rows()
    values, history, warmup = values[:, columns], old.history, min(config.warmup, len(labels))

    # Pause where the old concept ends: an episode needs that concept's model as its reference.
    onset = episode.alarm.onset if episode else old.concept_start
    pause = max(onset - history.first, warmup)
    trainer = Engine(replace(config, detectors=(), warmup=warmup), values[:warmup])
    trainer.widen(len(columns), old.classes)
    trainer.learn(values[:pause], labels[:pause])
    test_at_onset, new = copy_of(trainer.parts.monitor.test), trainer.parts.predictor
    if old.concept_start > history.first:
        new.start_concept(old.concept_start - history.first)
    trainer.learn(values[pause:], labels[pause:])

    def narrowed(points: Points) -> Points:
        shift = old.origin[columns] - new.origin
        return Points(as_columns(points.columns[columns].T + shift), points.labels)

    predictor = replace(
        new,
        history=replace(history, buffer=narrowed(history.buffer)),
        sample=replace(old.sample, points=narrowed(old.sample.points)),
        concept_start=old.concept_start,
    )
    monitor = DriftMonitor(SequentialTest.untrained(predictor), engine.parts.monitor.last_change)
    monitor.test.restart(predictor)
    monitor.start_detectors(config, predictor, {})
    if episode:
        episode.previous, episode.alarm.test = narrowed(episode.previous), test_at_onset
        test_at_onset.start_trial()
        since = max(episode.opened, history.first)
        test_at_onset.peak = test_at_onset.rescan(predictor.history, since, history.end)
    progress = replace(engine.parts.progress, published_at=0)  # so the next update is overdue
    return Engine(config, EngineState(predictor, monitor, progress, episode))
