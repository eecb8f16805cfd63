"""Which driver fits a model that has no penalty."""

from tallfit_service.fitting.problem import Problem
from tallfit_service.fitting.unpenalized.absorbed import fit_absorbed
from tallfit_service.fitting.unpenalized.glm import fit_glm
from tallfit_service.fitting.unpenalized.ols import fit_ols
from tallfit_service.fitting.unpenalized.variance import fit_unequal_variance
from tallfit_service.model.artifact import Artifact


def fit_unpenalized(problem: Problem) -> Artifact:
    if problem.design.absorbed:
        return fit_absorbed(problem)
    if problem.spec.family != "gaussian":
        return fit_glm(problem)
    return fit_unequal_variance(problem) if problem.spec.variance else fit_ols(problem)
