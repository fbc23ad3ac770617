"""Puts rows, and blocks with different fields, into one block. No row changes by that."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from cmdrift.features.rows import Block, Features, Row, named, row_at, spelt

_NUMBERS = frozenset({type(None), int, float})
_MOST_CELLS_PER_VALUE = 8


def is_sparse(rows: int, names: int, values: int) -> bool:
    """Whether a block would be mostly empty, as one of a map's keys is."""
    return rows * names > _MOST_CELLS_PER_VALUE * (values + rows)


def as_rows(features: Features) -> list[Row]:
    return [row_at(features, at) for at in range(len(features))]


def as_block(rows: list[Row]) -> Block | None:
    """None if the rows are too unlike. An empty dict fits beside any."""
    lengths = {len(row) for row in rows if isinstance(row, list)}
    if lengths and (len(lengths) > 1 or 0 in lengths or any(type(r) is dict and r for r in rows)):
        return None
    tables = list(map(named, rows))
    names, values = tuple(dict.fromkeys(chain.from_iterable(tables))), sum(map(len, tables))
    if is_sparse(len(rows), len(names), values):
        return None
    columns = {name: [table.get(name) for table in tables] for name in names}
    block = Block(names, np.full((len(rows), len(names)), np.nan), columns, bool(lengths))
    if values < block.numbers.size:
        block.absent = np.array([[name not in table for name in names] for table in tables])
    return with_numbers_apart(block)


def with_numbers_apart(block: Block) -> Block:
    """Spell numbers one way, and move columns that hold nothing else to `numbers`, in place."""
    others = {}
    for place, name in enumerate(block.names):
        if (column := block.others.get(name)) is not None:
            kinds = set(map(type, column))
            column = column if kinds.isdisjoint((int, float)) else list(map(spelt, column))
            if kinds <= _NUMBERS:
                block.numbers[:, place] = np.array(column, np.float64)
            else:
                others[name] = column
    block.others = others
    return block


def stacked(parts: Sequence[Features]) -> Features:
    """The rows of all parts: a block, if some part is one and the others fit beside it."""
    if any(isinstance(part, Block) and part.names for part in parts) or not any(
        isinstance(part, list) for part in parts
    ):
        found = [part if isinstance(part, Block) else as_block(part) for part in parts]
        blocks = [block for block in found if block is not None]
        if len(blocks) == len(parts) and (block := _stacked_blocks(blocks)) is not None:
            return block
    return list(chain.from_iterable(map(as_rows, parts)))


def _stacked_blocks(blocks: list[Block]) -> Block | None:
    shapes = {(block.names, block.positional) for block in blocks if block.names}
    positional = any(is_list for _, is_list in shapes)
    names = tuple(dict.fromkeys(chain.from_iterable(block.names for block in blocks)))
    rows, values = sum(map(len, blocks)), sum(block.numbers.size for block in blocks)
    if len(shapes) > 1 and (positional or is_sparse(rows, len(names), values)):
        return None
    places = {name: place for place, name in enumerate(names)}
    numbers, absent = np.full((rows, len(names)), np.nan), np.ones((rows, len(names)), bool)
    start = 0
    for block in blocks:
        own: Any = slice(None) if block.names == names else [places[n] for n in block.names]
        span = slice(start, start := start + len(block))
        numbers[span, own] = block.numbers
        absent[span, own] = False if block.absent is None else block.absent
    others = {}
    for name in dict.fromkeys(chain.from_iterable(block.others for block in blocks)):
        others[name] = list(chain.from_iterable(block.column(name) for block in blocks))
        numbers[:, places[name]] = np.nan
    declared = frozenset[str]().union(*(block.categorical for block in blocks))
    return Block(names, numbers, others, positional, declared, absent if absent.any() else None)
