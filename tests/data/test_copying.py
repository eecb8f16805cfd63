"""Arrow's buffers are read by address, so every offset and type must come out as Arrow has it."""

import numpy as np
import pyarrow as pa
from datasets import seeded
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tallfit_service.data.kernels import EVERY_ROW, copy_columns, locate

ROWS = 100


@seeded(150)
@given(
    kind=st.sampled_from(["f8", "f4", "i8", "i4", "i2", "i1"]),
    offset=st.integers(0, 17),
    start=st.integers(0, 17),
    null_share=st.sampled_from([0, 0.3]),
    odd=st.sampled_from([1, np.nan, np.inf]),
    picking=st.booleans(),
)
def test_any_stretch_of_a_column_is_copied(kind, offset, start, null_share, odd, picking):
    random = np.random.default_rng(offset)
    values, nulls = random.normal(0, 20, ROWS).astype(kind), random.random(ROWS) < null_share
    values[-1] = odd if kind[0] == "f" else 1
    array = pa.array(values, mask=nulls)[offset:]
    expected = np.where(nulls, np.nan, values.astype(float))[offset + start :]
    picks = np.flatnonzero(random.random(len(expected)) < 0.5) if picking else EVERY_ROW
    expected = expected[picks] if picking else expected
    out = np.empty((1, len(expected)))
    dirty = copy_columns(np.array([locate(array)]), start, picks, out)
    assert_array_equal(out[0], expected)
    assert (len(dirty) == 0) == (np.isfinite(expected).all() and not array.null_count)
