"""Carries an engine over to fewer columns, by learning its stored rows again."""

from dataclasses import replace

from cmdrift.detectors.statistics.memory import CLASS, FEATURES, LEVEL, Scored
from cmdrift.detectors.statistics.scan import recent_rows
from cmdrift.engine.loop import Engine, EngineState
from cmdrift.numeric.neighbors import Points, as_columns
from cmdrift.state.storage import copy_of


def refitted(engine: Engine, columns: list[int]) -> Engine:
    """The windows, the sample, the open episode and the counters stay. Detectors start afresh."""
    config, old, episode = engine.config, engine.parts.predictor, engine.parts.episode
    _, values, labels = engine.stored_rows()
    values, history, warmup = values[:, columns], old.history, min(config.warmup, len(labels))

    pause = max(old.concept_start - history.first, warmup)
    trainer = Engine(replace(config, detectors=(), warmup=warmup), values[:warmup])
    trainer.widen(len(columns), old.classes)
    trainer.learn(values[:pause], labels[:pause])
    new = trainer.parts.predictor
    if old.concept_start > history.first:
        trainer.start_concept(old.concept_start - history.first)
    trainer.learn(values[pause:], labels[pause:])
    shift = old.origin[columns] - new.origin

    def rescored(rows: Scored) -> Scored:
        kept = rows.columns[[CLASS, LEVEL, *(FEATURES + column for column in columns)]]
        kept[FEATURES:] += shift[:, None]
        return rows._replace(columns=kept)

    def narrowed(points: Points) -> Points:
        return Points(as_columns(points.columns[columns].T + shift), points.labels)

    predictor = replace(
        new,
        history=replace(history, buffer=narrowed(history.buffer)),
        sample=replace(old.sample, points=narrowed(old.sample.points)),
        concept_start=old.concept_start,
    )
    if episode:
        episode.previous = rescored(episode.previous)
    progress = replace(engine.parts.progress, published_at=0)  # so the next update is overdue
    parts = EngineState(predictor, engine.parts.monitor, progress, episode)
    latest = parts.monitor.scan.memory.between(0, history.end, recent_rows(config))
    parts.rebuild_scan(rescored(latest), config)
    parts.monitor.start_afresh(config, predictor)
    if episode and parts.monitor.paper:
        episode.alarm = episode.alarm._replace(test=copy_of(parts.monitor.paper.test))
    return Engine(config, parts)
