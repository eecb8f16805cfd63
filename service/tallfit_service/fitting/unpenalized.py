"""Which driver fits a model that has no penalty."""

from tallfit_service.fitting.ols import fit_ols
from tallfit_service.fitting.problem import Problem
from tallfit_service.model.artifact import Artifact


def fit_unpenalized(problem: Problem) -> Artifact:
    if problem.spec.family != "gaussian":
        from tallfit_service.fitting.glm import fit_glm

        return fit_glm(problem)
    return fit_ols(problem)
