"""Orthogonal and raw polynomials in one variable or several, as R's `poly`."""

from collections.abc import Sequence
from itertools import takewhile
from math import comb, sqrt
from typing import Any, ClassVar

import numpy as np

from tallfit_service.design.bases.basis import MAX_COLUMNS, Basis
from tallfit_service.design.expression import Call, Expression, Literal, Values, source
from tallfit_service.design.functions import power
from tallfit_service.stats.survey import Needs, Profile

MAX_DEGREE = 30


class Polynomial(Basis):
    """The state has, for each variable, the constant polynomial and then the recurrence.

    After those come each variable's least and greatest value, for plots.
    """

    defaults: ClassVar[dict[str, Any]] = {"degree": 1, "raw": False}

    @staticmethod
    def arguments_of(call: Call) -> tuple[Expression, ...]:
        others = takewhile(lambda a: not isinstance(a, Literal | Values), call.arguments[1:])
        return (*call.arguments[:1], *others)

    def _read_options(self) -> None:
        self._degree, self._raw = (
            self.options.whole("degree", 1, MAX_DEGREE),
            self.options.flag("raw"),
        )
        variables = len(self.arguments)
        if comb(self._degree + variables, variables) - 1 > MAX_COLUMNS:
            self.options.refuse(f"a basis may have at most {MAX_COLUMNS} columns.")
        self.exponents = _exponents(variables, self._degree)[1:]
        if variables > 1:
            self._name([".".join(map(str, exponents)) for exponents in self.exponents])
        else:  # formulaic counts raw powers from zero
            self._name([k - self._raw for (k,) in self.exponents])
        if not self._raw:
            self.needs = Needs(quantiles=True, degree=self._degree)

    def freeze(self, profiles: Sequence[Profile]) -> list[float]:
        state: list[float] = []
        for argument, profile in zip(self.arguments, profiles, strict=True):
            assert profile.rule and profile.sketch
            centres, norms = profile.rule.recurrence()
            if (distinct := min(len(profile.sketch.bins), len(centres))) <= self._degree:
                self.options.refuse(
                    f"the degree must be less than the number of distinct values of "
                    f"{source(argument)}, which is {distinct}."
                )
            state += [1 / sqrt(profile.count), *centres[:-1].tolist(), *norms.tolist()]
        return state + [end for profile in profiles for end in (profile.low, profile.high)]

    def _evaluate(self, *arguments: np.ndarray) -> np.ndarray:
        if self._raw:
            singles = [np.stack([power(x, k + 1) for k in range(self._degree)]) for x in arguments]
        else:
            recurrences = self.state[: len(arguments) * (1 + 2 * self._degree)]
            singles = list(
                map(_orthogonal, arguments, recurrences.reshape(len(arguments), -1), strict=True)
            )
        if len(singles) == 1:
            return singles[0]
        values = np.ones((len(self.exponents), len(arguments[0])))
        for row, exponents in zip(values, self.exponents, strict=True):
            for single, k in zip(singles, exponents, strict=True):
                if k:
                    row *= single[k - 1]
        return values


def _exponents(variables: int, degree: int) -> list[tuple[int, ...]]:
    """Return all that sum to at most `degree`, the first variable moving fastest."""
    found: list[tuple[int, ...]] = [()]
    for _ in range(variables):
        found = [(k, *later) for later in found for k in range(degree + 1 - sum(later))]
    return found


def _orthogonal(x: np.ndarray, state: np.ndarray) -> np.ndarray:
    centres, norms = state[1:].reshape(2, -1)
    values = np.empty((len(norms) + 1, len(x)))
    values[0] = state[0]
    for k, following in enumerate(values[1:]):
        np.multiply(x - centres[k], values[k], out=following)
        if k:
            following -= norms[k - 1] * values[k - 1]
        following /= norms[k]
    return values[1:]
