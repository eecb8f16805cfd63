"""The response distributions. Each is a function of the linear predictor eta, offset included."""

from typing import ClassVar

import numpy as np
from scipy import special


class Family:
    name: ClassVar[str]
    fixed_dispersion: ClassVar[bool] = False
    domain: ClassVar[str] = ""  # what `allows`, in words

    def link(self, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def mean(self, eta: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def allows(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y)

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Each row's deviance, at weight 1."""
        raise NotImplementedError

    def score(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return minus the slope of half the deviance in eta, and its expected curvature."""
        raise NotImplementedError


class Gaussian(Family):
    name = "gaussian"

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return (y - eta) ** 2

    def score(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y - eta, np.ones_like(eta)


class Binomial(Family):
    name, fixed_dispersion, domain = "binomial", True, "from 0 to 1"

    def link(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-np.maximum(eta, -700)))

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        loss = np.log1p(np.exp(-np.abs(eta))) + np.maximum(eta, 0) - y * eta
        return 2 * (loss + _x_log_x(y) + _x_log_x(1 - y))

    def score(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = self.mean(eta)
        return y - mean, mean * (1 - mean)


class _LogLink(Family):
    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)


class Poisson(_LogLink):
    name, fixed_dispersion, domain = "poisson", True, "zero or more"

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 2 * (_x_log_x(y) - y * eta - y + np.exp(eta))

    def score(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(eta)
        return y - mean, mean


class Gamma(_LogLink):
    name, domain = "gamma", "above zero"

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 2 * (y * np.exp(-eta) - 1 - np.log(y) + eta)

    def score(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y * np.exp(-eta) - 1, np.ones_like(eta)


FAMILIES = {family.name: family for family in (Gaussian(), Binomial(), Poisson(), Gamma())}


def _x_log_x(x: np.ndarray) -> np.ndarray:
    return x * np.log(np.where(x > 0, x, 1))
