"""How the columns of an unpenalized fit relate to each other. None of it needs the rows."""

from functools import cached_property

import numpy as np
import scipy.linalg

from tallfit_service.errors import FailedPrecondition
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.covariance import Covariance
from tallfit_service.model.tables import Table

MAX_CORRELATED = 3_000


class Collinearity:
    """Columns are weighted as in the fit, centred if it has an intercept, and within any absorbed
    effects. Aliased ones are left out."""

    def __init__(
        self, stored: Artifact, classical: Covariance, names: list[str], slopes: np.ndarray
    ) -> None:
        """`names` and `slopes` are those of the covariance's columns; NaN marks the aliased."""
        self._stored, self._root = stored, classical
        self._live = np.flatnonzero(~np.isnan(slopes))
        self._names, self._slopes = [names[k] for k in self._live], slopes[self._live]

    @staticmethod
    def save(
        sd: np.ndarray, vif: np.ndarray, response_sd: float, classical: Artifact | None
    ) -> Artifact:
        """`classical` is that covariance, if the model's own is another."""
        stored = Artifact({"response_sd": float(response_sd)}, {"sd": sd, "vif": vif})
        return stored.with_sections(classical=classical)

    def columns(self) -> Table:
        sd, vif = (self._stored.arrays[name][self._live] for name in ("sd", "vif"))
        standardized = self._slopes * sd / self._stored.header["response_sd"]
        return {"name": self._names, "sd": sd, "vif": vif, "standardized": standardized}

    @cached_property
    def _factor(self) -> np.ndarray:
        """R with columns of unit length, so that R'R is the correlation matrix."""
        if len(self._live) > MAX_CORRELATED:
            message = f"Correlations are given for at most {MAX_CORRELATED:,} columns."
            raise FailedPrecondition(message, "TOO_MANY_COLUMNS")
        inverse = self._root.rows(self._live)[:, 1 + self._live]
        factor = scipy.linalg.solve_triangular(inverse, np.eye(len(inverse)))
        return factor / np.linalg.norm(factor, axis=0)

    def correlation(self) -> Table:
        return {
            "": self._names,
            **dict(zip(self._names, self._factor.T @ self._factor, strict=True)),
        }

    def condition_number(self) -> float:
        return float(np.linalg.cond(self._factor)) if len(self._live) else 1.0
