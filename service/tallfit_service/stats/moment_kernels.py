"""Numba kernels of the moments.

They call each other, and so share one file: Numba's cache is checked per file.
"""

from typing import Any

import numpy as np
from numba import carray

from tallfit_service.jit import LANES, kernel
from tallfit_service.stats.intrinsics import (
    SQUARE,
    add_dot_products,
    fma,
    load,
    pointer_to,
    prefetch,
    store,
    transpose,
    zero,
)

PAD = 8  # rows of tiles and sums are padded to a multiple of this
_TILE_ROWS, _STRETCH = 128, 512  # rows that stay in the first cache: whole, and a column at a time


@kernel
def _aligned_zeros(rows: int, length: int) -> np.ndarray:
    memory = np.zeros(rows * length + PAD)
    skip = -np.int64(memory.ctypes.data) % 64 // 8
    return memory[skip : skip + rows * length].reshape(rows, length)


@kernel
def add_gram(
    dense: np.ndarray,  # (width, n); its last row is not read
    target: np.ndarray,  # (n,) stands in for that row
    weights: np.ndarray,  # (n,), or (0,) for none
    shift: np.ndarray,  # (width,)
    gram: np.ndarray,  # (size, size), size a multiple of PAD
) -> None:
    """With z = [dense - shift, 1], add w z z' to the upper triangle of `gram`."""
    width, n = dense.shape
    size = (width // SQUARE + 1) * SQUARE
    length = (min(n, _TILE_ROWS) // PAD + 1) * PAD  # no power of two, which would share few sets
    tile = _aligned_zeros(size, length)
    weighted = _aligned_zeros(size, length) if len(weights) else tile
    squares = size // SQUARE * (size // SQUARE + 1) // 2
    lines = -(-width * _TILE_ROWS // (PAD * squares))
    for r in range(length):
        tile[width, r] = 1
    for first in range(0, n, _TILE_ROWS):
        rows = min(_TILE_ROWS, n - first)
        vectors = -(-rows // LANES)
        for j in range(width):
            values, into, mean = (dense[j] if j < width - 1 else target)[first:], tile[j], shift[j]
            for r in range(rows):
                into[r] = values[r] - mean
        for j in range(width + 1 if len(weights) else 0):
            values, into, scales = tile[j], weighted[j], weights[first:]
            for r in range(rows):
                into[r] = values[r] * scales[r]
        for r in range(rows, vectors * LANES):
            for j in range(width + 1):
                tile[j, r] = weighted[j, r] = 0
        column, row = 0, 0
        for i in range(0, size, SQUARE):
            for j in range(i, size, SQUARE):
                for _ in range(lines):  # the next tile comes from memory during the arithmetic
                    prefetch(dense, column * n + first + rows + row)
                    column, row = (column, row + PAD) if row + PAD < rows else (column + 1, 0)
                add_dot_products(gram, tile, weighted, i, j, vectors)


@kernel(inline="always")
def _add(array: np.ndarray, at: int, scale: float, vector: Any) -> None:
    store(array, at, fma(load(array, at), scale, vector))


@kernel
def _add_outer_products(gram: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int) -> None:
    """Add left' right to the upper triangle of `gram`, eight vectors at a time in registers."""
    size = len(gram)
    for j in range(0, size, LANES):
        for i in range(0, j + 1, 8):
            c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = zero()
            for at in range(0, rows * size, size):
                vector, k = load(right, at + j), np.uint64(at + i)
                c0 = fma(c0, left[k], vector)
                c1 = fma(c1, left[k + np.uint64(1)], vector)
                c2 = fma(c2, left[k + np.uint64(2)], vector)
                c3 = fma(c3, left[k + np.uint64(3)], vector)
                c4 = fma(c4, left[k + np.uint64(4)], vector)
                c5 = fma(c5, left[k + np.uint64(5)], vector)
                c6 = fma(c6, left[k + np.uint64(6)], vector)
                c7 = fma(c7, left[k + np.uint64(7)], vector)
            at = i * size + j
            _add(gram, at, 1.0, c0)
            _add(gram, at + size, 1.0, c1)
            _add(gram, at + 2 * size, 1.0, c2)
            _add(gram, at + 3 * size, 1.0, c3)
            _add(gram, at + 4 * size, 1.0, c4)
            _add(gram, at + 5 * size, 1.0, c5)
            _add(gram, at + 6 * size, 1.0, c6)
            _add(gram, at + 7 * size, 1.0, c7)


@kernel
def _columns(dense: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Describe [dense - shift, 1], padded with zeros to whole vectors, as `transpose` takes it."""
    width = len(shift)
    size = (width // LANES + 1) * LANES
    # The constants are a vector of zeros, kept at the end of the shifts, less their shift.
    sources, steps, shifts = (
        np.empty(size, np.int64),
        np.zeros(size, np.int64),
        np.zeros(size + LANES),
    )
    for j in range(size):
        sources[j] = shifts[size:].ctypes.data
    for j in range(width):
        sources[j], steps[j], shifts[j] = dense[j].ctypes.data, dense.strides[1], shift[j]
    shifts[width] = -1
    return sources, steps, shifts


@kernel
def _fill_tile(
    sources: np.ndarray,
    steps: np.ndarray,
    shifts: np.ndarray,
    first: int,
    rows: int,
    tile: np.ndarray,
    length: int,  # of a row of the tile
) -> None:
    whole, address = rows - rows % LANES, np.int64(tile.ctypes.data)
    # From the right, so that padding which runs into the next row is then written over.
    for j in range(len(sources) - LANES, -1, -LANES):
        for r in range(0, whole, LANES):
            target = address + 8 * (r * length + j)
            transpose(sources, steps, shifts, j, first + r, target, 8 * length)
    for r in range(whole, rows):
        for j in range(min(length, len(sources))):
            value = carray(pointer_to(sources[j] + (first + r) * steps[j]), 1, np.float64)[0]
            tile[r * length + j] = value - shifts[j]


@kernel
def add_level_sums(
    dense: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    shift: np.ndarray,  # these four as in `add_gram`
    codes: np.ndarray,  # (factors, n)
    blocks: np.ndarray,  # (blocks, 2): factor, product
    starts: np.ndarray,  # each block's first row in `sums`
    sums: np.ndarray,  # (levels of all blocks, size)
) -> None:
    """With z = [dense - shift, 1], add w x z to each row's level of `sums`, for each block's x."""
    (width, n), size = dense.shape, sums.shape[1]
    step, single, count = max(min(_TILE_ROWS, n), 1), np.empty(len(blocks), np.int64), 0
    tile = _aligned_zeros(1, step * size)[0]
    for b in range(len(blocks)):
        single[count] = b
        count += blocks[b, 0] >= 0
    places, scales = np.empty(step * count, np.int64), np.ones(step * count)
    sources, steps, shifts = _columns(dense, shift)
    sources[width - 1] = target.ctypes.data
    for first in range(0, n, step):
        rows = min(step, n - first)
        _fill_tile(sources, steps, shifts, first, rows, tile, size)
        for r in range(rows if len(weights) else 0):
            weight = weights[np.uint64(first + r)]
            for at in range(r * size, (r + 1) * size, LANES):
                store(tile, at, fma(zero(), weight, load(tile, at)))
        for k in range(count):
            factor, product, start = blocks[single[k], 0], blocks[single[k], 1], starts[single[k]]
            for r in range(rows):
                i, entry = np.uint64(first + r), np.uint64(r * count + k)
                places[entry] = (start + codes[np.uint64(factor), i]) * size
                if product >= 0:
                    scales[entry] = dense[np.uint64(product), i]
        # Rows often share a level, and then wait on each other; taking the blocks in turn hides it.
        for r in range(rows):
            for j in range(0, width + 1, LANES):
                vector = load(tile, r * size + j)
                for at in range(r * count, (r + 1) * count):
                    _add(sums, places[np.uint64(at)] + j, scales[np.uint64(at)], vector)


@kernel
def write_rows(dense: np.ndarray, centre: np.ndarray, out: np.ndarray) -> None:
    """Write (n, len(centre) + 1) rows [dense - centre, 1]."""
    length, n, flat = len(centre) + 1, dense.shape[1], out.reshape(-1)
    tile = np.empty(32 * length + LANES)  # scattered writes stay in the cache
    sources, steps, shifts = _columns(dense, centre)
    for first in range(0, n, 32):
        rows = min(32, n - first)
        _fill_tile(sources, steps, shifts, first, rows, tile, length)
        target = flat[first * length :]
        for k in range(rows * length):
            target[k] = tile[k]


def centred_rows(dense: np.ndarray, centre: np.ndarray) -> np.ndarray:
    write_rows(
        np.ascontiguousarray(dense), centre, out := np.empty((dense.shape[1], len(centre) + 1))
    )
    return out


@kernel
def collapse(
    codes: np.ndarray, sizes: np.ndarray, values: np.ndarray, weights: np.ndarray, shift: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Sum up values less a shift near their mean, in each combination of levels that has weight.

    Return the combinations' codes, weights and means, and the sum of squares within them.
    """
    count = sizes.prod()
    sums, squares = np.zeros((count, 2)), np.zeros(_STRETCH)
    cells, centred = np.empty(_STRETCH, np.int32), np.empty(_STRETCH)
    for first in range(0, len(values), _STRETCH):
        own, scales = values[first : first + _STRETCH], weights[first:]
        for i in range(len(own)):
            gap = own[i] - shift
            cells[i], centred[i] = 0, scales[i] * gap if len(weights) else gap
            squares[i] += centred[i] * gap
        for factor in range(len(sizes)):
            levels, size = codes[factor][first:], np.int32(sizes[factor])
            for i in range(len(own)):
                cells[i] = cells[i] * size + levels[i]
        for i in range(len(own)):
            sums[np.uint32(cells[i]), 0] += scales[i] if len(weights) else 1.0
            sums[np.uint32(cells[i]), 1] += centred[i]
    within = squares.sum()
    found, totals, means = np.empty((count, len(sizes)), np.int32), np.empty(count), np.empty(count)
    levels, held = np.zeros(len(sizes), np.int32), 0
    for cell in range(count):
        if sums[cell, 0]:
            totals[held], means[held] = sums[cell, 0], sums[cell, 1] / sums[cell, 0]
            within -= sums[cell, 1] * means[held]
            for factor in range(len(sizes)):
                found[held, factor] = levels[factor]
            held += 1
        for factor in range(len(sizes) - 1, -1, -1):  # count on, as an odometer does
            levels[factor] += 1
            if levels[factor] < sizes[factor]:
                break
            levels[factor] = 0
    return found[:held], totals[:held], means[:held], max(within, 0.0)


@kernel(fastmath={"contract"})
def add_shifted(gram: np.ndarray, other: np.ndarray, step: np.ndarray, keep: bool) -> None:
    """Add the upper triangle of `other`, restated about a shift that is `step` further on.

    Without `keep` it replaces `gram`, and may be `gram`. Chan, Golub and LeVeque (1979).
    """
    last = len(step)
    weight, sums = other[last, last], other[:last, last].copy()
    moved = sums - weight * step
    for i in range(last):
        into, row = gram[i], other[i]
        for j in range(np.uint64(i), np.uint64(last)):
            into[j] = (into[j] if keep else 0.0) + (row[j] - sums[i] * step[j] - step[i] * moved[j])
        into[last] = (into[last] if keep else 0.0) + moved[i]
    gram[last, last] = (gram[last, last] if keep else 0.0) + weight


@kernel
def mirror(matrix: np.ndarray) -> None:
    """Copy the upper triangle to the lower, a cache line of columns at a time."""
    for first in range(0, len(matrix), PAD):
        for i in range(first + 1, len(matrix)):
            for j in range(first, min(first + PAD, i)):
                matrix[i, j] = matrix[j, i]


@kernel
def _move_shift(gram: np.ndarray, shift: np.ndarray, new: np.ndarray) -> None:
    if gram[len(shift), len(shift)] > 0:
        add_shifted(gram, gram, new - shift, False)
    for j in range(len(shift)):
        shift[j] = new[j]


@kernel
def merge_grams(
    grams: np.ndarray,
    shifts: np.ndarray,
    others: np.ndarray,
    other_shifts: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Add each group of `others` to its group in `grams`, about the shift of the heavier."""
    last = shifts.shape[1]
    for k in range(len(codes)):
        gram, shift = grams[codes[k]], shifts[codes[k]]
        if others[k, last, last] > 4 * gram[last, last]:
            _move_shift(gram, shift, other_shifts[k])
        add_shifted(gram, others[k], shift - other_shifts[k], True)


@kernel
def add_grouped(
    rows: np.ndarray,  # (n, width + 1), the last column ones
    weights: np.ndarray,
    is_weighted: bool,
    order: np.ndarray,
    bounds: np.ndarray,  # of each group in `order`
    shifts: np.ndarray,  # (groups, width)
    grams: np.ndarray,  # (groups, size, size)
) -> None:
    """As `add_gram`, for each group by itself. A group has few rows, so they stay rows."""
    width, size, step = shifts.shape[1], grams.shape[1], _TILE_ROWS
    tiles = _aligned_zeros(2, step * size)
    tile, weighted = tiles[0], tiles[1 if is_weighted else 0]
    for group in range(len(bounds) - 1):
        own, shift, gram = order[bounds[group] : bounds[group + 1]], shifts[group], grams[group]
        weight = 0.0
        for i in own:
            weight += weights[i]
        if weight > 8 * gram[width, width]:  # the shift follows rows that outweigh all before them
            mean = rows[own[0], :width].copy()
            for i in own:
                for j in range(width):
                    mean[j] += weights[i] / weight * (rows[i, j] - rows[own[0], j])
            _move_shift(gram, shift, mean)
        for first in range(0, len(own), step):
            count = min(step, len(own) - first)
            for r in range(count):
                i, later = own[first + r], min(bounds[group] + first + r + 8, len(order) - 1)
                for j in range(0, width + 8, 8):
                    prefetch(rows, order[later] * (width + 1) + j)
                for j in range(r // 8 * 8 if r < size else size, size, 8):
                    prefetch(gram, r * size + j)
                source, target = rows[i], tile[r * size : (r + 1) * size]
                for j in range(width):
                    target[j] = source[j] - shift[j]
                target[width] = 1.0
            for r in range(count if is_weighted else 0):
                for at in range(r * size, (r + 1) * size, LANES):
                    store(weighted, at, fma(zero(), weights[own[first + r]], load(tile, at)))
            _add_outer_products(gram, tile, weighted, count)
