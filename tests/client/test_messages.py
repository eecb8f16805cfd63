"""Options follow the descriptor, including kinds of field that FitSpec does not have."""

import argparse
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

import tallfit
import tallfit.aio
from tallfit.cli.flags import add_flags, read_flags
from tallfit.messages import build, to_dict
from tallfit.v1.fit_pb2 import METHOD_OLS, FitSpec

FILE = """
name: "options.proto" syntax: "proto2"
message_type {
  name: "Options"
  field { name: "penalties" number: 1 label: LABEL_REPEATED type: TYPE_DOUBLE }
  field { name: "factors" number: 2 label: LABEL_REPEATED type_name: "FactorsEntry" }
  field { name: "inner" number: 3 label: LABEL_OPTIONAL type_name: "Options" }
  field { name: "use_cache" number: 4 label: LABEL_OPTIONAL type: TYPE_BOOL }
  field { name: "folds" number: 5 label: LABEL_OPTIONAL type: TYPE_INT32 }
  nested_type {
    name: "FactorsEntry" options { map_entry: true }
    field { name: "key" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
    field { name: "value" number: 2 label: LABEL_OPTIONAL type: TYPE_DOUBLE }
  }
}
"""
POOL = descriptor_pool.DescriptorPool()
POOL.Add(text_format.Parse(FILE, descriptor_pb2.FileDescriptorProto()))
Options = message_factory.GetMessageClass(POOL.FindMessageTypeByName("Options"))


def test_keywords_become_typed_fields():
    spec = build(FitSpec, {"data": Path("/a"), "method": "ols", "where": None})
    assert spec == FitSpec(data=["/a"], method=METHOD_OLS)


def test_every_kind_of_field_survives_a_round_trip():
    values = {"penalties": [1, 2], "factors": {"a": 0}, "inner": {"folds": 0}, "use_cache": False}
    assert to_dict(build(Options, values | {"penalties": np.array([1, 2])})) == values


def test_every_kind_of_field_gets_a_flag():
    add_flags(parser := argparse.ArgumentParser(), Options)
    words = '--penalties 1 --penalties 2 --factors a=b=3 --no-use-cache --inner {"folds":5}'
    assert read_flags(parser.parse_args(words.split()), Options) == {
        "penalties": [1, 2],
        "factors": {"a=b": 3},
        "inner": {"folds": 5},
        "use_cache": False,
    }


@pytest.mark.parametrize(
    ("size", "expected"), [("2GB", 2 * 10**9), ("1.5 MiB", 3 << 19), ("70", 70), (1e9, 10**9)]
)
def test_sizes(size, expected):
    assert build(FitSpec, {"memory_budget": size}).memory_budget == expected


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        (FitSpec, {"wieghts": "w"}, "Did you mean 'weights'"),
        (FitSpec, {"missing": "dorp"}, "Did you mean 'drop'"),
        (FitSpec, {"weights": [1.0]}, "must be text"),
        (FitSpec, {"memory_budget": "lots"}, "must be a size"),
        (Options, {"folds": 2.5}, "whole number"),
        (Options, {"folds": 2**40}, "32 bits"),
        (Options, {"folds": True}, "must be a number"),
        (Options, {"factors": [1]}, "must be a dict"),
    ],
)
def test_a_bad_option_names_its_field(kind, values, message):
    with pytest.raises(tallfit.InvalidArgument, match=message) as caught:
        build(kind, values)
    assert [caught.value.field] == list(values)


def test_the_cli_starts_without_heavy_imports():
    code = "import sys, tallfit.cli; tallfit.cli.parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pyarrow", "pandas", "rich", "tallfit_service"} & set(loaded)


@pytest.mark.parametrize("package", [tallfit, tallfit.aio])
def test_public_signatures_can_be_read_without_the_optional_libraries(package):
    public = [getattr(package, name) for name in package.__all__]
    methods = [m for kind in public for _, m in inspect.getmembers(kind, inspect.isfunction)]
    assert methods
    for function in filter(inspect.isfunction, public + methods):
        inspect.signature(function)  # raises on a name that is imported only for type checking
