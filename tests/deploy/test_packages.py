"""Installing with pip on the newest Python, and using that far from the checkout."""

import json
import os
import shutil
import subprocess
import tomllib

import pandas as pd
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
import yaml
from support.image import ROOT
from support.programs import python

import tallfit

FORMULA, ROW = "y ~ x + g", {"x": [0.5], "g": ["b"]}
DAILY_JOB = """
import sys, tallfit, tallfit_service
assert tallfit.__file__.startswith(sys.prefix) and tallfit_service.__file__.startswith(sys.prefix)
with tallfit.local("home") as client:
    model = client.get_model("sales").refit()
    model.score(sys.argv[1], "scores")
"""
CALLER = f"""
import importlib.util, sys, tallfit
heavy = ["tallfit_service", "dask", "distributed", "numba", "scipy", "sqlalchemy", "pandas"]
assert not any(map(importlib.util.find_spec, heavy))
model = tallfit.connect(sys.argv[1]).fit(sys.argv[2], "{FORMULA}", name="sales")
model.summary()
print(model.predict({ROW})["prediction"][0].as_py())
"""


@pytest.fixture
def outside(tmp_path):
    """Runs a program of a new virtual environment, in a folder of its own."""

    def run(program, *arguments, check=True):
        done = subprocess.run(
            [tmp_path / "venv/bin" / program, *map(str, arguments)],
            cwd=tmp_path,
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) != check, done.stdout + done.stderr
        return done.stdout if check else done.stderr

    subprocess.run([python("3.15"), "-m", "venv", tmp_path / "venv"], check=True)
    yield run
    shutil.rmtree(tmp_path / "venv")


@pytest.fixture(scope="module")
def expected(sales):
    return smf.ols(FORMULA, pq.read_table(sales).to_pandas()).fit()


def wheel_of(project, outside, folder):
    outside("pip", "wheel", "--no-deps", "--wheel-dir", folder, project)
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_daily_job_runs(source, outside, sales, expected, tmp_path):
    wanted = wheel_of(ROOT, outside, tmp_path) if source == "wheel" else f"git+{ROOT.as_uri()}"
    outside("pip", "install", "--no-compile", wanted)
    outside("tallfit", "fit", sales, FORMULA, "--name", "sales", "--home", "home")
    reply = outside("tallfit", "predict", "sales", "x=0.5", "g=b", "--json", "--home", "home")
    assert json.loads(reply)["predictions"][0]["prediction"] == pytest.approx(
        expected.predict(pd.DataFrame(ROW))[0]
    )
    outside("python", "-c", DAILY_JOB, sales)
    scores = pq.read_table(tmp_path / "scores")["prediction"].to_pylist()
    assert scores == pytest.approx(list(expected.fittedvalues))
    outside("tallfit", "report", "sales", "--output", "report.html", "--home", "home")
    assert "g[T.b]" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_client_alone_calls_a_server(outside, serve, sales, expected, tmp_path):
    outside("pip", "install", "--no-compile", wheel_of(ROOT / "client", outside, tmp_path))
    _, address = serve()
    answer = outside("python", "-c", CALLER, address, sales)
    assert float(answer) == pytest.approx(expected.predict(pd.DataFrame(ROW))[0])
    assert "sales" in outside("tallfit", "models", "list", "--server", address)
    assert "Only the tallfit client" in outside("tallfit", "serve", check=False)
    assert "[plots]" in outside("tallfit", "report", "sales", "--server", address, check=False)


def test_the_packages_and_the_chart_agree():
    whole, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client")
    )
    chart = yaml.safe_load((ROOT / "deploy/helm/tallfit/Chart.yaml").read_text())
    assert whole["version"] == client["version"] == chart["appVersion"] == tallfit.__version__
    needs = client["dependencies"] + client["optional-dependencies"]["plots"]
    assert set(needs) <= set(whole["dependencies"])
