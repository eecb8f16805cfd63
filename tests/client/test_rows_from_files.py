"""The files that `tallfit predict` reads, as people and spreadsheets save them."""

import pytest

from tallfit import InvalidArgument
from tallfit.cli import tables

INPUTS = {"bid": "number", "zip": "text"}


@pytest.mark.parametrize(
    "text",
    [
        "bid,zip\n1.5,007\n,NA\n",
        "\ufeffbid;zip\r\n1.5;007\r\n;NA\r\n",
        "bid\tzip\n1.5\t007\n\tNA\n",
        " bid , zip\n 1.5 ,007\n  \n,NA",
    ],
    ids=["plain", "semicolons", "tabs", "spaces"],
)
def test_csv_in_ordinary_forms(tmp_path, text):
    (tmp_path / "rows.csv").write_bytes(text.encode())
    table = tables.read([str(tmp_path / "rows.csv")], INPUTS, {})
    assert table.to_pydict() == {"bid": [1.5, None], "zip": ["007", "NA"]}


def test_a_short_row_is_refused_and_never_skipped(tmp_path):
    (tmp_path / "rows.csv").write_text("bid,zip\n1.5,007\n2.5\n")
    with pytest.raises(InvalidArgument, match="Expected 2 columns, got 1"):
        tables.read([str(tmp_path / "rows.csv")], INPUTS, {})


def test_the_output_may_not_be_the_input(tmp_path):
    (path := tmp_path / "rows.csv").write_text("bid\n1\n")
    with pytest.raises(InvalidArgument, match="holds the rows"):
        tables.check_output(path, [f"{tmp_path}/./rows.csv"])


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_a_header_in_another_encoding_is_refused(tmp_path, encoding):
    (tmp_path / "rows.csv").write_text("bid,zip,année\n1.5,007,1\n", encoding)
    with pytest.raises(InvalidArgument, match="Save it as UTF-8"):
        tables.read([str(tmp_path / "rows.csv")], INPUTS, {})
