from itertools import pairwise

import numpy as np
import pytest
from datasets import seeded
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tallfit_service.stats.batch import CONSTANT, Batch, Block, Layout
from tallfit_service.stats.gram import Gram
from tallfit_service.stats.moment_kernels import centred_rows
from tallfit_service.stats.moments import MomentsAccumulator
from tallfit_service.stats.tables import ONES, Table

BLOCKS = (Block(0, CONSTANT), Block(1, CONSTANT), Block(0, 1), Block(1, 0))
SIZES, ROWS = (5, 9), 200


@seeded(40)
@given(
    width=st.sampled_from([3, 8, 21, 780]),
    cuts=st.lists(st.integers(1, ROWS - 1), max_size=6, unique=True),
    weighted=st.booleans(),
    centred=st.booleans(),
)
def test_merged_parts_equal_the_one_hot_gram_matrix(width, cuts, weighted, centred):
    random, layout = np.random.default_rng(width), Layout(width, BLOCKS)
    dense = random.normal(size=(width, ROWS)) + np.linspace(0, 30, ROWS)
    codes = np.stack([random.integers(0, size, ROWS, dtype=np.int32) for size in SIZES])
    weights = random.exponential(size=ROWS) if weighted else None
    total = MomentsAccumulator(layout)
    for start, stop in pairwise([0, *sorted(cuts), ROWS]):
        relabel = [random.permutation(size).astype(np.int32) for size in SIZES]
        local = np.stack([np.argsort(r)[c] for r, c in zip(relabel, codes, strict=True)])
        batch, part = (
            Batch(dense, local.astype(np.int32), SIZES, weights),
            MomentsAccumulator(layout),
        )
        for rows in filter(len, np.array_split(np.arange(start, stop), 2)):
            part.add(batch.take(rows))
        total.absorb(part.finish(), relabel, SIZES)

    coded = [np.eye(SIZES[f])[codes[f]].T * (1 if p < 0 else dense[p]) for f, p in BLOCKS]
    x, w = np.concatenate([dense, *coded]), np.ones(ROWS) if weights is None else weights
    x -= centred * np.average(x, axis=1, weights=w)[:, None]
    order = random.permutation(len(x))
    gram, expected = Gram(total.finish(), centred), (x * w) @ x.T
    assert_allclose(gram.upper(order), np.triu(expected[np.ix_(order, order)]), 1e-11, 1e-9)
    assert_allclose(gram.diagonal, expected.diagonal(), 1e-11)


def test_a_large_mean_costs_no_digits_and_a_constant_has_no_variance():
    noise = np.random.default_rng(0).integers(-99, 99, 3000).astype(float)
    dense = np.stack([noise + 1.7e12, np.full(3000, 0.1), noise])
    batch, total = (
        Batch(dense, np.empty((0, 3000), np.int32), ()),
        MomentsAccumulator(Layout(3, ())),
    )
    for rows in np.array_split(np.arange(3000), 7):
        part = MomentsAccumulator(Layout(3, ()))
        part.add(batch.take(rows))
        total.absorb(part.finish(), None, ())
    assert_allclose(
        Gram(total.finish(), True).diagonal, [3000 * noise.var(), 0, 3000 * noise.var()], 1e-14
    )


@pytest.mark.parametrize("dense_cells", [0, 500, 10**6], ids=["sparse", "outgrown", "dense"])
def test_tables_count_alike_in_either_form(dense_cells):
    random, table, expected = np.random.default_rng(0), Table(dense_cells), np.zeros((90, 30))
    for size in (3, 10, 30):
        a, b = random.integers(0, [[3 * size], [size]], (2, 500_000), dtype=np.int32)
        table.add(a, b, ONES, (3 * size, size))
        np.add.at(expected, (a, b), 1)
    a, b, counts = table.cells()
    assert np.array_equal(counts, expected[a, b])
    assert len(counts) == np.count_nonzero(expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_categories_alone_are_summed_by_cell_without_losing_digits(weighted):
    random, rows = np.random.default_rng(0), 4000
    codes = np.stack([random.integers(0, size - 1, rows, dtype=np.int32) for size in SIZES])
    noise = random.integers(-99, 99, rows) + 10.0 * codes[0]
    weights = random.exponential(size=rows) if weighted else None
    batch, total = (
        Batch(noise[None] + 1e15, codes, SIZES, weights),
        MomentsAccumulator(Layout(1, BLOCKS[:2])),
    )
    for part in np.split(np.arange(rows), [1500, 1510]):  # the middle one is too short to collapse
        total.add(batch.take(part))
    x = np.concatenate(
        [noise[None], *(np.eye(size)[c].T for size, c in zip(SIZES, codes, strict=True))]
    )
    w = np.ones(rows) if weights is None else weights
    x -= np.average(x, axis=1, weights=w)[:, None]
    assert_allclose(Gram(total.finish(), True).full(np.arange(len(x))), (x * w) @ x.T, 1e-11, 1e-9)


@seeded(40)
@given(width=st.integers(0, 20), rows=st.integers(0, 70))
def test_columns_turn_into_rows_at_any_size(width, rows):
    dense, centre = np.split(np.random.default_rng(0).normal(size=(width, rows + 1)), [rows], 1)
    expected = np.c_[(dense - centre).T, np.ones(rows)]
    assert np.array_equal(centred_rows(dense, centre.ravel()), expected)


@seeded(60)
@given(width=st.integers(1, 18), rows=st.integers(1, 400), weighted=st.booleans())
def test_the_gram_matrix_is_right_wherever_its_tiles_end(width, rows, weighted):
    random = np.random.default_rng(rows)
    dense, w = random.normal(size=(width, rows)), random.exponential(size=rows) ** weighted
    total = MomentsAccumulator(Layout(width, ()))
    total.add(Batch(dense, np.empty((0, rows), np.int32), (), w if weighted else None))
    z = np.r_[dense - np.average(dense, axis=1, weights=w)[:, None], np.ones((1, rows))]
    assert_allclose(total.finish().gram, (z * w) @ z.T, 1e-12, 1e-11)
