"""An input's records, each once and with its label, however that came."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from cmdrift.config.join import JoinConfig
from cmdrift.features.values import Problem
from cmdrift.numeric.arrays import Flags
from cmdrift.region_filter import RegionFilter
from cmdrift.selection.streams import of_streams, without_repeats
from cmdrift.selection.survey import Survey
from cmdrift.selection.waits import LabelWait, with_final_labels
from cmdrift.stream.record_fields import RecordFields
from cmdrift.stream.records import Records, Source
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.replay.replayed_input import RowChecksums
from cmdrift_worker.selection.inputs import Input
from cmdrift_worker.selection.labels import LabelStore, study


class Unreadable:
    """How many messages could not be used, and why the first could not."""

    def __init__(self, place: Callable[[Source], str]) -> None:
        self.count, self.first, self._place = 0, "", place

    def add(self, source: Source, problem: Problem) -> None:
        self.count += 1
        self.first = self.first or f"{self._place(source)}: {problem.detail}"


class History:
    def __init__(
        self,
        source: Input,
        join: JoinConfig,
        labels: LabelStore,
        replayed: RowChecksums,
        streams: set[str],  # none for all
        show: Callable[[float | None, int], None],  # progress
    ) -> None:
        self._streams, self._show = streams, show
        self.source, self.wait, self._labels = source, LabelWait(join), labels
        self._replayed, self._has_late_labels = replayed, False
        self.trusts_ids = True  # They are the records' own, or the replayed file's row numbers.
        # Of the last pass:
        self.counts: Counter[str] = Counter()
        self.unreadable = Unreadable(source.place)

    def add_labels(self, chunks: Iterable[Decoded]) -> int:
        """Gives the number that could not be read."""
        self._has_late_labels, unreadable = True, 0
        for labels, refused, _, _, merge_times in chunks:
            unreadable += len(refused)
            self._labels.add(labels)
            self.wait.add(labels if merge_times is None else labels._replace(times=None))
        return unreadable

    def survey(self, regions: list[RegionFilter]) -> Survey:
        survey, fields = Survey(regions), RecordFields()
        for records in self._messages():
            self.wait.add(records)
            survey.add(records, self._known_as(records))
            if not self._has_late_labels:
                study(fields, records)
        if fields.kinds["labelled"] and fields.kinds["unlabelled"]:
            self._labels.take_from(self._messages(), fields)
            survey = Survey(regions)
            for records in map(self._labels.without_labels, self._messages()):
                survey.add(records, self._known_as(records))
        return survey

    def chunks(self) -> Iterator[tuple[Records, Flags]]:
        """The records, and which of them are still within `label_wait`."""
        for messages in self._messages():
            records = self._labels.without_labels(messages)
            self.counts["labels"] += len(messages.ids) - len(records.ids)
            own = of_streams(records, self._streams)
            self.counts["other streams"] += len(records.ids) - len(own.ids)
            yield self.wait.settle(self._labels.joined(own))

    def labelled(self) -> Iterator[Records]:
        for records, is_waiting in self.chunks():
            labelled, waiting = with_final_labels(records, is_waiting), int(is_waiting.sum())
            self.counts["waiting"] += waiting
            self.counts["unlabelled"] += len(records.ids) - len(labelled.ids) - waiting
            yield labelled

    def _messages(self) -> Iterator[Records]:
        self.counts, self.unreadable = Counter(), Unreadable(self.source.place)
        for records in without_repeats(self._decoded(), self.source.settings.records.max_streams):
            self.counts["repeats"] -= len(records.ids)
            yield records

    def _decoded(self) -> Iterator[Records]:
        for records, refused, *_ in self.source.chunks():
            self.counts["read"] += len(records.ids) + len(refused)
            self.counts["repeats"] += len(records.ids)
            self._show(None, self.counts["read"])
            for refusal in refused:
                self.unreadable.add(*refusal)
            yield records

    def _known_as(self, records: Records) -> list[str]:
        """The IDs that the regions would have for these records."""
        is_file = not records.origins
        if is_file and self._replayed.checksums:
            self.trusts_ids &= not self._replayed.differ_from(records)
            return list(map(str, records.offsets))
        self.trusts_ids &= bool(records.own_ids or not (is_file and records.ids))
        return list(records.ids)
