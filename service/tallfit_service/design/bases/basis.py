"""What every basis has: checked options, column names, and state that a survey finds."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tallfit_service.design.expression import Call, Expression, source
from tallfit_service.design.options import Options
from tallfit_service.design.types import Kind
from tallfit_service.stats.survey import Needs, Profile

MAX_COLUMNS = 512
BOUNDS = {"lower_bound": None, "upper_bound": None}


class Basis:
    """One call in a formula. Its state is a list of numbers, which the model stores."""

    defaults: ClassVar[Mapping[str, Any]]  # the options, in positional order
    suffixes: list[str]  # of the columns' names
    needs: Needs | None = None  # None: the options say everything

    def __init__(self, call: Call, kind: Kind, state: Sequence[float] | None) -> None:
        """`kind` is the first argument's, in whose unit the options give positions."""
        self.call, self.state = call, np.array(state or ())
        self.arguments = self.arguments_of(call)
        self.options = Options(call, self.defaults, skip=len(self.arguments), kind=kind)
        self._read_options()

    @staticmethod
    def arguments_of(call: Call) -> tuple[Expression, ...]:
        """Return the arguments that are computed from rows."""
        return call.arguments[:1]

    def freeze(self, profiles: Sequence[Profile]) -> list[float]:
        """Return the state, given a profile of each argument."""
        return list(self._bounds(profiles[0]))

    def __call__(self, *arguments: np.ndarray) -> np.ndarray:
        """Return (columns, rows) values; NaN where an argument is not finite."""
        finite = np.isfinite(arguments).all(axis=0)
        if finite.all():  # kernels then meet one kind of array, and compile once
            return self._evaluate(*map(np.array, arguments))
        values = self._evaluate(*(np.where(finite, x, 0.0) for x in arguments))
        values[:, ~finite] = np.nan
        return values

    def _read_options(self) -> None:
        raise NotImplementedError

    def _evaluate(self, *arguments: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _name(self, names: Sequence[object]) -> None:
        if len(names) > MAX_COLUMNS:
            self.options.refuse(f"a basis may have at most {MAX_COLUMNS} columns.")
        self.suffixes = [f"[{name}]" for name in names]

    def _need_bounds(self) -> None:
        if None in map(self.options.position, BOUNDS):
            self.needs = Needs(ends=True)

    def _bounds(self, profile: Profile | None = None) -> tuple[float, float]:
        """Return the range given in the options, or else the data's."""
        lower, upper = map(self.options.position, BOUNDS)
        if profile is not None:
            if profile.low == profile.high and lower is None and upper is None:
                self.options.refuse(f"{source(self.arguments[0])} has only one value.")
            lower = profile.low if lower is None else lower
            upper = profile.high if upper is None else upper
        assert lower is not None and upper is not None
        if not lower < upper:
            self.options.refuse(f"the lower bound, {lower:g}, is not below the upper, {upper:g}.")
        return float(lower), float(upper)
