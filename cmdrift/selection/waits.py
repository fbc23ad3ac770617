"""Which records of a history have had all the time that their labels may take."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cmdrift.config.join import JoinConfig
from cmdrift.features.values import class_key
from cmdrift.numeric.arrays import Flags
from cmdrift.results import NO_TIME, Label
from cmdrift.selection.onsets import times_of
from cmdrift.stream.records import Records

_AGREEING = 5  # records in a row, so that a stray date in the future ends no wait


class LabelWait:
    """Of the latest records only the frauds, say, have labels yet. So none of those is settled."""

    def __init__(self, config: JoinConfig) -> None:
        self._config, self._now = config, NO_TIME
        self._latest = np.empty(0, np.int64)
        self.has_labels = self.has_gaps = False

    def add(self, records: Records) -> None:
        """All records and labels must be added before any is settled."""
        gaps = records.labels.count(None)
        self.has_gaps |= gaps > 0
        self.has_labels |= gaps < len(records.labels)
        times = times_of(records)
        times = np.append(self._latest, times[times != NO_TIME])
        self._latest = times[1 - _AGREEING :]
        if len(times) >= _AGREEING:
            runs = sliding_window_view(times, _AGREEING)
            self._now = max(self._now, int(runs.min(axis=1).max()))

    def settle(self, records: Records) -> tuple[Records, Flags]:
        """The records with the default label where it is due, and which of them still wait."""
        wait, default = self._config.wait, self._config.default_label
        if not (wait and self.has_gaps):
            return records, np.zeros(len(records.ids), np.bool_)
        times = times_of(records)
        is_waiting = (times == NO_TIME) | (times + wait > self._now)
        # With no label at all they are elsewhere, and a default for every record would be wrong.
        if default is not None and self.has_labels:
            spellings = {label: _spelt_like(default, label) for label in set(records.labels)}
            pairs = zip(map(spellings.get, records.labels), is_waiting.tolist(), strict=True)
            labels = [default if label is None and not waits else label for label, waits in pairs]
            records = records._replace(labels=labels)
        return records, is_waiting


def _spelt_like(default: Label, label: Label | None) -> Label | None:
    """To a stream 1, true and "True" are one class, but a user's model wants one type."""
    if isinstance(default, int) and str(label).lower() in ("0", "1", "false", "true"):
        return type(default)(int(class_key(label)))
    return label


def with_final_labels(records: Records, is_waiting: Flags) -> Records:
    """The records that a model may learn."""
    lacking = (at for at, label in enumerate(records.labels) if label is None)
    return records.without({*lacking, *np.flatnonzero(is_waiting).tolist()})
