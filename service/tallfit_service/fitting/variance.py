"""Feasible weighted least squares, for noise whose variance depends on some columns.

A first fit gives residuals. A gamma regression of their squares on the variance's terms, which is
the maximum-likelihood fit for normal noise, gives each row's variance and so its weight.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tallfit_service.design.design import Recipe
from tallfit_service.design.rows import Rows
from tallfit_service.errors import InvalidArgument
from tallfit_service.fitting.glm import fit_glm
from tallfit_service.fitting.influence import precision
from tallfit_service.fitting.ols import fit_ols
from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.survey import surveyed
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.model import Model
from tallfit_service.model.predict import PredictOptions
from tallfit_service.stats.batch import Batch

_LEAST = 1e-20  # a squared residual, as a share of their mean: the gamma family refuses 0


def fit_unequal_variance(problem: Problem) -> Artifact:
    spec, passes, recipe = problem.spec, problem.passes, problem.design.recipe
    plain = {"covariance": None, "cluster": [], "diagnose": False}
    first = Model(
        fit_ols(replace(problem, spec=spec.model_copy(update=plain), notices=[], tables={}))
    )
    if not first.statistics.get("sigma"):
        raise InvalidArgument("The fit leaves no residuals to model.", "NO_RESIDUAL_DF", "variance")

    terms = Recipe(
        recipe.types,
        recipe.response,
        problem.variance,
        where=recipe.where,
        weights=recipe.weights,
        frequency=recipe.frequency,
        missing=recipe.missing,
        also=tuple(problem.design.required),
    )
    gamma = spec.model_copy(update={**plain, "family": "gamma", "anova": False})
    inner = replace(
        problem, spec=gamma, design=surveyed(terms, passes, spec), notices=[], tables={}
    )
    with passes.adjusting(
        partial(_squared_residuals, first.portable(), first.statistics["sigma"]),
        problem.design.inputs,
    ):
        noise = Model(stored := fit_glm(inner))
    table = noise.coefficients(0, noise.coefficient_count)
    problem.tables["variance"] = {
        "name": table.names,
        "estimate": table.estimates,
        "standard_error": table.standard_errors,
    }
    with passes.adjusting(partial(_reweighed, noise.portable()), inner.design.inputs):
        return fit_ols(problem).with_sections(noise=stored)


def _squared_residuals(model: Model, sigma: float, batch: Batch, rows: Rows) -> Batch:
    residuals = (batch.response - model.predict(rows, PredictOptions()).prediction) / sigma
    return batch.working(np.maximum(precision(batch) * residuals**2, _LEAST), batch.frequency)


def _reweighed(noise: Model, batch: Batch, rows: Rows) -> Batch:
    variances = noise.predict(rows, PredictOptions()).prediction
    return replace(batch, weights=(1 if batch.weights is None else batch.weights) / variances)
