"""From a request to its penalties, and to the strengths at which to fit them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from scipy.optimize import brentq

from tallfit_service.errors import suggestion
from tallfit_service.fitting.methods import refuse
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.model.notice import Notice
from tallfit_service.solvers.penalties import Kind, Penalty

STEPS = 100


def penalty_shapes(spec: FitSpec) -> list[tuple[Kind, float]]:
    """Return the kind and shape of each penalty to try: one, but for several `l1_ratio`."""
    match spec.method:
        case "ridge" | "lasso":
            return [(Kind.ELASTIC_NET, float(spec.method == "lasso"))]
        case "elastic_net":
            return [(Kind.ELASTIC_NET, r) for r in sorted(set(spec.l1_ratio), reverse=True)]
        case "group_lasso":
            return [(Kind.GROUP_L2 if spec.group_norm == "l2" else Kind.GROUP_LINF, 1.0)]
        case "scad" | "mcp":
            kind, gamma, least = (
                (Kind.SCAD, 3.7, 2) if spec.method == "scad" else (Kind.MCP, 3.0, 1)
            )
            if (gamma := spec.gamma or gamma) <= least:
                refuse("gamma", f"For {spec.method}, gamma must be above {least}; got {gamma:g}.")
            return [(kind, gamma)]
    if spec.q is None:
        refuse("q", "The method bridge needs q, the power in sum |b|^q.")
    if spec.q > 20:
        refuse("q", f"q can be at most 20; got {spec.q:g}.")
    if spec.relax and spec.q > 1:
        refuse("relax", "With q above 1 the bridge penalty selects nothing to refit.")
    return [(Kind.ELASTIC_NET if spec.q == 1 else Kind.BRIDGE, spec.q)]


def penalties_of(spec: FitSpec, labels: Sequence[str], terms: np.ndarray) -> list[Penalty]:
    """Return the penalties on the model's scaled columns; `terms` has each one's place in `labels`.

    Pass all the columns, as a group's size counts every level, and `take` those that are fitted.
    With no columns this only checks the options, which is worth doing before any row is read.
    """
    sides = {term: 1.0 if side == "positive" else -1.0 for term, side in spec.signs.items()}
    factors = _by_term(spec.penalty_factors, labels, 1.0, "penalty_factors")
    if len(factors) and not factors.any():
        refuse("penalty_factors", "Every term has a factor of 0; for no penalty, use ols.")
    factors, signs = factors[terms], _by_term(sides, labels, 0.0, "signs")[terms]
    if spec.method == "group_lasso":
        factors *= np.sqrt(np.bincount(terms))[terms]
    groups = terms.astype(np.int64)
    return [Penalty(kind, shape, factors, signs, groups) for kind, shape in penalty_shapes(spec)]


def given_strengths(spec: FitSpec) -> np.ndarray | None:
    """Return the strengths that the request names, falling; None if it leaves them to us."""
    given = [spec.penalty] if spec.penalty is not None else spec.penalties
    return np.unique(given)[::-1].copy() if given else None


def automatic_strengths(
    penalty: Penalty, pull: np.ndarray, diagonal: np.ndarray, observations: float
) -> np.ndarray:
    """Return a falling geometric grid, from the empty model to one that is barely penalized.

    `pull` is the loss's negative gradient once the exempt columns are fitted, and `diagonal` its
    curvature. On standardized columns a lasso gets glmnet's grid.
    """
    top = penalty.largest(pull, diagonal)
    used = (penalty.factors > 0) & (diagonal > 0)
    if not (top > 0 and used.any()):  # no penalty changes the fit
        return np.array([1.0])
    ratio = 1e-4 if observations > used.sum() else 1e-2
    variances, factors = diagonal[used], penalty.factors[used]
    # Columns of small spread enter late; the same goes for those with large factors.
    reach = np.sqrt(variances) / (1 if penalty.is_grouped else factors)
    depth = ratio * (max(reach.min() / reach.max(), 1e-6) if ratio < 1e-2 else 1)
    bottom = top * depth
    if penalty.kind == Kind.BRIDGE:  # its slope at a sizeable coefficient is slight for each column
        q, sizeable = penalty.shape, np.max(np.abs(pull[used]) / variances**0.5) / variances**0.5
        slight = ratio ** max(2 - q, 1) * variances * sizeable ** (2 - q) / (max(q, 1) * factors)
        bottom = min(top * ratio, slight.min())
    if penalty.kind == Kind.ELASTIC_NET and penalty.shape < 1:
        # The squared part shrinks by the columns' variances, whatever the response's units.
        bottom = min(bottom, ratio * (variances / factors).min() / (1 - penalty.shape))
    return np.geomspace(top, bottom, STEPS)


def strength_for(
    bound: float, penalty: Penalty, largest: float, solve: Callable[[float], np.ndarray]
) -> float:
    """Return the strength at which sum |b|, or sum b^2 for ridge, is the bound; 0 if none is."""

    @cache
    def excess(strength: float) -> float:
        sizes = np.abs(solve(strength)) ** (2 if penalty.is_ridge else 1)
        return float(penalty.factors @ sizes) - bound

    if not (high := largest):
        return 0.0
    while excess(high) > 0:
        high *= 10
    while excess(low := high / 10) < 0:
        high = low
        if low < (1e-22 if penalty.is_ridge else 1e-11) * largest:
            return 0.0
    return float(brentq(excess, low, high, xtol=1e-300, rtol=1e-11))


def slack_bound(bound: float) -> Notice:
    message = f"Least squares is within the bound of {bound:g}, so nothing is shrunk."
    return Notice("slack_bound", message)


def _by_term(
    given: Mapping[str, float], labels: Sequence[str], default: float, field: str
) -> np.ndarray:
    def key(label: str) -> tuple[str, ...]:  # b:a is a:b
        return tuple(sorted("".join(label.replace("`", "").split()).split(":")))

    places = {key(label): place for place, label in enumerate(labels)}
    values = np.full(len(labels), default)
    for name, value in given.items():
        place = labels.index(name) if name in labels else places.get(key(name))
        if place is None:
            refuse(field, f"{field}: the formula has no term {name!r}.{suggestion(name, labels)}")
        values[place] = value
    return values
