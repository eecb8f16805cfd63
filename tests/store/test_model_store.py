import pytest

from tallfit_service.errors import FailedPrecondition, InvalidArgument, NotFound
from tallfit_service.store.models import ModelStore


@pytest.fixture
def store(database, publish):
    for _ in range(3):
        publish("cost")
    return ModelStore(database)


def test_references(store):
    store.set_alias("cost@2", "prod")
    assert [store.get(name).number for name in ("cost", "cost@1", "cost@prod")] == [3, 1, 2]
    assert store.set_alias("cost", "prod").aliases == ["prod"]
    assert store.get("cost@2").aliases == []


def test_numbers_are_never_used_again(store, publish):
    store.delete("cost@3")
    assert store.get("cost").number == 2
    assert publish("cost") == 4
    store.set_alias("cost", "prod")
    store.delete("cost")
    assert store.newest(10) == []
    assert publish("cost") == 5
    assert store.get("cost").aliases == []


def test_an_alias_protects_its_revision(store):
    store.set_alias("cost@1", "prod")
    with pytest.raises(FailedPrecondition, match="cost@prod"):
        store.delete("cost@1")
    store.delete("cost@prod")
    store.delete("cost@1")
    assert [revision.number for revision in store.history("cost", 10)] == [3, 2]


@pytest.mark.parametrize(
    ("reference", "error", "message"),
    [
        ("cots", NotFound, "Did you mean 'cost'"),
        ("cost@9", NotFound, "newest is cost@3"),
        ("cost@", NotFound, "no revision"),
        ("cost@" + "9" * 30, NotFound, "no revision"),
        ("", InvalidArgument, "not a model name"),
        ("a b", InvalidArgument, "not a model name"),
    ],
)
def test_a_bad_reference_deletes_nothing(store, reference, error, message):
    with pytest.raises(error, match=message):
        store.delete(reference)
    assert len(store.history("cost", 10)) == 3


def test_an_alias_cannot_look_like_a_revision(store):
    with pytest.raises(InvalidArgument, match="not an alias"):
        store.set_alias("cost", "2")
