"""Summaries and tidy tables, from a few coefficients to a hundred thousand."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from datasets import shop, write
from IPython.core.formatters import DisplayFormatter
from numpy.testing import assert_allclose
from wcwidth import wcswidth

from tallfit import cli

FRAME = shop()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("shop"), FRAME)


def test_the_table_is_tidy(client, data):
    reference = smf.ols("y ~ g + x", FRAME).fit()
    table = client.fit(data, "y ~ g + x + I(2 * x)").table(level=0.9)
    assert table["term"].to_pylist() == ["Intercept", "g", "g", "x", "I(2 * x)"]
    assert table["name"].to_pylist()[:4] == list(reference.params.index)
    figures = table.drop(["term", "name"])
    expected = reference.params, reference.bse, reference.tvalues, reference.pvalues
    assert_allclose(figures[:4].to_pandas(), np.column_stack([*expected, reference.conf_int(0.1)]))
    assert set(figures.to_pylist()[4].values()) == {None}

    lasso = client.fit(data, "y ~ g + x", method="lasso")
    assert lasso.table().schema == table.schema and lasso.table()["lower"].null_count == 5
    assert lasso.table(step=0)["estimate"].to_pylist() == pytest.approx([FRAME.y.mean(), *[0] * 4])


def test_the_table_names_each_coefficients_group(client, data):
    model = client.fit(data, "y ~ h + x", by="g", where="not (g == 'red' and h == 'west')")
    rows = model.table().to_pylist()
    assert len(rows) == 14
    assert all(row["name"].startswith(f"g[{row['group']}]:{row['term']}") for row in rows)


def test_columns_line_up_whatever_the_names(client, tmp_path):
    labels = np.resize(
        ["a", "東京", "e\u0301", "x\n\x1b[2J", "w" * 5000 + "1", "w" * 5000 + "2"], 400
    )
    model = client.fit(write(tmp_path, FRAME.assign(g=labels)), "y ~ g", method="ridge", penalty=1)
    rows = [line for line in model.summary().splitlines() if line.startswith("g[")]
    assert len(rows) == 6 and len({row.split()[0] for row in rows}) == 6
    assert len({wcswidth(row) for row in rows}) == 1 and 0 < wcswidth(rows[0]) < 80
    assert "w" * 5000 in model.summary(max_coefficients=None)


def test_control_codes_in_a_plan_or_an_error_never_reach_the_terminal(client, tmp_path, capsys):
    data = write(tmp_path, FRAME[["y", "x"]].rename(columns={"x": "x\x1b[2J"}))
    plan = client.plan(data, "y ~ poly(`x\x1b[2J`, 3)")
    assert r"x\x1b[2J" in str(plan) and "\x1b" not in str(plan)
    name = client.fit(data, "y ~ .").name
    assert cli.main(["predict", name, "z=1", "--server", client.address]) == 1
    assert r"It needs x\x1b[2J" in capsys.readouterr().err


def test_a_notebook_shows_a_model_as_html_and_its_summary_as_text(client, data):
    model = client.fit(data, "y ~ x")
    show = DisplayFormatter().format
    assert f"<td>{model.coefficients['x']:.6g}</td>" in show(model)[0]["text/html"]
    assert show(model.summary())[0] == {"text/plain": str(model.summary())}
    assert show(model.plot())[0]["text/html"].startswith("<img")


@pytest.mark.slow
def test_a_hundred_thousand_levels_hide_no_other_term(client, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 100_000))
    noise[77_777] = 50
    columns = {"y": x + noise, "x": x, "user": np.arange(100_000)}
    model = client.fit(write(tmp_path, columns), "y ~ C(user) + x", method="ridge", penalty=0.01)
    lines = model.summary().splitlines()
    assert len(lines) < 120 and "  ... 99,902 more of C(user)" in lines
    assert ["x", f"{model.coefficients['x']:.6g}"] in map(str.split, lines)
    assert model.table().num_rows == 100_002
    report = model.report(tmp_path / "report.html", data=False).read_text("utf-8")
    for page, most in ((report, 300_000), (model._repr_html_(), 10_000)):
        assert len(page) < most and ">C(user)[77777]<" in page and ">x<" in page
