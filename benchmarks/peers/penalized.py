"""Peers for the lasso on wide designs, and for the kernel methods."""

import numpy as np

PENALTY = 2e-5
SIGMA, KERNEL_PENALTY, EPSILON = 3.0, 1e-6, 0.1
HELD_OUT = "x299", 1.28  # a tenth of the rows, unrelated to the kernel's inputs


def _lasso(task, model, layout=None):
    """Fit on the frame itself, or on a one-hot matrix in a sparse `layout`."""
    frame = task.frame()
    y = frame.pop(task.response).to_numpy(np.float64, copy=True)
    fit = model(len(y)).fit(task.one_hot(frame).asformat(layout) if layout else frame, y)
    slopes = np.ravel(fit.coef_)

    def quality():
        eta = task.one_hot(frame) @ slopes + np.ravel(fit.intercept_)[0]
        losses = (y - eta) ** 2 / 2 if task.response == "y" else np.logaddexp(0, eta) - y * eta
        return {"objective": losses.mean() + PENALTY * np.abs(slopes).sum()}

    return quality


def glum(task):
    from glum import GeneralizedLinearRegressor

    family = "normal" if task.response == "y" else "binomial"
    return _lasso(
        task, lambda n: GeneralizedLinearRegressor(alpha=PENALTY, l1_ratio=1, family=family)
    )


def skglm(task):
    from skglm import Lasso

    return _lasso(task, lambda n: Lasso(alpha=PENALTY, tol=1e-7), "csc")


def celer(task):
    from celer import Lasso

    return _lasso(task, lambda n: Lasso(alpha=PENALTY, tol=1e-6), "csc")


def liblinear(task):
    from sklearn.linear_model import LogisticRegression

    def model(n):  # liblinear penalizes the intercept, but hardly when its column is large
        options = {"solver": "liblinear", "intercept_scaling": 100, "random_state": 0}
        return LogisticRegression(C=1 / (PENALTY * n), l1_ratio=1, **options)

    return _lasso(task, model, "csr")


def ridge(rows):
    from sklearn.linear_model import Ridge

    return Ridge(KERNEL_PENALTY * rows, solver="cholesky", copy_X=False)


def svr(rows):
    from sklearn.svm import LinearSVR

    return LinearSVR(C=1 / (KERNEL_PENALTY * rows), epsilon=EPSILON, random_state=0)


def nystroem(task, centres, learner):
    from sklearn.kernel_approximation import Nystroem

    frame = task.frame(HELD_OUT[0])
    x, y = frame[task.numbers].to_numpy(), (np.sin(frame.x0) * frame.x1 + frame.y / 20).to_numpy()
    test = frame[HELD_OUT[0]].to_numpy() > HELD_OUT[1]
    basis = Nystroem(gamma=0.5 / SIGMA**2, n_components=centres, random_state=0)
    model = learner(np.sum(~test)).fit(basis.fit_transform(x[~test]), y[~test])
    error = np.mean((y[test] - model.predict(basis.transform(x[test]))) ** 2)  # timed on both sides
    return lambda: {"test_error": error}
