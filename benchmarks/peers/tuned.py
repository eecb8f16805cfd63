"""Peers for the methods whose size or penalty is chosen by cross-validation."""

import numpy as np

from peers import CORES, squared_error

FOLDS = 10


def _fitted(model, task):
    x, y = task.arrays()
    model.fit(x, y)
    return squared_error(x, y, model.coef_, model.intercept_)


def sklearn(task, estimator, **options):
    from sklearn import linear_model

    return _fitted(getattr(linear_model, estimator)(cv=FOLDS, **options), task)


def ridge(task):
    """Leave-one-out from one decomposition is scikit-learn's quickest way to tune a ridge."""
    from sklearn.linear_model import RidgeCV

    return _fitted(RidgeCV(np.geomspace(1e-2, 1e6, 20)), task)


def skglm(task, penalty, **options):
    """At one penalty."""
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    # The slope of a root is infinite at 0, so it cannot rank the columns.
    solver = solvers.AndersonCD(
        tol=1e-6, ws_strategy="fixpoint" if penalty == "L0_5" else "subdiff"
    )
    chosen = getattr(penalties, penalty)(**options)
    return _fitted(GeneralizedLinearEstimator(datafits.Quadratic(), chosen, solver), task)


def abess(task):
    from abess import LinearRegression

    sizes = range(len(task.numbers) + 1)
    options = {"cv": FOLDS, "thread": CORES, "covariance_update": True}
    return _fitted(LinearRegression(support_size=sizes, **options), task)


def sequential(task, direction):
    from sklearn.feature_selection import SequentialFeatureSelector
    from sklearn.linear_model import Ridge

    x, y = task.arrays()
    model = Ridge(alpha=0, solver="cholesky")
    options = {"direction": direction, "tol": 1e-12, "cv": FOLDS, "n_jobs": CORES}
    kept = SequentialFeatureSelector(model, **options).fit(x, y).get_support()
    slopes = np.zeros(x.shape[1])
    slopes[kept] = model.fit(x[:, kept], y).coef_
    return squared_error(x, y, slopes, model.intercept_)


def pcr_path(x, y):
    from sklearn.decomposition import PCA

    pca = PCA(svd_solver="covariance_eigh").fit(x)
    slopes = pca.components_ @ (x.T @ (y - y.mean())) / (pca.explained_variance_ * (len(y) - 1))
    return np.cumsum(pca.components_.T * slopes, axis=1)


def pls_path(x, y):
    from sklearn.cross_decomposition import PLSRegression

    pls = PLSRegression(12, scale=False).fit(x, y)  # enough to level off; tallfit goes further
    return np.cumsum(pls.x_rotations_ * pls.y_loadings_[0], axis=1)


def projected(task, path_of):
    """Components are nested, so one fit a fold scores every count; a grid search would refit."""
    from sklearn.model_selection import KFold

    x, y = task.arrays()
    losses = 0
    for train, test in KFold(FOLDS).split(x):
        rows, response = x[train], y[train]
        predictions = (x[test] - rows.mean(axis=0)) @ path_of(rows, response) + response.mean()
        losses = losses + ((predictions - y[test, None]) ** 2).sum(axis=0)
    slopes = path_of(x, y)[:, np.argmin(losses)]
    return squared_error(x, y, slopes, y.mean() - x.mean(axis=0) @ slopes)
