"""Collects a batch's outputs, and counts each record once: applied, repeated or dead-lettered."""

import hashlib
from typing import Any, cast

from cmdrift.features.values import Problem
from cmdrift.stream.records import Source
from cmdrift_worker.processing.outputs import Counts, DeadLetter, Outputs

# Base64 makes the largest whole original about 700 KB.
_WHOLE_BYTES, _PREFIX_BYTES, _PREVIEW_BYTES = 512 * 1024, 16 * 1024, 200


class OutputCollector:
    def __init__(self, outputs: Outputs, counts: Counts, source: str) -> None:
        self.outputs, self.counts, self._source = outputs, counts, source

    def dead_letter(self, record: Source, problem: Problem, stream: str | None) -> None:
        offset, original = record
        outputs, truncated = self.outputs, len(original) > _WHOLE_BYTES
        by_cause = self.counts.dead_letters
        by_cause[problem.cause] = by_cause.get(problem.cause, 0) + 1
        outputs.dead_letters.append(
            DeadLetter(
                id=f"g{outputs.generation}-p{outputs.partition}-d{offset}",
                cause=cast(Any, problem.cause),
                detail=problem.detail,
                field=problem.field,
                source=self._source,
                partition=outputs.partition,
                offset=offset,
                stream=stream,
                original=original[:_PREFIX_BYTES] if truncated else original,
                preview=original[:_PREVIEW_BYTES].decode(errors="replace"),
                size=len(original),
                truncated=truncated,
                sha256=hashlib.sha256(original).hexdigest(),
            )
        )
