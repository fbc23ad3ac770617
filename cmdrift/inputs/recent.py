"""The watched fields and their latest values. The fields are inferred anew now and then."""

import json
from collections.abc import Collection, Iterator

import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.features.infer import is_dropped
from cmdrift.features.rows import Block, Features, Row, canonical, present, row_at, take
from cmdrift.inputs.baseline import Rows
from cmdrift.inputs.columns import Column, infer_columns, read
from cmdrift.inputs.field_test import STEP
from cmdrift.inputs.watch import InputWatch
from cmdrift.numeric.arrays import Singles, State
from cmdrift.results import Label

KEPT = 3072  # rows: an episode's longest life, and a window before it
REVIEW_EVERY = 256 * STEP
_READ_AT_ONCE = 16 * STEP


class RecentInputs:
    def __init__(self, config: FeatureConfig) -> None:
        self.config, self.end = config, 0
        self.categories: dict[int, Label] = {}  # by code; it has at least those of `values`
        self.values: Singles = np.empty((0, 0), np.float32)  # up to the last whole step
        self._set_columns([])
        self._pending: list[Singles] = []
        self._held: list[tuple[Row, Row]] = []  # in place of those, in a step that is inferred from

    @property
    def rows(self) -> Rows:
        """Up to the last whole step."""
        return Rows(self.values, self.end - self.end % STEP, self.columns)

    def add(self, features: Features, scores: Features, watch: InputWatch) -> Iterator[int]:
        """Yields, at the end of each step, how many of these rows have been taken."""
        done, total = 0, len(features)
        while done < total:
            is_review = not self.columns or self.end % REVIEW_EVERY < STEP
            size = STEP if is_review else _READ_AT_ONCE
            start, stop = done, min(total, done + size - self.end % size)
            if is_review:
                self._held += ((_row(features, at), _row(scores, at)) for at in range(start, stop))
            else:
                chosen = (take(each, range(start, stop)) for each in (features, scores))
                values = read(self.columns, next(chosen), next(chosen), self.categories)
            while done < stop:
                count = min(stop - done, STEP - self.end % STEP)
                if not is_review:
                    self._pending.append(values[:, done - start : done - start + count])
                done, self.end = done + count, self.end + count
                if self.end % STEP == 0:
                    self._end_step(
                        watch, features.categorical if isinstance(features, Block) else ()
                    )
                    yield done
            if len(self.categories) > 2 * KEPT * len(self.columns):
                self.categories = self._named(watch)

    def _end_step(self, watch: InputWatch, declared: Collection[str]) -> None:
        if self._held:
            rows, scores = map(list, zip(*self._held, strict=True))
            self._review(infer_columns(rows, scores, self.config, declared), watch)
            self._held, self._pending = [], [read(self.columns, rows, scores, self.categories)]
        self.values = np.concatenate([self.values[:, STEP - KEPT :], *self._pending], axis=1)
        self._pending = []

    def _review(self, found: list[Column], watch: InputWatch) -> None:
        """A field goes if it has no values, and is now of another kind or its room is needed."""
        busy = {at for fault in watch.faults.open for at in fault.columns}
        is_empty = np.asarray(np.isnan(self.values).all(axis=1))
        is_crowded = len({*self.columns, *found}) > self.config.max_features
        changed = {column.name for column in set(found).difference(self.columns)}
        kept = [
            at
            for at, column in enumerate(self.columns)
            if at in busy
            or (
                self.is_chosen[at] and not (is_empty[at] and (is_crowded or column.name in changed))
            )
        ]
        columns = [self.columns[at] for at in kept]
        known = {(name, kind == "score") for name, kind in columns}
        new = [column for column in found if (column.name, column.kind == "score") not in known]
        new = new[: max(2 * self.config.max_features - len(columns), 0)]
        if new or len(kept) < len(self.columns):
            self._set_columns(columns + new)
            self.values = np.pad(self.values[kept], ((0, len(new)), (0, 0)), constant_values=np.nan)
            watch.keep_columns(kept, len(new), self.rows._replace(end=self.end - STEP))

    def _set_columns(self, columns: list[Column]) -> None:
        self.columns = columns
        chosen = (kind == "score" or not is_dropped(name, self.config) for name, kind in columns)
        self.is_chosen = np.fromiter(chosen, bool)  # The settings may have changed since.

    def _named(self, watch: InputWatch) -> dict[int, Label]:
        """Those of the rows that are kept, and those that open episodes speak of."""
        own = [at for at, column in enumerate(self.columns) if column.kind == "category"]
        codes = np.unique(np.concatenate([self.values, *self._pending], axis=1)[own])
        cuts = (cut for fault in watch.faults.open for cut in fault.cuts if cut.column in own)
        codes = np.union1d(codes, [c.value for c in cuts if c.test in ("equals", "differs_from")])
        return {code: self.categories[code] for code in codes[codes >= 0].astype(int).tolist()}

    def state(self, watch: InputWatch) -> State:
        return {
            "end": self.end,
            "columns": [list(column) for column in self.columns],
            "values": np.concatenate([self.values, *self._pending], axis=1),
            "categories": json.dumps(list(self._named(watch).items())).encode(),
            "held": json.dumps(self._held).encode(),
        }

    def restore(self, state: State) -> None:
        self.end, self.categories = state["end"], dict(json.loads(state["categories"]))
        self._set_columns([Column(*column) for column in state["columns"]])
        self._held = [(row, scores) for row, scores in json.loads(state["held"])]
        whole = state["values"].shape[1] - (0 if self._held else self.end % STEP)
        self.values, pending = np.hsplit(state["values"], [whole])
        self._pending = [pending]


def _row(features: Features, at: int) -> Row:
    """The same whether it came alone or in a block."""
    return canonical(present(row_at(features, at)))
