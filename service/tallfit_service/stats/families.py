"""The response distributions. Each is a function of the linear predictor eta, offset included."""

from typing import ClassVar

import numpy as np
from scipy import special


class Family:
    name: ClassVar[str]
    fixed_dispersion: ClassVar[bool] = False
    domain: ClassVar[str] = ""  # what `allows`, in words
    limits: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # the mean nears but never meets them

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

    def newton(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `score`, with the observed curvature. For a canonical link they agree."""
        return self.score(y, eta)

    def bend(self, y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> float:
        """Return the weighted sum of the slopes in eta of the log of the observed curvature."""
        return 0.0

    def saturated(self, y: np.ndarray, weights: np.ndarray | float) -> np.ndarray | float:
        """Each row's part in the log-likelihood that no fit changes."""
        raise NotImplementedError

    def log_likelihood(self, deviance: float, saturated: float, weight: float) -> float:
        """As R's logLik, from the sums of `saturated` and of the weights."""
        return saturated - deviance / 2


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
    limits = (0, 1)

    def link(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-np.maximum(eta, -700)))

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def log_loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return np.log1p(np.exp(-np.abs(eta))) + (np.maximum(eta, 0) - y * eta)

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        loss = self.log_loss(y, eta)
        return 2 * (loss if _is_binary(y) else loss + _x_log_x(y) + _x_log_x(1 - y))

    def score(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        odds_against = np.exp(-np.clip(eta, -700, 700))
        mean = 1 / (1 + odds_against)
        complement = odds_against * mean  # 1 - mean would round to zero
        return y * complement - (1 - y) * mean, mean * complement

    def bend(self, y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> float:
        return float(weights.sum() - 2 * (weights @ y - weights @ score))

    def saturated(self, y: np.ndarray, weights: np.ndarray | float) -> np.ndarray | float:
        if _is_binary(y):
            return 0.0
        orders = -special.betaln(weights * y + 1, weights * (1 - y) + 1) - np.log1p(weights)
        return orders + weights * (_x_log_x(y) + _x_log_x(1 - y))


class _LogLink(Family):
    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)


class Poisson(_LogLink):
    name, fixed_dispersion, domain = "poisson", True, "zero or more"
    limits = (0, np.inf)

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 2 * (y * _log_gap(np.log(y + (y == 0)) - eta) + np.where(y == 0, np.exp(eta), 0))

    def score(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(eta)
        return y - mean, mean

    def bend(self, y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> float:
        return float(weights.sum())

    def saturated(self, y: np.ndarray, weights: np.ndarray | float) -> np.ndarray | float:
        return weights * (_x_log_x(y) - y - special.gammaln(y + 1))


class Gamma(_LogLink):
    name, domain = "gamma", "above zero"

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 2 * _log_gap(eta - np.log(y))

    def score(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y * np.exp(-eta) - 1, np.ones_like(eta)

    def newton(self, y: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratio = y * np.exp(-eta)
        return ratio - 1, ratio

    def bend(self, y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> float:
        return -float(weights.sum())

    def saturated(self, y: np.ndarray, weights: np.ndarray | float) -> np.ndarray | float:
        return -weights * np.log(y)

    def log_likelihood(self, deviance: float, saturated: float, weight: float) -> float:
        if deviance <= 0:
            return np.inf
        shape = weight / deviance  # R's choice here, though its tests use Pearson's dispersion
        return saturated + weight * (shape * np.log(shape) - shape - special.gammaln(shape) - 0.5)


FAMILIES = {family.name: family for family in (Gaussian(), Binomial(), Poisson(), Gamma())}


def _x_log_x(x: np.ndarray) -> np.ndarray:
    return x * np.log(x + (x == 0))


def _log_gap(x: np.ndarray) -> np.ndarray:
    """Return x - 1 + exp(-x), without cancelling near zero."""
    return x + np.expm1(-x)


def _is_binary(y: np.ndarray) -> bool:
    return bool(np.all((y == 0) | (y == 1)))
