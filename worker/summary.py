"""What a replay came to: summary.json."""

from typing import Self

from msgspec import Struct

from cmdrift.features.infer import Field
from cmdrift.ledger import Score
from cmdrift.results import Label, Notice
from worker.stream import Stream


class StreamSummary(Struct, kw_only=True):
    stream: str
    rows: int
    accuracy: float | None
    user_accuracy: float | None
    model_version: int
    missing_values: int
    labels: list[Label]
    schema: list[Field]

    @classmethod
    def of(cls, stream: Stream, score: Score) -> Self:
        status, intake = stream.status(), stream.course.intake
        return cls(
            stream=stream.origin.stream,
            rows=status.position,
            accuracy=score.accuracy,
            user_accuracy=score.user_accuracy,
            model_version=status.version,
            missing_values=status.missing_values,
            labels=intake.classes.labels if intake else [],
            schema=list(intake.encoder.fields.values()) if intake else [],
        )


class Summary(Struct, kw_only=True):
    """read = applied + dead_lettered + waiting."""

    source: str
    read: int
    applied: int
    dead_lettered: int
    waiting: int  # for a label that never came
    tombstones: int
    evicted_streams: int
    dead_letter_causes: dict[str, int]
    scored: int  # labelled rows that had a prediction; those of the warm-up have none
    accuracy: float | None
    user_accuracy: float | None  # of the user's own model
    episodes: int
    confirmed_episodes: int
    notices: list[Notice]  # the first thousand
    streams: list[StreamSummary]
