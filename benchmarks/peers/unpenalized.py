"""Peers for least squares and the other families."""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np

from peers import CORES, first_slope, squared_error


def sklearn(task):
    from sklearn.linear_model import Ridge

    model = Ridge(alpha=0, solver="cholesky", copy_X=False)  # its fastest least squares
    return first_slope(model.fit(*task.arrays()).coef_[0])


def glum(task, family="normal", formula=None):
    from glum import GeneralizedLinearRegressor

    frame = task.frame()
    model = GeneralizedLinearRegressor(alpha=0, family=family, drop_first=True, formula=formula)
    y = frame.pop(task.response)
    y = np.exp(y) if family == "gamma" else y
    model.fit(frame, y)
    return lambda: {"x0": model.coef_[0], "error": np.mean((y - model.predict(frame)) ** 2)}


def pyfixest(task, formula=None, cluster=None, alternating=False):
    """Its default way to take out the levels is the quicker, but fails on a raw cubic."""
    import pyfixest

    formula = formula or f"y ~ {' + '.join(task.numbers)} | {' + '.join(task.categories)}"
    errors = {"CRV1": cluster} if cluster else "iid"
    lean = {"lean": True, "copy_data": False}
    demeaner = pyfixest.MapDemeaner() if alternating else None
    fit = pyfixest.feols(formula, task.frame(), vcov=errors, demeaner=demeaner, **lean)
    return first_slope(fit.coef()["x0"])


def _solved(gram):
    """`gram` is that of [X, 1, y]."""
    return first_slope(np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])[0])


def duckdb(task):
    import duckdb

    names = [f"{name}::double" for name in [*task.numbers, "1", task.response]]
    pairs = list(combinations_with_replacement(range(len(names)), 2))
    conditions = [f"{name} is not null" for name in task.numbers]
    conditions += ["{} > {}".format(*task.above)] if task.above else []
    sums = ", ".join(f"sum({names[i]} * {names[j]})" for i, j in pairs)
    query = f"select {sums} from read_parquet(?) where {' and '.join(conditions)}"
    gram = np.empty((len(names), len(names)))
    for (i, j), value in zip(pairs, duckdb.execute(query, [task.files]).fetchone(), strict=True):
        gram[i, j] = gram[j, i] = value
    return _solved(gram)


@cache
def _dask_client():
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return Client(n_workers=CORES, threads_per_worker=1, **local)


def dask(task):
    """A Gram matrix for each partition of a Dask frame, written by hand."""
    import dask.dataframe as dd

    def gram(frame):
        rows = frame.assign(one=1.0)[[*task.numbers, "one", task.response]].to_numpy(float)
        return rows.T @ rows

    client = _dask_client()
    frames = dd.read_parquet(
        task.files, parquet_file_extension=None, columns=[*task.numbers, task.response]
    ).to_delayed()
    return _solved(sum(client.gather(client.map(gram, client.compute(frames)))))


@cache
def _spark_session():
    from pyspark.sql import SparkSession

    settings = {"master": f"local[{CORES}]", "driver.memory": "12g", "ui.enabled": "false"}
    settings |= dict.fromkeys(["driver.host", "driver.bindAddress"], "127.0.0.1")
    options = {f"spark.{name}": value for name, value in settings.items()}
    return SparkSession.builder.config(map=options).getOrCreate()


def spark(task):
    """Spark ML by the normal equations, its one-pass solver."""
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression

    rows = _spark_session().read.parquet(*task.files)
    vectors = VectorAssembler(inputCols=task.numbers, outputCol="features").transform(rows)
    model = LinearRegression(labelCol=task.response, solver="normal").fit(vectors)
    return first_slope(model.coefficients[0])


def _from_cells(task, cells):
    """Weighted least squares on each cell's mean gives the coefficients of the rows."""
    import pandas as pd

    x = pd.get_dummies(cells[task.categories], drop_first=True, dtype=float).assign(one=1.0)
    rows, n, total = x.to_numpy(), cells["n"].to_numpy(float), cells["total"].to_numpy()
    right = rows.T @ total
    slopes = np.linalg.solve((rows.T * n) @ rows, right)
    return lambda: {"error": (cells["squares"].sum() - slopes @ right) / n.sum()}


def duckdb_cells(task):
    import duckdb

    keys = ", ".join(task.categories)
    sums = "count(*) as n, sum(y) as total, sum(y * y) as squares"
    query = f"select {keys}, {sums} from read_parquet(?) group by all"
    return _from_cells(task, duckdb.execute(query, [task.files]).df())


def polars_cells(task):
    import polars as pl

    y = pl.col("y")
    cells = pl.scan_parquet(task.files).group_by(task.categories)
    cells = cells.agg(n=pl.len(), total=y.sum(), squares=(y * y).sum())
    return _from_cells(task, cells.collect(engine="streaming").to_pandas())


def formulaic_glum(task, terms):
    from formulaic import model_matrix
    from glum import GeneralizedLinearRegressor

    frame = task.frame()
    x, y = np.asarray(model_matrix(f"{terms} - 1", frame, output="numpy")), frame["y"].to_numpy()
    model = GeneralizedLinearRegressor(alpha=0).fit(x, y)
    return squared_error(x, y, model.coef_, model.intercept_)
