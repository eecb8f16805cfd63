import datetime
import gc
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
import sqlalchemy as sa
from datasets import write

from tallfit_service.design.rows import ArrowRows, PlainRows
from tallfit_service.errors import NotFound
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.jobs.fitter import Fitter
from tallfit_service.model.model import OBJECT_BYTES
from tallfit_service.model.predict import PredictOptions
from tallfit_service.progress import Monitor
from tallfit_service.store import artifacts
from tallfit_service.store.catalog import Catalog


@pytest.fixture(scope="module")
def artifact(sales):
    fitter = Fitter(None, 1, None)
    spec = FitSpec.parse({"data": [str(sales)], "formula": "y ~ x"})
    yield fitter.fit(spec, Monitor(), datetime.date.today())
    fitter.close()


def test_a_warm_prediction_runs_no_query(database, publish, artifact):
    publish("m", artifact)
    catalog, queries = Catalog(database, 1 << 30), []

    def predict():
        catalog.load("m").model.predict(PlainRows({"x": [1.0]}, 1), PredictOptions("confidence"))

    def record(*event):
        queries.append(event)

    sa.event.listen(sa.Engine, "before_cursor_execute", record)
    try:
        predict()
        cold = len(queries)
        predict()
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", record)
    assert len(queries) == cold > 0


def test_a_refresh_sees_new_revisions_and_deletions(database, publish, artifact):
    publish("m", artifact)
    catalog = Catalog(database, 1 << 30)
    first = catalog.load("m")
    publish("m", artifact)
    catalog.refresh()
    assert catalog.load("m").reference == "m@2" and catalog.load("m@1") is first
    catalog.store.delete("m")
    catalog.refresh()
    with pytest.raises(NotFound):
        catalog.load("m@1")


def test_a_refresh_sees_an_alias_move_and_forgets_nothing_else(database, publish, artifact):
    catalog, other = Catalog(database, 1 << 30), Catalog(database, 1 << 30).store
    for name in "mmn":
        publish(name, artifact)
    other.set_alias("m@1", "prod")
    other.set_alias("m@1", "fixed")
    before = [catalog.load(name).reference for name in ("m@prod", "m@fixed", "m@2", "n")]
    other.set_alias("m@2", "prod")
    publish("m", artifact)
    catalog.refresh()
    assert (before[0], catalog.load("m@prod").reference) == ("m@1", "m@2")
    catalog.store = None  # as if the database had gone
    assert [catalog.load(name).reference for name in ("m@fixed", "m@2", "n")] == before[1:]


def test_a_change_during_a_first_load_is_seen_and_the_model_is_warm(
    database, publish, artifact, monkeypatch
):
    publish("m", artifact)
    catalog, read = Catalog(database, 1 << 30), artifacts.read

    def read_after_a_change(*arguments):
        monkeypatch.undo()
        publish("m", artifact)
        catalog.refresh()
        return read(*arguments)

    monkeypatch.setattr(artifacts, "read", read_after_a_change)
    assert catalog.load("m").reference == "m@2"
    catalog.store = None
    assert catalog.load("m").reference == "m@2"


def test_the_least_recently_used_model_leaves_a_full_cache(database, publish, artifact):
    for name in "abc":
        publish(name, artifact)
    catalog = Catalog(database, int(2.5 * OBJECT_BYTES))
    a, b = catalog.load("a"), catalog.load("b")
    catalog.load("a")
    catalog.load("c")
    assert catalog.load("a") is a and catalog.load("b") is not b


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ C(g) * x + C(g):C(h)", "method": "ridge", "penalty": 1},
        {"formula": "y ~ x", "by": "h"},
    ],
    ids=["wide", "grouped"],
)
def test_a_model_is_charged_about_the_memory_that_it_holds(database, publish, tmp_path, options):
    random = np.random.default_rng(0)
    columns = dict(zip("xy", random.normal(size=(2, 30_000)), strict=True))
    columns |= {"g": random.integers(20_000, size=30_000), "h": random.integers(300, size=30_000)}
    fitter = Fitter(None, 1, None)
    spec = FitSpec.parse({"data": [str(write(tmp_path / "data", columns))], **options})
    publish("m", fitter.fit(spec, Monitor(), datetime.date.today()))
    fitter.close()

    def used():
        entry = Catalog(database, 1 << 30).load("m")
        entry.model.coefficients(0, entry.model.coefficient_count)
        entry.model.predict(ArrowRows(pa.table(columns)), PredictOptions())
        return entry

    used()  # loads the kernels
    tracemalloc.start()
    entry = used()
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.7 * held < entry.size < 1.5 * held
