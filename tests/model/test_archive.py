"""Exporting a model as one file, and importing it."""

import dataclasses
import os

import numpy as np
import pytest
from support.zoo import KINDS, WITH_INTERVALS, rows, zoo_of

import tallfit
from tallfit_service import errors
from tallfit_service.model import archive
from tallfit_service.model.artifact import FORMAT_VERSION, Artifact


@pytest.fixture(scope="module")
def zoo(client, tmp_path_factory):
    return zoo_of(client, tmp_path_factory)


@pytest.fixture
def exported(zoo, tmp_path):
    return lambda kind: zoo.model(kind).export(tmp_path / kind, overwrite=True).read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_an_import_answers_exactly_as_the_original(client, zoo, tmp_path, kind):
    model, table = zoo.model(kind), rows(200, seed=2, odd=True)
    copy = client.import_model(model.export(tmp_path / "model"), name=f"imported-{kind}")
    options = {"interval": "confidence"} if kind in WITH_INTERVALS else {}
    assert copy.predict(table, **options) == model.predict(table, **options)
    for part in ("coefficients", "statistics", "notices", "spec", "inputs", "provenance"):
        assert getattr(copy, part) == getattr(model, part)
    if not model.no_inference:
        assert copy.p_values == model.p_values
    if not model.no_inference and kind != "grouped":
        np.testing.assert_array_equal(copy.covariance(), model.covariance())
        hypothesis = [f"`{next(iter(model.coefficients))}` = 1"]
        assert copy.test(hypothesis) == model.test(hypothesis)


def test_an_import_keeps_the_name_and_adds_a_revision(client, sales, tmp_path):
    model = client.fit(sales, "y ~ x", name="exported")
    copy = client.import_model(model.export(tmp_path / "model"))
    assert (copy.reference, copy.job) == ("exported@2", "")
    assert copy.provenance["files"] == 1
    assert copy.details("files")["path"].to_pylist() == [str(sales)]


def test_an_export_replaces_nothing_unasked_and_leaves_nothing_if_it_fails(zoo, tmp_path):
    (path := tmp_path / "model").write_text("mine")
    with pytest.raises(tallfit.InvalidArgument, match="overwrite=True"):
        zoo.model("ols").export(path)
    with pytest.raises(tallfit.InvalidArgument, match="without naming one"):
        zoo.model("grouped").group("a").export(path, overwrite=True)
    with pytest.raises(tallfit.InvalidArgument, match="Cannot write"):
        zoo.model("ols").export(tmp_path / "no" / "folder")
    assert (os.listdir(tmp_path), path.read_text()) == (["model"], "mine")


def preamble(version=FORMAT_VERSION, manifest=8, total=100):
    return archive.PREAMBLE.pack(archive.MAGIC, version, manifest, total)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda data: b"", "NOT_A_MODEL"),
        (lambda data: b"PAR1" + data, "NOT_A_MODEL"),
        (lambda data: data[:12], "MODEL_DAMAGED"),
        (lambda data: data[:-1], "MODEL_DAMAGED"),
        (lambda data: data + b"\n", "MODEL_DAMAGED"),
        (lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:], "MODEL_DAMAGED"),
        (lambda data: preamble(version=FORMAT_VERSION + 1) + data[32:], "MODEL_FORMAT"),
        (lambda data: preamble(total=1 << 40) + data[32:], "MODEL_TOO_LARGE"),
        (lambda data: preamble(manifest=1 << 30) + data[32:], "MODEL_TOO_LARGE"),
    ],
)
def test_a_spoilt_file_is_refused_by_name(client, exported, tmp_path, spoil, reason):
    (tmp_path / "spoilt").write_bytes(spoil(exported("ols")))
    with pytest.raises(tallfit.TallfitError) as caught:
        client.import_model(tmp_path / "spoilt", name="spoilt")
    assert caught.value.reason == reason
    assert "spoilt" not in [model.name for model in client.list_models()]


def test_an_oversized_file_is_refused_from_its_first_bytes():
    def chunks():
        yield preamble(total=archive.MAX_FILE_BYTES + 1)
        raise AssertionError("it read on")

    with pytest.raises(errors.ResourceExhausted):
        archive.read(chunks())


def last(value):
    return lambda array: np.r_[array[:-1], value].astype(array.dtype)


@pytest.mark.parametrize(
    ("kind", "name", "change", "words"),
    [
        ("ols", "linear/effects", lambda a: a[:-1], "wrong form"),
        ("ols", "linear/centre", lambda a: a.view("i8"), "wrong form"),
        ("ols", "design/0/offsets", last(10**6), "out of order or range"),
        ("ols", "design/0/text", lambda a: np.full_like(a, 97), "a level twice"),
        ("ols", "design/0/keys", lambda a: np.arange(3), "no model has"),
        ("ols", "design/1/keys", lambda a: a[:0], "no levels"),
        ("aliased", "design/2/keys", last(7 << 32), "levels that do not exist"),
        ("aliased", "estimability/rows", last(10**6), "out of range"),
        ("aliased", "inference/covariance/panel/0", lambda a: a[1:], "wrong form"),
        ("lasso", "path/columns", last(-1), "out of range"),
        ("robust", "tables/2/0", last(10**9), "out of order or range"),
        ("noise", "noise/linear/effects", lambda a: a[:1], "wrong form"),
        ("kernel", "kernel/centres", lambda a: a[1:], "wrong form"),
        ("grouped", "groups/places", lambda a: a[[0, 0, 2]], "overlap"),
    ],
)
def test_arrays_that_disagree_are_refused_despite_a_right_checksum(
    exported, kind, name, change, words
):
    found = archive.read([exported(kind)])
    arrays = {**found.artifact.arrays, name: change(found.artifact.arrays.get(name))}
    crafted = dataclasses.replace(found, artifact=Artifact(found.artifact.header, arrays))
    with pytest.raises(errors.InvalidArgument, match=words):
        archive.read(archive.write(crafted))


@pytest.mark.parametrize(
    "change",
    [
        lambda found: found.spec.update(no_such_option=1),
        lambda found: found.artifact.header.update(method="magic"),
        lambda found: found.artifact.header["statistics"].update(rows=0.5),
        lambda found: found.artifact.header["design"]["terms"].append(["__import__('os')"]),
        lambda found: found.artifact.header.update(formula="\ud800"),
    ],
)
def test_a_header_that_no_reply_could_hold_is_never_stored(client, exported, tmp_path, change):
    change(found := archive.read([exported("ols")]))
    (tmp_path / "crafted").write_bytes(b"".join(archive.write(found)))
    with pytest.raises(tallfit.InvalidArgument, match="damaged"):
        client.import_model(tmp_path / "crafted", name="crafted")
    assert "crafted" not in [model.name for model in client.list_models()]


@pytest.mark.parametrize("method", ["kernel_ridge", "gaussian_process", "svr"])
def test_a_kernel_model_with_no_intercept_can_be_imported(client, sales, tmp_path, method):
    model = client.fit(sales, "y ~ x - 1", method=method, sigma=1, penalty=0.1, centres=10)
    copy, new = client.import_model(model.export(tmp_path / "model")), {"x": [-1.0, 0.5]}
    assert copy.predict(new) == model.predict(new)
