"""Time a peer of a job in method_jobs.py: own_peers.py JOB PEER DIR, or own_peers.py list.

The command line and the JSON line are those of the suites' peers.py, which does the timing. Each
peer here also reports the quality of its fit, worked out after the clock has stopped.
"""

import io
import json
import sys
from contextlib import redirect_stdout
from functools import partial

import method_jobs as settings
import numpy as np
from method_jobs import FOLDS, WIDE_PENALTY
from run import SUITES

sys.path.append(str(SUITES))
import peers

LAST = {}  # how to assess the latest fit


def peer(job, name):
    """Register a fit. It returns the coefficient of x0, and a function that assesses it."""

    def register(fit):
        def timed(*arguments):
            x0, LAST["assess"] = fit(*arguments)
            return x0

        peers.PEERS[job, name] = timed
        return fit

    return register


def outcome(x, y, slopes, intercept):
    return slopes[0], lambda: {"error": np.mean((y - x @ slopes - intercept) ** 2)}


def fitted(model, files, numeric):
    x, y = peers.arrays(files, numeric)
    model.fit(x, y)
    return outcome(x, y, model.coef_, model.intercept_)


peers.PEERS.clear()


@peer("lasso-cv", "sklearn")
def _(files, numeric, categorical):
    from sklearn.linear_model import LassoLarsCV

    return fitted(LassoLarsCV(cv=FOLDS, precompute=True), files, numeric)


@peer("lar-cv", "sklearn")
def _(files, numeric, categorical):
    from sklearn.linear_model import LarsCV

    return fitted(LarsCV(cv=FOLDS, precompute=True), files, numeric)


@peer("omp-cv", "sklearn")
def _(files, numeric, categorical):
    from sklearn.linear_model import OrthogonalMatchingPursuitCV

    # Half as many again as the 30 true columns; tallfit goes on to all 300.
    return fitted(OrthogonalMatchingPursuitCV(cv=FOLDS, max_iter=45), files, numeric)


@peer("best-subset-cv", "abess")
def _(files, numeric, categorical):
    from abess import LinearRegression

    width = settings.SUBSET_COLUMNS
    options = {"cv": FOLDS, "thread": peers.CORES, "covariance_update": True}
    return fitted(
        LinearRegression(support_size=range(width + 1), **options), files, numeric[:width]
    )


def sequential(direction, files, numeric, categorical):
    from sklearn.feature_selection import SequentialFeatureSelector
    from sklearn.linear_model import Ridge

    x, y = peers.arrays(files, numeric[: settings.SEQUENTIAL_COLUMNS])
    model = Ridge(alpha=0, solver="cholesky")  # its fastest least squares
    search = SequentialFeatureSelector(
        model, direction=direction, tol=1e-12, cv=FOLDS, n_jobs=peers.CORES
    )
    kept, slopes = search.fit(x, y).get_support(), np.zeros(x.shape[1])
    slopes[kept] = model.fit(x[:, kept], y).coef_
    return outcome(x, y, slopes, model.intercept_)


def pcr_path(x, y):
    from sklearn.decomposition import PCA

    pca = PCA(svd_solver="covariance_eigh").fit(x)
    slopes = pca.components_ @ (x.T @ (y - y.mean())) / (pca.explained_variance_ * (len(y) - 1))
    return np.cumsum(pca.components_.T * slopes, axis=1)


def pls_path(x, y):
    from sklearn.cross_decomposition import PLSRegression

    pls = PLSRegression(12, scale=False).fit(x, y)  # enough to level off; tallfit goes further
    return np.cumsum(pls.x_rotations_ * pls.y_loadings_[0], axis=1)


def projected(path_of, files, numeric, categorical):
    """Components are nested, so one fit a fold scores every count; a grid search would refit."""
    from sklearn.model_selection import KFold

    x, y = peers.arrays(files, numeric)
    losses = 0
    for train, test in KFold(FOLDS).split(x):
        rows, response = x[train], y[train]
        predictions = (x[test] - rows.mean(axis=0)) @ path_of(rows, response) + response.mean()
        losses = losses + ((predictions - y[test, None]) ** 2).sum(axis=0)
    slopes = path_of(x, y)[:, np.argmin(losses)]
    return outcome(x, y, slopes, y.mean() - x.mean(axis=0) @ slopes)


peer("forward-cv", "sklearn")(partial(sequential, "forward"))
peer("backward-cv", "sklearn")(partial(sequential, "backward"))
peer("pcr-cv", "sklearn")(partial(projected, pcr_path))
peer("pls-cv", "sklearn")(partial(projected, pls_path))


@peer("spline", "formulaic-glum")
def _(files, numeric, categorical):
    from formulaic import model_matrix
    from glum import GeneralizedLinearRegressor

    data = peers.frame(files, [*numeric[: settings.SPLINE_COLUMNS], "y"], [])
    formula = settings.METHOD_JOBS["spline"].formula.partition("~")[2]
    x, y = np.asarray(model_matrix(formula + " - 1", data, output="numpy")), data["y"].to_numpy()
    model = GeneralizedLinearRegressor(alpha=0).fit(x, y)
    return outcome(x, y, model.coef_, model.intercept_)


@peer("nystroem", "sklearn")
def _(files, numeric, categorical):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge

    columns = numeric[: settings.KERNEL_COLUMNS]
    data = peers.frame(files, [*columns, settings.TEST_COLUMN, "y"], [])
    x, y = data[columns].to_numpy(), (np.sin(data.x0) * data.x1 + data.y / 20).to_numpy()
    test = data[settings.TEST_COLUMN].to_numpy() > settings.TEST_ABOVE
    basis = Nystroem(gamma=0.5 / settings.SIGMA**2, n_components=settings.CENTRES, random_state=0)
    model = Ridge(settings.KERNEL_PENALTY * np.sum(~test), solver="cholesky", copy_X=False)
    model.fit(basis.fit_transform(x[~test]), y[~test])
    error = np.mean((y[test] - model.predict(basis.transform(x[test]))) ** 2)  # timed on both sides
    return model.coef_[0], lambda: {"test_error": error}


def penalized(model, target, files, numeric, categorical, layout=None):
    """Fit on the frame itself, or on a one-hot matrix in a sparse `layout`."""
    data = peers.frame(files, [*numeric, *categorical, target], categorical)
    y = data.pop(target).to_numpy(np.float64, copy=True)
    x = peers.one_hot(data, numeric, categorical).asformat(layout) if layout else data
    fit = model(len(y)).fit(x, y)
    slopes = np.ravel(fit.coef_)

    def assess():
        eta = peers.one_hot(data, numeric, categorical) @ slopes + np.ravel(fit.intercept_)[0]
        losses = (y - eta) ** 2 / 2 if target == "y" else np.logaddexp(0, eta) - y * eta
        return {"objective": losses.mean() + WIDE_PENALTY * np.abs(slopes).sum()}

    return slopes[0], assess


def glum_lasso(family, target, *arguments):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(alpha=WIDE_PENALTY, l1_ratio=1, family=family)
    return penalized(lambda rows: model, target, *arguments)


peer("lasso", "glum")(partial(glum_lasso, "normal", "y"))
peer("logistic-lasso", "glum")(partial(glum_lasso, "binomial", "click"))


@peer("lasso", "skglm")
def _(*arguments):
    from skglm import Lasso

    return penalized(lambda rows: Lasso(alpha=WIDE_PENALTY, tol=1e-7), "y", *arguments, "csc")


@peer("lasso", "celer")
def _(*arguments):
    from celer import Lasso

    return penalized(lambda rows: Lasso(alpha=WIDE_PENALTY, tol=1e-6), "y", *arguments, "csc")


@peer("logistic-lasso", "sklearn")
def _(*arguments):
    from sklearn.linear_model import LogisticRegression

    def model(rows):  # liblinear penalizes the intercept, but hardly when its column is large
        options = {"solver": "liblinear", "intercept_scaling": 100, "random_state": 0}
        return LogisticRegression(C=1 / (WIDE_PENALTY * rows), l1_ratio=1, **options)

    return penalized(model, "click", *arguments, "csr")


@peer("clustered", "pyfixest")
def _(files, numeric, categorical):
    import pyfixest

    data = peers.frame(files, [*numeric, *categorical, "y"], categorical)
    formula = f"y ~ {' + '.join(numeric)} | {' + '.join(categorical)}"
    cluster = "site" if "site" in categorical else categorical[0]  # the warm-up has one category
    fit = pyfixest.feols(formula, data, vcov={"CRV1": cluster}, lean=True, copy_data=False)
    return fit.coef()["x0"], lambda: {"x0_standard_error": fit.se()["x0"]}


def main():
    with redirect_stdout(io.StringIO()) as printed:
        peers.main()
    lines = printed.getvalue().splitlines()
    if LAST:
        quality = {name: float(value) for name, value in LAST["assess"]().items()}
        lines = [json.dumps(json.loads(lines[-1]) | quality)]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
