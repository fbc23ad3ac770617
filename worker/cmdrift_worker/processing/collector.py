"""Collects a batch's outputs, and counts each record once, by what became of it."""

import hashlib
from typing import Any, cast

from cmdrift.features.values import Problem
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.records import Source
from cmdrift_worker.processing.outputs import Counts, DeadLetter, Outputs

# Base64 makes the largest whole original about 700 KB.
_WHOLE_BYTES, _PREFIX_BYTES, _PREVIEW_BYTES = 512 * 1024, 16 * 1024, 200
_LABEL_CAUSES = ("bad_label", "too_many_classes", "continuous_target")


class OutputCollector:
    def __init__(self, outputs: Outputs, counts: Counts, source: str, labels: str) -> None:
        self.outputs, self.counts, self._source, self._labels = outputs, counts, source, labels

    def add(self, output: StreamOutput, stream: str | None, label_path: str) -> None:
        """What became of a stream's or a join's records."""
        counts = self.counts
        counts.applied += output.applied
        counts.repeats += len(output.repeats)
        counts.labels += output.labels
        counts.joined += output.joined
        counts.defaulted += output.defaulted
        for reason, count in output.left_out.items():
            counts.left_out[reason] = counts.left_out.get(reason, 0) + count
        self.outputs.predictions += output.runs
        self.outputs.notices += output.notices
        for _, sources, problem, _ in output.refused:
            if problem.cause in _LABEL_CAUSES:
                problem = problem._replace(field=label_path)
            for source in sources:
                self.dead_letter(source, problem, stream)

    def dead_letter(self, record: Source, problem: Problem, stream: str | None) -> None:
        offset, original, origin = record
        outputs, truncated = self.outputs, len(original) > _WHOLE_BYTES
        partition = outputs.partition if origin is None else max(origin, ~origin)
        place = f"{'l' if record.is_from_labels else 'p'}{partition}"
        by_cause = self.counts.dead_letters
        by_cause[problem.cause] = by_cause.get(problem.cause, 0) + 1
        outputs.dead_letters.append(
            DeadLetter(
                id=f"g{outputs.generation}-{place}-d{offset}",
                cause=cast(Any, problem.cause),
                detail=problem.detail,
                field=problem.field,
                source=self._labels if record.is_from_labels else self._source,
                partition=partition,
                offset=offset,
                stream=stream,
                original=original[:_PREFIX_BYTES] if truncated else original,
                preview=original[:_PREVIEW_BYTES].decode(errors="replace"),
                size=len(original),
                truncated=truncated,
                sha256=hashlib.sha256(original).hexdigest(),
            )
        )
