"""A stored model. Each part of it is loaded when it is first needed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.expression import columns_in, label
from tallfit_service.design.rows import PlainRows, Rows
from tallfit_service.design.types import Kind
from tallfit_service.errors import FailedPrecondition, InvalidArgument, NotFound, suggestion
from tallfit_service.model.absorbed import absorbed_effects
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.collinearity import Collinearity
from tallfit_service.model.contrasts import Contrasts, Estimates
from tallfit_service.model.effects import Effects, level_effects
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.inference import AnovaRow, Inference, Test
from tallfit_service.model.linear import Linear, load_coding, save_coding
from tallfit_service.model.mixtures import load_shares
from tallfit_service.model.multiplicity import adjust as adjusted
from tallfit_service.model.notice import Notice
from tallfit_service.model.partial_effects import has_curves, partial_effects
from tallfit_service.model.path import linear_at, step_statistics
from tallfit_service.model.predict import OVERFLOWS, Predictions, PredictOptions, Predictor
from tallfit_service.model.retransform import logarithm_of
from tallfit_service.model.tables import Table, load_table
from tallfit_service.model.traces import traces
from tallfit_service.model.unused import Unused
from tallfit_service.stats.families import FAMILIES

OBJECT_BYTES = 64 << 10  # a model's header and Python objects, roughly
_POINT = PredictOptions()


def save_model(
    header: Mapping[str, Any],
    linear: Linear,
    estimated: np.ndarray,
    squares: np.ndarray,
    **sections: Artifact | None,
) -> Artifact:
    """`estimated` is false for aliased columns; `squares` are the layout's sums of squares."""
    coding = linear.coding
    count = len(estimated) + has_intercept(coding.design.recipe)
    arrays = {"estimated": estimated.view(np.uint8)}
    arrays |= {f"shares/{factor}": shares for factor, shares in coding.shares(squares).items()}
    own = {"coefficients": count, "unused": _unused(linear, sections).to_json()}
    return Artifact({**header, **own}, arrays).with_sections(
        design=save_coding(coding), linear=linear.save(), **sections
    )


def _unused(linear: Linear, sections: Mapping[str, Artifact | None]) -> Unused:
    """A column with no effect still counts if it has a variance, or may make a row inestimable."""
    inference = sections.get("inference")
    used = inference.arrays["used"].astype(bool) if inference else None
    if sections.get("kernel") or (used is not None and used[linear.coding.index >= 0].all()):
        return Unused()
    needed = linear.effects != 0
    if used is not None:
        needed[linear.coding.index[used]] = True
    if relations := sections.get("estimability"):
        needed[relations.arrays["rows"]] = True
    return Unused.of(linear.coding, needed)


def has_intercept(recipe: Recipe) -> bool:
    return recipe.intercept and not recipe.absorbed


def _table_names(header: Mapping[str, Any], design: Design) -> list[str]:
    """Return those that are stored, and then those that are worked out when asked for."""
    is_linear = "kernel" not in header and "groups" not in header
    derived = {
        "effects": bool(design.absorbed),
        "columns": "inference" in header,
        "correlation": "inference" in header,
        "terms": True,
        "traces": is_linear and "path" in header,
        "partial_effects": is_linear and has_curves(design),
    }
    return [*header.get("tables", ()), *(name for name, applies in derived.items() if applies)]


class Model:
    def __init__(
        self, artifact: Artifact, design: Design | None = None, coding: Coding | None = None
    ) -> None:
        """Groups share their `design`, and their `coding` if no term has levels."""
        self._coding = coding
        self._unused = Unused.from_json(artifact.header.get("unused"))
        self._at_step: tuple[int, Predictor] | None = None  # the last that was asked for
        self._stored, header = artifact, artifact.header
        self.method: str = header["method"]
        self.family: str = header["family"]
        self.formula: str = header["formula"]
        self.coefficient_count: int = header["coefficients"]
        self.statistics: dict[str, float] = header["statistics"]
        self.no_inference: str | None = header["no_inference"]
        self.notices = [Notice(**notice) for notice in header["notices"]]
        self.fingerprint: str = header["fingerprint"]
        self.provenance: dict[str, Any] | None = header.get("provenance")
        self.chosen_step: int | None = header.get("path", {}).get("chosen")
        self.design = design = design or Design(Recipe.from_json(header["design"]))
        self.recipe = recipe = design.recipe
        self.response = label(recipe.response) if recipe.response else ""
        self._variance = Model(artifact.section("noise")) if "noise" in header else None
        self.models_variance = self._variance is not None
        self.tables = _table_names(header, design)
        self._skip = int(not has_intercept(recipe))  # vectors below always start with an intercept

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The kind of each column that a prediction needs."""
        return self._kinds(self.inputs_for(_POINT))

    @cached_property
    def unused_inputs(self) -> dict[str, str]:
        """The same for the columns of the terms that were not selected."""
        return self._kinds([name for name in self.design.inputs if name not in self.inputs])

    def inputs_for(self, options: PredictOptions) -> list[str]:
        names = self._unused_at(options.step).inputs(self.design)
        names += self._variance.inputs if self._variance else ()
        names += columns_in(self.recipe.keys.get("by")) if "groups" in self._stored.header else ()
        return list(dict.fromkeys(names))

    def _unused_at(self, step: int | None) -> Unused:
        fixed = step is None or "kernel" in self._stored.header
        return self._unused if fixed else self.predictor(step).linear.unused

    def _kinds(self, names: Sequence[str]) -> dict[str, str]:
        kinds = {name: self.recipe.types[name].kind for name in names}
        return {
            name: str(Kind.NUMBER if kind is Kind.NULL else kind) for name, kind in kinds.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stored,)

    @property
    def stored(self) -> Artifact:
        return self._stored

    @property
    def derived_bytes(self) -> int:
        """About the memory that it holds besides its stored arrays."""
        linear = vars(self).get("_linear")
        return OBJECT_BYTES + (linear.coding.derived_bytes if linear else 0)

    def portable(self, options: PredictOptions = _POINT) -> Model:
        """Return the model with all that such predictions need in memory, to send to workers."""
        spare = ["tables/", "inference/collinearity/", "noise/inference/"]
        if not options.interval:
            spare.append("inference/")
        if options.step is None:
            spare.append("path/")
        arrays = self._stored.arrays
        needed = {name: arrays[name] for name in arrays if not name.startswith(tuple(spare))}
        return type(self)(Artifact(self._stored.header, needed))

    @cached_property
    def _linear(self) -> Linear:
        stored = self._stored
        coding = self._coding or load_coding(stored.section("design"), self.design)
        return replace(Linear.load(stored.section("linear"), coding), unused=self._unused)

    def linear_at(self, step: int | None) -> Linear:
        return self._linear if step is None else linear_at(self._path, self._linear, step)

    @property
    def _path(self) -> Artifact:
        if "path" not in self._stored.header:
            raise FailedPrecondition(
                "The model is one unpenalized fit, so it has no path.", "NO_PATH"
            )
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
        return Predictor(
            self._linear,
            self._estimability,
            partial(load_shares, stored),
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
        relative = (
            self._variance.predict(rows, PredictOptions()).prediction if self._variance else 1
        )
        return self._inference.sigma**2 * relative  # at a weight of 1, as in R

    def _estimates(self, step: int | None = None) -> np.ndarray:
        linear = self.linear_at(step)
        slopes = np.append(linear.effects, 0)[linear.coding.index]
        slopes[self._stored.arrays["estimated"] == 0] = np.nan
        return np.append(np.nan if self._skip else linear.intercept, slopes)

    @cached_property
    def _contrasts(self) -> Contrasts:
        inference, linear = self._inference, self._linear
        return Contrasts(
            linear.coding,
            linear.centre,
            self._estimates(),
            inference,
            self._estimability,
            self._skip,
        )

    def predictor(self, step: int | None) -> Any:
        if step is None or not isinstance(self._predictor, Predictor):
            return self._predictor
        if (last := self._at_step) is None or last[0] != step:
            last = self._at_step = step, replace(self._predictor, linear=self.linear_at(step))
        return last[1]

    def check(self, options: PredictOptions) -> None:
        """Refuse what would be refused whatever the rows."""
        self.predict(PlainRows({name: [None] for name in self.inputs_for(options)}, 1), options)

    def predict(self, rows: Rows, options: PredictOptions) -> Predictions:
        result: Predictions = self.predictor(options.step).predict(rows, options)
        if options.scale == "original":
            result = self._retransformed(result, rows, options)
        elif self.family == "gaussian" or options.scale == "link":
            return result
        else:
            with np.errstate(over="ignore"):
                for name in ("prediction", "lower", "upper"):
                    if (values := getattr(result, name)) is not None:
                        setattr(result, name, FAMILIES[self.family].mean(values))
        for row in np.flatnonzero(np.isinf(result.prediction)).tolist():  # infinite, as in R
            result.reasons[row] = OVERFLOWS
        return result

    def _retransformed(
        self, result: Predictions, rows: Rows, options: PredictOptions
    ) -> Predictions:
        logarithm = logarithm_of(self.recipe.response)
        factor: Any = self.statistics.get("smearing")
        if logarithm and self._variance:  # no one factor serves, so take the noise to be normal
            factor = np.exp(logarithm.rate**2 * self._noise(rows) / 2)
        if not logarithm or factor is None or options.step not in (None, self.chosen_step):
            message = (
                "scale='original' needs a linear model of log(y) or log1p(y), at its chosen step."
            )
            raise InvalidArgument(message, "BAD_OPTION", "scale")
        result.prediction = logarithm.undo(result.prediction, factor)
        if result.lower is not None and result.upper is not None:
            factor = factor if options.interval == "confidence" else 1.0  # quantiles need none
            result.lower, result.upper = (
                logarithm.undo(v, factor) for v in (result.lower, result.upper)
            )
        return result

    def coefficients(
        self,
        start: int,
        stop: int,
        level: float | None = None,
        step: int | None = None,
        adjust: str | None = None,
        terms: Sequence[str] = (),
    ) -> Estimates:
        """`adjust` corrects the p-values of these terms, by default all, for their number."""
        start, stop = start + self._skip, stop + self._skip
        names = ["Intercept"][start:stop] + self._linear.coding.names(start - 1, stop - 1)
        if self.no_inference and level is None and adjust is None:
            return Estimates(names, self._estimates(step)[start:stop])
        contrasts, errors = self._contrasts, self._inference.standard_errors
        estimates = contrasts.estimates if step is None else self._estimates(step)
        found = contrasts.described(names, estimates[start:stop], errors[start:stop], level)
        if adjust is None:
            return found
        counted = np.r_[False, contrasts.columns_of(terms) if terms else self._inference.used]
        with np.errstate(all="ignore"):
            p_values = self._inference.p_values(np.where(counted, estimates, np.nan) / errors)
        return replace(found, p_values=adjusted(p_values, adjust)[start:stop])

    def covariance(self, start: int, stop: int) -> np.ndarray:
        missing = np.isnan(self._estimates()) | ~np.r_[True, self._inference.used]
        positions = np.arange(self._skip, len(missing))[start:stop]
        covariances = self._inference.covariances(positions)
        covariances[missing[positions]] = covariances[:, missing] = np.nan
        return covariances[:, self._skip :]

    @property
    def robust(self) -> bool:
        return self._inference.robust

    @property
    def leaves_columns_out(self) -> bool:
        return bool((~self._inference.used & (self._linear.coding.index >= 0)).any())

    def anova(self, drop_one: bool = False) -> list[AnovaRow]:
        return self._contrasts.drop_one() if drop_one else self._inference.anova()

    def combinations(self, texts: Sequence[str], level: float) -> Estimates:
        return self._contrasts.combinations(texts, level)

    def effect(self, term: str, relative: bool, level: float) -> Effects:
        contrasts, means = self._contrasts, self._stored.arrays["inference/means/layout"]
        return level_effects(contrasts, self._linear, means, self.family, term, relative, level)

    @cached_property
    def collinearity(self) -> Collinearity:
        used = self._inference.used
        names = [name for name, kept in zip(self._linear.coding.names(), used, strict=True) if kept]
        return Collinearity(
            self._stored.section("inference").section("collinearity"),
            self._inference.classical,
            names,
            self._estimates()[1:][used],
        )

    def test(self, hypotheses: Sequence[str], terms: Sequence[str] = ()) -> Test:
        return self._contrasts.test(hypotheses, terms)

    def path(self) -> list[dict[str, float]]:
        return step_statistics(self._path)

    def table(self, name: str) -> Table:
        if name not in self.tables:
            known = suggestion(name, self.tables) or f" It has: {', '.join(self.tables) or 'none'}."
            if name in ("residuals", "binned_residuals", "leverage", "cooks_distance"):
                known = " Fit with diagnose=True."
            raise NotFound(f"The model has no table {name!r}.{known}", "UNKNOWN_TABLE", "name")
        if name == "effects":
            return absorbed_effects(self._linear)
        if name == "terms":
            labels = [] if "kernel" in self._stored.header else self.design.term_labels
            counts = np.bincount(self._linear.coding.terms, minlength=len(labels))[: len(labels)]
            own = slice(self._skip, None)
            return {"term": ["Intercept", *labels][own], "coefficients": np.r_[1, counts][own]}
        if name == "traces":
            return traces(self._path, self._linear.coding)
        if name == "partial_effects":
            return partial_effects(self._linear, None if self.no_inference else self._contrasts)
        if name in ("columns", "correlation"):
            return getattr(self.collinearity, name)()
        return load_table(self._stored.section("tables"), name)
