"""Small datasets for tests, and comparisons with statsmodels."""

import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from hypothesis import settings
from numpy.testing import assert_allclose

import tallfit


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def shop(rows=400, seed=0):
    """Numbers x, z and u > 0; labels g and h; an integer k; a flag b; weights w; counts f."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "z": random.normal(5, 2, rows),
            "u": random.uniform(1, 9, rows),
            "g": random.choice(["red", "green", "blue"], rows),
            "h": random.choice(["north", "south", "east", "west"], rows),
            "k": random.choice([1, 2, 10], rows),
            "b": random.random(rows) < 0.4,
            "w": random.uniform(0.2, 3, rows),
            "f": random.integers(1, 4, rows),
        }
    )
    signal = 1 + frame.x * (1 + (frame.g == "red")) - 0.3 * frame.z + (frame.h == "east")
    return frame.assign(y=signal + random.normal(size=rows))


def write(folder, *parts, **options):
    """Write each frame, table or dict of columns as one file of a dataset."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, part in enumerate(parts):
        pq.write_table(pa.table(part), folder / f"part-{number}.parquet", **options)
    return folder


def split(frame, count):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), count)]


def matrices(formula, frame, **options):
    y, x = formulaic.model_matrix(formula, frame, **options)
    return y.iloc[:, 0].astype(float), x.astype(float)


def reference(formula, frame, weights=1.0):
    return sm.WLS(*matrices(formula, frame), weights=weights).fit(method="qr")


def assert_same_fit(model, expected, rtol=1e-9):
    """The model's estimated coefficients are those of a statsmodels result, in order."""
    names = [name for name, value in model.coefficients.items() if value is not None]
    assert names == list(expected.params.index)
    assert_allclose([model.coefficients[n] for n in names], expected.params, rtol, atol=1e-11)
    assert_allclose([model.standard_errors[n] for n in names], expected.bse, rtol)


def refusal(call, *arguments, **options):
    with pytest.raises(tallfit.InvalidArgument) as caught:
        call(*arguments, **options)
    return str(caught.value)
