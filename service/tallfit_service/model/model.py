"""A stored model. Each part of it is loaded when it is first needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.expression import label
from tallfit_service.design.rows import Rows
from tallfit_service.errors import FailedPrecondition, InvalidArgument, NotFound, suggestion
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.contrasts import Contrasts
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.inference import AnovaRow, Inference, Test
from tallfit_service.model.linear import Linear, load_coding, save_coding
from tallfit_service.model.notice import Notice
from tallfit_service.model.path import linear_at, step_statistics
from tallfit_service.model.predict import Predictions, PredictOptions, Predictor
from tallfit_service.model.tables import Table, load_table
from tallfit_service.stats.families import FAMILIES

_ONLY_FOR_INFERENCE = ("inference/", "path/", "tables/")


@dataclass(frozen=True)
class Coefficients:
    """NaN where there is no value."""

    names: list[str]
    estimates: np.ndarray
    standard_errors: np.ndarray | None = None
    statistics: np.ndarray | None = None
    p_values: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None


def save_model(
    header: Mapping[str, Any],
    linear: Linear,
    estimated: np.ndarray,
    squares: np.ndarray,
    **sections: Artifact | None,
) -> Artifact:
    """`estimated` is false for aliased columns; `squares` are the layout's sums of squares."""
    coding = linear.coding
    count = len(estimated) + _has_intercept(coding.design.recipe)
    arrays = {"estimated": estimated.view(np.uint8)}
    arrays |= {f"shares/{factor}": shares for factor, shares in coding.shares(squares).items()}
    return Artifact({**header, "coefficients": count}, arrays).with_sections(
        design=save_coding(coding), linear=linear.save(), **sections
    )


def _has_intercept(recipe: Recipe) -> bool:
    return recipe.intercept and not recipe.absorbed


class Model:
    def __init__(self, artifact: Artifact) -> None:
        self._stored, header = artifact, artifact.header
        self.method: str = header["method"]
        self.family: str = header["family"]
        self.formula: str = header["formula"]
        self.coefficient_count: int = header["coefficients"]
        self.statistics: dict[str, float] = header["statistics"]
        self.no_inference: str | None = header["no_inference"]
        self.notices = [Notice(**notice) for notice in header["notices"]]
        self.tables = list(header.get("tables", ()))
        self.chosen_step: int | None = header.get("path", {}).get("chosen")
        self.recipe = recipe = Recipe.from_json(header["design"])
        self.response = label(recipe.response) if recipe.response else ""
        self.inputs = {name: str(recipe.types[name].kind) for name in Design(recipe).inputs}
        self._skip = int(not _has_intercept(recipe))  # vectors below always start with an intercept

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stored,)

    def portable(self) -> "Model":
        """Return the model with all that point predictions need in memory, to send to workers."""
        arrays = self._stored.arrays
        needed = {name: arrays[name] for name in arrays if not name.startswith(_ONLY_FOR_INFERENCE)}
        return type(self)(Artifact(self._stored.header, needed))

    @cached_property
    def _linear(self) -> Linear:
        stored = self._stored
        return Linear.load(stored.section("linear"), load_coding(stored.section("design")))

    def _linear_at(self, step: int | None) -> Linear:
        return self._linear if step is None else linear_at(self._path, self._linear, step)

    @property
    def _path(self) -> Artifact:
        if "path" not in self._stored.header:
            raise FailedPrecondition(f"A model fitted by {self.method} has no path.", "NO_PATH")
        return self._stored.section("path")

    @cached_property
    def _inference(self) -> Inference:
        if self.no_inference:
            raise FailedPrecondition(self.no_inference, "NO_INFERENCE")
        return Inference(self._stored.section("inference"), self._linear)

    @cached_property
    def _estimability(self) -> Estimability | None:
        stored = self._stored
        aliased = "estimability" in stored.header
        return Estimability.load(stored.section("estimability")) if aliased else None

    @cached_property
    def _predictor(self) -> Any:
        stored = self._stored
        if "kernel" in stored.header:
            from tallfit_service.model.kernel import KernelPredictor

            return KernelPredictor(stored)
        names = [name for name in stored.arrays if name.startswith("shares/")]
        return Predictor(
            self._linear,
            self._estimability,
            lambda: {int(name.split("/")[1]): stored.arrays[name] for name in names},
            lambda: self._inference,
            self._noise,
            shrunk=self.recipe.every_level and bool(self.no_inference),
        )

    def _noise(self, rows: Rows) -> np.ndarray | float:
        if self.family != "gaussian":
            message = (
                f"The {self.family} family has confidence intervals, but no prediction intervals."
            )
            raise InvalidArgument(message, "BAD_OPTION", "interval")
        return self._inference.sigma**2  # of a row of weight 1, as in R

    def _estimates(self, step: int | None = None) -> np.ndarray:
        linear = self._linear_at(step)
        slopes = np.append(linear.effects, 0)[linear.coding.index]
        slopes[self._stored.arrays["estimated"] == 0] = np.nan
        return np.r_[np.nan if self._skip else linear.intercept, slopes]

    @cached_property
    def _contrasts(self) -> Contrasts:
        inference, coding = self._inference, self._linear.coding
        return Contrasts(coding, self._estimates(), inference, self._estimability, self._skip)

    def predict(self, rows: Rows, options: PredictOptions) -> Predictions:
        predictor = self._predictor
        if options.step is not None and isinstance(predictor, Predictor):
            predictor = replace(predictor, linear=self._linear_at(options.step))
        result: Predictions = predictor.predict(rows, options)
        if self.family == "gaussian" or options.scale == "link":
            return result
        with np.errstate(over="ignore"):
            for name in ("prediction", "lower", "upper"):
                if (values := getattr(result, name)) is not None:
                    setattr(result, name, FAMILIES[self.family].mean(values))
        return result

    def coefficients(
        self, start: int, stop: int, level: float | None = None, step: int | None = None
    ) -> Coefficients:
        start, stop = start + self._skip, stop + self._skip
        names = ["Intercept"][start:stop] + self._linear.coding.names(start - 1, stop - 1)
        estimates = self._estimates(step)[start:stop]
        if self.no_inference and level is None:
            return Coefficients(names, estimates)
        inference = self._inference
        errors = np.where(np.isnan(estimates), np.nan, inference.standard_errors[start:stop])
        with np.errstate(all="ignore"):
            t = estimates / errors
        lower = upper = None
        if level is not None:
            margin = inference.quantile(level) * errors
            lower, upper = estimates - margin, estimates + margin
        return Coefficients(names, estimates, errors, t, inference.p_values(t), lower, upper)

    def covariance(self, start: int, stop: int) -> np.ndarray:
        missing = np.isnan(self._estimates()) | ~np.r_[True, self._inference.used]
        positions = np.arange(self._skip, len(missing))[start:stop]
        covariances = self._inference.covariances(positions)
        covariances[missing[positions]] = covariances[:, missing] = np.nan
        return covariances[:, self._skip :]

    def anova(self) -> list[AnovaRow]:
        return self._inference.anova()

    def test(self, hypotheses: Sequence[str], terms: Sequence[str] = ()) -> Test:
        return self._contrasts.test(hypotheses, terms)

    def path(self) -> list[dict[str, float]]:
        return step_statistics(self._path)

    def table(self, name: str) -> Table:
        if name not in self.tables:
            known = suggestion(name, self.tables) or f" It has: {', '.join(self.tables) or 'none'}."
            raise NotFound(f"The model has no table {name!r}.{known}", "UNKNOWN_TABLE", "name")
        return load_table(self._stored.section("tables"), name)
