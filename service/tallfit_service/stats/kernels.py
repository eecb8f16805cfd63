"""Numba kernels on level codes: tables, sums by level and linear predictors.

Indices are cast to unsigned where it matters: that drops Numba's test for negative ones.
"""

from typing import Any

import numpy as np
from numba import carray

from tallfit_service.jit import kernel
from tallfit_service.stats.intrinsics import pointer_to

_STRETCH = 2048  # rows whose sums stay in the first cache


@kernel
def add_to_table(table: np.ndarray, a: np.ndarray, b: np.ndarray, values: np.ndarray) -> None:
    """Add `values`, or ones if it is empty, at the cells (a, b)."""
    if len(values):
        for i in range(len(a)):
            table[np.uint32(a[i]), np.uint32(b[i])] += values[i]
    else:
        for i in range(len(a)):
            table[np.uint32(a[i]), np.uint32(b[i])] += 1.0


@kernel
def add_to_tables(tables: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    """As `add_to_table`, for rows of: the table's address, its shape, and its two factors."""
    for k in range(len(tables)):
        table = carray(pointer_to(tables[k, 0]), (tables[k, 1], tables[k, 2]), np.float64)
        add_to_table(table, codes[tables[k, 3]], codes[tables[k, 4]], values)


@kernel
def table_cells(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, column and value of each cell that is not zero."""
    count = 0
    for value in table.ravel():
        count += value != 0
    a, b, values = np.empty(count + 1, np.int32), np.empty(count + 1, np.int32), np.empty(count + 1)
    at = 0
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            a[at], b[at], values[at] = i, j, table[i, j]
            at += table[i, j] != 0
    return a[:count], b[:count], values[:count]


@kernel
def count_by_row(counts: np.ndarray, a: np.ndarray) -> None:
    for row in a:
        counts[np.uint32(row)] += 1


@kernel
def place_by_row(
    ends: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    values: np.ndarray,
    out_b: np.ndarray,
    out_values: np.ndarray,
) -> None:
    """Put each cell where its row has got to, as a counting sort does."""
    for i in range(len(a)):
        at = ends[np.uint32(a[i])]
        ends[np.uint32(a[i])] = at + 1
        out_b[at], out_values[at] = b[i], values[i]


@kernel
def sum_within_rows(ends: np.ndarray, b: np.ndarray, values: np.ndarray, cols: int) -> np.ndarray:
    """Add up each row's cells of equal b, moving them to the front; return how many it keeps."""
    place, kept = np.full(cols, -1, np.int64), np.empty_like(ends)  # where each column last went
    count = begin = 0
    for row in range(len(ends)):
        row_start = count
        for i in range(begin, ends[row]):
            column = b[i]
            at = place[np.uint32(column)]
            if at >= row_start:
                values[at] += values[i]
            else:
                b[count], values[count] = column, values[i]
                place[np.uint32(column)] = count
                count += 1
        begin, kept[row] = ends[row], count - row_start
    return kept


@kernel
def linear(
    dense: np.ndarray,
    codes: np.ndarray,
    blocks: np.ndarray,
    starts: np.ndarray,
    coefficients: np.ndarray,  # in layout order
    centre: np.ndarray,  # taken from the dense rows that have one, so that big means do not cancel
    level: float,
) -> np.ndarray:
    """Return level + (X - centre) @ coefficients; NaN where a code is negative."""
    n = dense.shape[1]
    out = np.full(n, level)
    for first in range(0, n, _STRETCH):
        span = slice(first, first + _STRETCH)
        part = out[span]
        for j in range(len(centre)):
            coefficient, mean, values = coefficients[j], centre[j], dense[j][span]
            for i in range(len(part)):
                part[i] += coefficient * (values[i] - mean)
        for b in range(len(blocks)):
            if blocks[b, 0] < 0:
                continue
            levels, effects = codes[blocks[b, 0]][span], coefficients[starts[b] :]
            if blocks[b, 1] < 0:
                for i in range(len(part)):
                    part[i] += effects[np.uint32(levels[i])] if levels[i] >= 0 else np.nan
            else:
                values = dense[blocks[b, 1]][span]
                for i in range(len(part)):
                    effect = effects[np.uint32(levels[i])] if levels[i] >= 0 else np.nan
                    part[i] += effect * values[i]
    return out


@kernel(nogil=False)
def linear_of_few(*arguments: Any) -> np.ndarray:
    """As `linear`, keeping the GIL: for a few rows, getting it back would be most of the time."""
    return linear(*arguments)


@kernel(fastmath={"contract", "reassoc"})
def add_dense_products(
    dense: np.ndarray, centre: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    for j in range(len(centre)):
        total, mean, values = 0.0, centre[j], dense[j]
        for i in range(len(vector)):
            total += _difference(values[i], mean) * vector[i]
        out[j] += total


@kernel(fastmath=False)
def _difference(a: float, b: float) -> float:
    """A subtraction that the caller's licence to reorder sums does not reach."""
    return a - b


@kernel
def add_at(out: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(codes)):
        out[np.uint32(codes[i])] += values[i]


@kernel(fastmath={"contract"})
def add_cell_products(
    a: np.ndarray,
    b: np.ndarray,
    values: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    left_out: np.ndarray,
    right_out: np.ndarray,
    is_triangle: bool,  # of a block with itself, whose diagonal must count once
) -> None:
    """For the table T of these cells, add T @ right to `left_out` and T' @ left to `right_out`."""
    for cell in range(len(a)):
        i, j, value = np.uint32(a[cell]), np.uint32(b[cell]), values[cell]
        mirrored = 0.0 if is_triangle and i == j else value
        for k in range(left.shape[1]):
            left_out[i, k] += value * right[j, k]
        for k in range(left.shape[1]):
            right_out[j, k] += mirrored * left[i, k]


@kernel
def take_upper(matrix: np.ndarray, picks: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Put the upper triangle of matrix[picks][:, picks] in the rows and columns at `places`."""
    for i in range(len(picks)):
        source, target = matrix[picks[i]], out[places[i]]
        for j in range(i, len(picks)):
            target[np.uint64(places[j])] = source[np.uint64(picks[j])]


@kernel
def group_rows(dense: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort rows by key; return their order, each key's bounds and its flat (width, rows) block."""
    width, n = dense.shape
    bounds = np.zeros(keys.max() + 2, np.int64)
    for key in keys:
        bounds[key + 1] += 1
    for key in range(1, len(bounds)):
        bounds[key] += bounds[key - 1]
    order, ends = np.empty(n, np.int64), bounds.copy()
    for i in range(n):
        order[ends[keys[i]]] = i
        ends[keys[i]] += 1
    cells = np.empty(width * n)
    for j in range(width):
        values = dense[j]
        for key in range(len(bounds) - 1):
            start, count = bounds[key], bounds[key + 1] - bounds[key]
            at = start * width + j * count
            for r in range(count):
                cells[np.uint64(at + r)] = values[np.uint64(order[np.uint64(start + r)])]
    return order, bounds, cells


@kernel(fastmath={"contract"})
def add_looked_up(out: np.ndarray, table: np.ndarray, codes: np.ndarray, x: np.ndarray) -> None:
    """out[i] += x[i] * table[codes[i]]; an empty x stands for ones."""
    for i in range(len(codes)):
        level, scale = np.uint32(codes[i]), x[i] if len(x) else 1.0
        for k in range(out.shape[1]):
            out[i, k] += scale * table[level, k]


@kernel(fastmath={"contract"})
def add_by_level(out: np.ndarray, codes: np.ndarray, rows: np.ndarray, x: np.ndarray) -> None:
    """out[codes[i]] += x[i] * rows[i]."""
    for i in range(len(codes)):
        level, scale = np.uint32(codes[i]), x[i]
        for k in range(rows.shape[1]):
            out[level, k] += scale * rows[i, k]


@kernel
def coded_quadratic(
    matrix: np.ndarray, dense: np.ndarray, codes: np.ndarray, blocks: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Return x' matrix x for each row's coded columns x; `matrix` is symmetric, in layout order."""
    out = np.zeros(dense.shape[1])
    for a in range(len(blocks)):
        for b in range(a, len(blocks)):
            left, right, p, q = codes[blocks[a, 0]], codes[blocks[b, 0]], blocks[a, 1], blocks[b, 1]
            count, corner = 1.0 if a == b else 2.0, matrix[starts[a] :, starts[b] :]
            for i in range(len(out)):
                value = count * corner[np.uint32(left[i]), np.uint32(right[i])]
                out[i] += value * (1.0 if p < 0 else dense[p, i]) * (1.0 if q < 0 else dense[q, i])
    return out


@kernel
def same_within_levels(seen: np.ndarray, codes: np.ndarray, values: np.ndarray) -> bool:
    """Record each level's value where `seen` is 0; say whether all the others agree with it."""
    for i in range(len(codes)):
        level, value = np.uint32(codes[i]), values[i] | np.uint64(1)
        if seen[level] == 0:
            seen[level] = value
        elif seen[level] != value:
            return False
    return True
