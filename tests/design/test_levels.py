import pickle

import numpy as np
from datasets import seeded
from hypothesis import given
from hypothesis import strategies as st

from tallfit_service.design import arrow
from tallfit_service.design.levels import Levels

labels = st.binary(max_size=3) | st.binary(max_size=2).map(lambda end: b"shared prefix 01" + end)


@seeded(100)
@given(st.lists(st.lists(labels, max_size=40), max_size=6))
def test_text_is_numbered_in_order_of_arrival(batches):
    levels, expected = Levels.empty(is_text=True), {}
    for batch in batches:
        codes = levels.code(arrow.from_texts(batch), grow=True)
        assert codes.tolist() == [expected.setdefault(text, len(expected)) for text in batch]
    sent = pickle.loads(pickle.dumps(levels))
    assert sent.labels.to_pylist() == list(expected)
    asked = arrow.from_texts([*expected, b"never seen anywhere"])
    assert sent.code(asked, grow=False).tolist() == [*range(len(expected)), -1]


def test_many_keys_survive_growth():
    keys = np.random.default_rng(0).integers(-(2**62), 2**62, 50_000)
    levels = Levels.empty(is_text=False)
    for chunk in np.array_split(np.r_[keys, keys], 70):
        levels.code(chunk, grow=True)
    assert np.array_equal(levels.labels, keys)
