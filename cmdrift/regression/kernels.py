"""The hot loops of numeric targets: a ridge regression, boosted trees, and terms of a run.

Most columns of a wide row are categories that it does not have. So a row is a list of *entries*,
one for each column in which it differs from the usual value.
"""

from typing import NamedTuple

import numpy as np

from cmdrift.learners.tree import LEAF, Trees
from cmdrift.numeric.arrays import Floats, Int32s, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, unsigned

RIDGE = 8.0  # rows' worth of doubt in each slope and each leaf
SMALLEST_LEAF = 6
SIGNIFICANCE = 12.0  # the least χ² of a split; the best of some hundred useless ones is below it
RATE = 0.35
LAGS, SPANS = 3, (1, 2, 8, 64)  # latest targets, and means of the latest errors


class Grid(NamedTuple):
    """Column j has the cells from `starts[j]` on. Each takes the values up to its edge."""

    starts: Ints
    edges: Singles
    usual: Ints  # the cell of each column's usual value


class Entries(NamedTuple):
    """Row i has those from `starts[i]` up to `starts[i + 1]`."""

    starts: Ints
    columns: Int32s
    cells: Int32s
    values: Singles


@kernel
def entries_of(values: Singles, grid: Grid) -> Entries:
    """`values` is (rows, columns), with 0 as each column's usual value."""
    count = 0
    for value in values.ravel():
        count += value != 0
    starts, kept = np.zeros(len(values) + 1, np.int64), np.empty(count, np.float32)
    columns, cells, at = np.empty(count, np.int32), np.empty(count, np.int32), 0
    for i in range(len(values)):
        for column in range(values.shape[1]):
            if values[i, column] != 0:
                cell = grid.starts[column]
                for edge in range(cell, grid.starts[column + 1]):
                    cell += values[i, column] > grid.edges[unsigned(edge)]
                columns[at], cells[at], kept[at] = column, cell, values[i, column]
                at += 1
        starts[i + 1] = at
    return Entries(starts, columns, cells, kept)


@kernel
def ridge(entries: Entries, width: int, residuals: Floats) -> Floats:
    """Each column's slope, and then an intercept. Takes what they explain from `residuals`."""
    starts, columns, _, values = entries
    rows, gram = len(residuals), np.zeros((width, width))
    sums, moments, counts = np.zeros(width), np.zeros(width), np.full(width, 1e-9)
    mean = residuals.sum() / rows
    for i in range(rows):
        for at in range(starts[i], starts[i + 1]):
            column, value = unsigned(columns[at]), np.float64(values[at])
            sums[column] += value
            moments[column] += value * (residuals[i] - mean)
            counts[column] += 1
            for other in range(starts[i], at + 1):
                gram[column, unsigned(columns[other])] += value * values[other]
    for j in range(width):
        gram[j, j] *= 1 + RIDGE / counts[j]
        for k in range(j + 1):
            gram[j, k] = gram[k, j] = gram[j, k] - sums[j] * sums[k] / rows
    slopes = np.zeros(width + 1)
    # Gauss-Seidel, since a library's solver would round in its processor's own way.
    for _ in range(min(500_000 // width**2 + 10, 200)):
        for j in range(width):
            step = moments[j] / gram[j, j] if gram[j, j] > 0 else 0.0
            slopes[j] += step
            for k in range(width):
                moments[k] -= step * gram[j, k]
    slopes[width] = mean
    for j in range(width):
        slopes[width] -= slopes[j] * sums[j] / rows
    for i in range(rows):
        residuals[i] -= slopes[width]
        for at in range(starts[i], starts[i + 1]):
            residuals[i] -= slopes[unsigned(columns[at])] * values[at]
    return slopes


@inner
def _tabulate(entries: Entries, rows: Ints, residuals: Floats, table: Floats) -> float:
    """Fill in each cell's rows and their sum, but for usual values. Return the sum of all rows."""
    table.fill(0)
    total = 0.0
    for row in rows:
        residual = residuals[unsigned(row)]
        total += residual
        for at in range(entries.starts[unsigned(row)], entries.starts[unsigned(row + 1)]):
            cell = unsigned(entries.cells[unsigned(at)])
            table[cell, 0] += 1
            table[cell, 1] += residual
    return total


@inner
def _best_cut(grid: Grid, column: int, table: Floats, size: int, total: float) -> tuple[float, int]:
    """The fall in squared error from a column's best cut, and the last cell on its left."""
    usual_size, usual_total = float(size), total
    for cell in range(grid.starts[column], grid.starts[column + 1]):
        usual_size, usual_total = usual_size - table[cell, 0], usual_total - table[cell, 1]
    best, cut, on_left, left = 0.0, 0, 0.0, 0.0
    for cell in range(grid.starts[column], grid.starts[column + 1] - 1):
        on_left += table[cell, 0] + (usual_size if cell == grid.usual[column] else 0)
        left += table[cell, 1] + (usual_total if cell == grid.usual[column] else 0)
        if min(on_left, size - on_left) >= SMALLEST_LEAF:
            gain = left**2 / on_left + (total - left) ** 2 / (size - on_left) - total**2 / size
            if gain > best:
                best, cut = gain, cell
    return best, cut


@kernel
def cut_gains(entries: Entries, grid: Grid, residuals: Floats) -> Floats:
    """What one cut on each column would explain."""
    table, gains = np.empty((len(grid.edges), 2)), np.empty(len(grid.usual))
    total = _tabulate(entries, np.arange(len(residuals)), residuals, table)
    for column in range(len(gains)):
        gains[column] = _best_cut(grid, column, table, len(residuals), total)[0]
    return gains


@inner
def _put_first(rows: Ints, column: Singles, edge: float) -> int:
    """The rows at or below the edge. Return how many."""
    left = 0
    for i in range(len(rows)):
        row = rows[i]
        rows[i], rows[unsigned(left)] = rows[unsigned(left)], row
        left += column[unsigned(row)] <= edge
    return left


@kernel
def boost(trees: Trees, columns: Singles, entries: Entries, grid: Grid, residuals: Floats) -> int:
    """Grow trees until one finds no split, and return how many. A leaf's threshold is its value."""
    rows, most = np.arange(len(residuals)), trees.child.shape[1]
    spans, totals = np.zeros((most, 2), np.int64), np.empty(most)
    tables = np.empty((most, len(grid.edges), 2))  # of each node that may be split
    for tree in range(len(trees.child)):
        least = 0.0
        for row in rows:
            least += SIGNIFICANCE * residuals[row] ** 2 / len(rows)
        spans[0, 1], nodes, node = len(rows), 1, 0
        totals[0] = _tabulate(entries, rows, residuals, tables[0])
        while node < nodes:
            start, end = spans[node, 0], spans[node, 1]
            inside, best, chosen, cut = rows[start:end], least, -1, 0
            if nodes + 2 <= most and len(inside) >= 2 * SMALLEST_LEAF:
                for column in range(len(columns)):
                    gain, cell = _best_cut(grid, column, tables[node], len(inside), totals[node])
                    if gain > best:
                        best, chosen, cut = gain, column, cell
            if chosen >= 0:
                middle = start + _put_first(inside, columns[chosen], grid.edges[cut])
                spans[nodes, 0], spans[nodes, 1] = start, middle
                spans[nodes + 1, 0], spans[nodes + 1, 1] = middle, end
                trees.child[tree, node], trees.feature[tree, node] = nodes, chosen
                trees.threshold[tree, node], nodes = grid.edges[cut], nodes + 2
                if nodes + 2 <= most:  # the larger child has what the smaller leaves
                    small = nodes - 1 - (middle - start < end - middle)
                    large, fewer = 2 * nodes - 3 - small, rows[spans[small, 0] : spans[small, 1]]
                    totals[small] = _tabulate(entries, fewer, residuals, tables[small])
                    totals[large] = totals[node] - totals[small]
                    for cell in range(len(grid.edges)):
                        size = tables[node, cell, 0] - tables[small, cell, 0]
                        rest = tables[node, cell, 1] - tables[small, cell, 1]
                        tables[large, cell, 0], tables[large, cell, 1] = size, rest * (size > 0)
            elif not node:
                return tree
            else:
                value = 0.0
                for row in inside:
                    value += RATE * residuals[row] / (len(inside) + RIDGE)
                for row in inside:
                    residuals[row] -= value
                trees.threshold[tree, node] = value
            node += 1
    return len(trees.child)


@kernel
def forecasts_of(
    columns: Singles,
    used: Ints,
    center: Singles,
    low: Singles,
    high: Singles,
    slopes: Floats,
    trees: Trees,
    fence: Floats,
) -> Floats:
    """The linear part and the trees' leaves, for each row. The arguments are a `Regressor`'s."""
    values = np.empty((columns.shape[1], len(used)), np.float32)
    sums = np.full(len(values), slopes[-1])
    for j in range(len(used)):
        for i in range(len(values)):
            value = columns[used[j], i] - center[j]
            values[i, j] = min(max(np.float32(0) if np.isnan(value) else value, low[j]), high[j])
            sums[i] += slopes[j] * values[i, j]
    for tree in range(len(trees.child)):
        child, feature, threshold = trees.child[tree], trees.feature[tree], trees.threshold[tree]
        for i in range(len(values)):
            node = unsigned(0)
            while child[node] != LEAF:
                is_above = values[i, unsigned(feature[node])] > threshold[node]
                node = unsigned(child[node] + is_above)
            sums[i] += threshold[node]
    for i in range(len(sums)):
        sums[i] = min(max(sums[i], fence[0]), fence[1])
    return sums


@kernel
def run_terms(targets: Floats, forecasts: Floats, ends: Ints, own: Floats) -> Singles:
    """What the rows before each end say of one whose forecast is `own`, as (terms, rows)."""
    terms = np.zeros((LAGS + len(SPANS), len(ends)), np.float32)
    for i, end in enumerate(ends):
        for lag in range(min(LAGS, end)):
            terms[lag, i] = targets[end - 1 - lag] - own[i]
        total, back = 0.0, 0
        for which, span in enumerate(SPANS):
            while back < min(span, end):
                back += 1
                total += targets[end - back] - forecasts[end - back]
            terms[LAGS + which, i] = total / span
    return terms
