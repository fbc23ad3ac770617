"""`select` and `training_set`: what `cmdrift select` does, on a data frame."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from cmdrift.config.features import MOST_FEATURES
from cmdrift.config.join import JoinConfig
from cmdrift.features.infer import listed
from cmdrift.features.tables import as_frame, to_column, to_features, to_ids
from cmdrift.features.values import lacks_label, quoted, shown
from cmdrift.numeric.arrays import Flags
from cmdrift.region_filter import Message, read_region
from cmdrift.results import Label, Region
from cmdrift.selection.catalog import Catalog
from cmdrift.selection.selector import Marks, Selector
from cmdrift.selection.streams import of_streams, without_repeats
from cmdrift.selection.survey import Survey
from cmdrift.selection.waits import LabelWait, with_final_labels
from cmdrift.stream.records import Records
from cmdrift.stream.times import to_time

_ROWS_AT_ONCE = 8192
_MOST_STREAMS = 2000


def select(frame: Any, regions: Message | Iterable[Message], episode: str, **columns: Any) -> Any:
    """The rows inside an episode's region, with a column `onset` that is "before" or "after".

    regions: a result's, or their messages, or the lines of a replay's `regions.jsonl`.
    The other arguments are those of `training_set`.

    >>> import pandas as pd
    >>> from cmdrift import DriftPipeline
    >>> from cmdrift.generators import sea
    >>> X, y = sea(4000, thresholds=(7, 11))
    >>> regions = DriftPipeline().process(X, y).regions
    >>> frame = pd.DataFrame(X, columns=["x1", "x2", "x3"]).assign(label=y)
    >>> rows = select(frame, regions, regions[-1].episode)
    >>> rows.groupby("onset").label.mean().round().to_dict()
    {'after': 1.0, 'before': 0.0}
    """
    history = _History(frame, **columns)
    if "onset" in history.frame.columns:
        raise ValueError("the frame has a column 'onset' already; rename it")
    selector = history.selector(regions, episode)
    rows, labels, sides = list[int](), [], []
    for records, _ in history.chunks():
        marks = _checked(selector.inside(records), records)
        chosen = records.take(np.flatnonzero(marks.chosen).tolist())
        rows += chosen.offsets
        labels += chosen.labels
        sides += marks.sides()
    found = history.rows(rows, labels)
    onset = nw.new_series("onset", sides, nw.String, backend=found.implementation)
    return found.with_columns(onset).to_native()


def training_set(
    frame: Any, regions: Message | Iterable[Message], episode: str | None = None, **columns: Any
) -> Any:
    """The labelled rows, less those that confirmed changes, or one `episode`, made stale.

    label, id, time, stream: the columns' names. The first three default to their own names.
        Without IDs or times, the rows must be those that the pipeline was given, in that order.
    labels: late labels, as a mapping from IDs, or a frame with the ID's and the label's columns.
    label_wait, default_label: as in `DriftPipeline`. Rows that are within the wait are left out.
    refit: False applies regions as they were reported.
    """
    history = _History(frame, **columns)
    if not history.wait.has_labels:
        raise ValueError(f"no row has a label in {quoted(history.label)}; give `label` or `labels`")
    selector = history.selector(regions, episode)
    selector.check_changes()
    rows, labels = list[int](), []
    for labelled in history.labelled():
        records = of_streams(labelled, selector.streams if episode else ())
        marks = _checked(selector.stale(records), records)
        kept = records.take(np.flatnonzero(~marks.chosen).tolist())
        rows += kept.offsets
        labels += kept.labels
    return history.rows(rows, labels).to_native()


def _checked(marks: Marks, records: Records) -> Marks:
    for at, problem in marks.problems.items():
        raise ValueError(f"row {records.offsets[at]}: {problem.detail}")
    return marks


class _History:
    def __init__(
        self,
        frame: Any,
        label: str | None = None,
        id: str | None = None,
        time: str | None = None,
        stream: str | None = None,
        labels: Any = None,
        label_wait: str | timedelta | None = None,
        default_label: Label | None = None,
        refit: bool = True,
    ) -> None:
        if (table := as_frame(frame)) is None:
            raise ValueError("give a data frame; `RegionFilter` takes arrays and lists too")
        self.frame, self.label, self._refits = table, label or "label", refit
        self._is_joined = labels is not None or default_label is not None
        rows, given = range(len(table)), _column(table, self.label, bool(label) and labels is None)
        ids, times = (_column(table, a or b, bool(a)) for a, b in ((id, "id"), (time, "time")))
        streams = _column(table, stream, True) if stream else None
        self._names_ids, own_ids = bool(id), ids and to_ids(ids)
        own = [None if lacks_label(each) else each for each in given or [None] * len(rows)]
        if labels is not None:
            if own_ids is None:
                raise ValueError("labels are joined by ID, so name its column with `id`")
            late = _by_id(labels, id or "id", self.label)
            own = [late.get(name) if y is None else y for name, y in zip(own_ids, own, strict=True)]
        if label_wait and not times and rows:
            raise ValueError("label_wait goes by the rows' times, so name their column with `time`")
        features = to_features(table.to_native(), MOST_FEATURES)
        whole = Records(rows, own_ids or rows, features, own, None, [], own_ids)._replace(
            times=times and [to_time(each, time or "time") for each in times],
            streams=streams and list(map(shown, streams)),
        )
        starts = range(0, len(rows), _ROWS_AT_ONCE)
        parts = (whole.take(rows[start : start + _ROWS_AT_ONCE]) for start in starts)
        self._chunks = list(without_repeats(parts, _MOST_STREAMS))
        self.wait = LabelWait(JoinConfig(label_wait, default_label))  # type: ignore[arg-type]
        for records in self._chunks:
            self.wait.add(records)

    def selector(self, regions: Message | Iterable[Message], episode: str | None) -> Selector:
        catalog = Catalog(episode)
        for message in [regions] if isinstance(regions, Region | dict | bytes | str) else regions:
            catalog.add(read_region(message))
        filters = catalog.filters()
        # A pipeline that was given no IDs calls rows by their numbers, whatever columns they have.
        are_numbers = all(isinstance(each.region.last_previous_id, int) for each in filters)
        by_number = not self._names_ids and are_numbers
        survey = Survey(filters)
        for records in self._chunks:
            numbers = by_number or not records.own_ids
            survey.add(records, list(map(str, records.offsets)) if numbers else records.ids)
        selector = Selector(filters, survey, episode)
        if self._refits:
            selector.refit(self.labelled())
        return selector

    def chunks(self) -> Iterator[tuple[Records, Flags]]:
        return map(self.wait.settle, self._chunks)

    def labelled(self) -> Iterator[Records]:
        return (with_final_labels(*chunk) for chunk in self.chunks())

    def rows(self, rows: list[int], labels: list[Any]) -> "nw.DataFrame[Any]":
        found = self.frame[rows] if rows else self.frame.head(0)
        if not self._is_joined:
            return found
        return found.with_columns(nw.new_series(self.label, labels, backend=found.implementation))


def _column(frame: "nw.DataFrame[Any]", name: str, is_needed: bool) -> list[Any] | None:
    if name in frame.columns:
        return to_column(frame[name].to_list(), name, len(frame))
    if is_needed:
        names = listed(list(map(str, frame.columns)))
        raise ValueError(f"the frame has no column {quoted(name)}; it has {names}")
    return None


def _by_id(labels: Any, id: str, label: str) -> dict[str | None, Label]:
    """Of two labels with one ID, the later stands."""
    if isinstance(labels, Mapping):
        ids, values = (to_column(list(x), "labels", len(labels)) for x in (labels, labels.values()))
    elif (table := as_frame(labels)) is not None:
        ids, values = (_column(table, name, True) or [] for name in (id, label))
    else:
        raise ValueError("labels must be a mapping from IDs, or a data frame")
    pairs = zip(to_ids(ids), values, strict=True)
    return {name: value for name, value in pairs if name and not lacks_label(value)}
