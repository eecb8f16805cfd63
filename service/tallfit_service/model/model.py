"""A stored model. Each part of it is loaded when it is first needed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from tallfit_service.design.design import Recipe
from tallfit_service.design.expression import columns_in, label
from tallfit_service.design.formula import parse_formula
from tallfit_service.design.rows import Rows
from tallfit_service.errors import InvalidArgument, suggestion
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.hypotheses import CONSTANT_TERM, HypothesisReader
from tallfit_service.model.inference import AnovaRow, Inference, Test, independent
from tallfit_service.model.linear import Linear, load_coding, save_coding
from tallfit_service.model.notice import Notice
from tallfit_service.model.predict import Predictions, PredictOptions, Predictor

MAX_HYPOTHESES = 5_000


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
    *,
    method: str,
    formula: str,
    linear: Linear,
    estimated: np.ndarray,
    shares: Mapping[int, np.ndarray],
    statistics: Mapping[str, float],
    notices: Sequence[Notice],
    **sections: Artifact | None,
) -> Artifact:
    """`estimated` is false for aliased columns; `shares` has each category's weight by level."""
    header = {
        "method": method,
        "formula": formula,
        "coefficients": len(estimated) + linear.coding.design.recipe.intercept,
        "statistics": dict(statistics),
        "notices": [asdict(notice) for notice in notices],
    }
    arrays = {"estimated": estimated.view(np.uint8)}
    arrays |= {f"shares/{factor}": values for factor, values in shares.items()}
    return Artifact(header, arrays).with_sections(
        design=save_coding(linear.coding), linear=linear.save(), **sections
    )


class Model:
    no_inference: str | None = None

    def __init__(self, artifact: Artifact) -> None:
        self._stored, header = artifact, artifact.header
        self.method: str = header["method"]
        self.formula: str = header["formula"]
        self.coefficient_count: int = header["coefficients"]
        self.statistics: dict[str, float] = header["statistics"]
        self.notices = [Notice(**notice) for notice in header["notices"]]
        recipe = Recipe.from_json(header["design"])
        self.response = label(recipe.response) if recipe.response else ""
        names = columns_in(*recipe.variables, recipe.offset)
        self.inputs = {name: str(recipe.types[name].kind) for name in names}
        self._skip = int(not recipe.intercept)  # vectors below always start with the intercept

    @cached_property
    def _linear(self) -> Linear:
        stored = self._stored
        return Linear.load(stored.section("linear"), load_coding(stored.section("design")))

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self._stored.section("inference"), self._linear)

    @cached_property
    def _predictor(self) -> Predictor:
        stored, categories = self._stored, self._linear.coding.design.categories
        aliased = "estimability" in stored.header
        return Predictor(
            self._linear,
            Estimability.load(stored.section("estimability")) if aliased else None,
            lambda: {factor: stored.arrays[f"shares/{factor}"] for factor in categories.values()},
            lambda: self._inference,
        )

    @cached_property
    def _estimates(self) -> np.ndarray:
        linear = self._linear
        slopes = np.where(
            self._stored.arrays["estimated"], linear.effects[linear.coding.index], np.nan
        )
        return np.r_[np.nan if self._skip else linear.intercept, slopes]

    def _names(self, start: int, stop: int) -> list[str]:
        return ["Intercept"][start:stop] + self._linear.coding.names(start - 1, stop - 1)

    def predict(self, rows: Rows, options: PredictOptions) -> Predictions:
        return self._predictor.predict(rows, options)

    def coefficients(self, start: int, stop: int, level: float | None = None) -> Coefficients:
        start, stop = start + self._skip, stop + self._skip
        names, estimates = self._names(start, stop), self._estimates[start:stop]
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
        missing = np.isnan(self._estimates)
        positions = np.arange(self._skip, len(missing))[start:stop]
        covariances = self._inference.covariances(positions)
        covariances[missing[positions]] = covariances[:, missing] = np.nan
        return covariances[:, self._skip :]

    def anova(self) -> list[AnovaRow]:
        return self._inference.anova()

    def test(self, hypotheses: Sequence[str], terms: Sequence[str] = ()) -> Test:
        """Test jointly that the hypotheses hold and that the terms can be dropped."""
        if not 0 < len(hypotheses) + len(terms) <= MAX_HYPOTHESES:
            message = f"Give from 1 to {MAX_HYPOTHESES:,} hypotheses or terms to test."
            raise InvalidArgument(message, "BAD_HYPOTHESIS", "hypotheses")
        contrasts, targets = self._dropping(terms)
        if hypotheses:
            stated, values = self._stating(hypotheses)
            contrasts, targets = (
                sp.vstack([contrasts, stated], format="csr"),
                np.r_[targets, values],
            )
            needed = independent(contrasts, targets)
            contrasts, targets = contrasts[needed], targets[needed]
        if not len(targets):
            message = f"Dropping {', '.join(terms)} changes nothing, as the other terms span it."
            raise InvalidArgument(message, "NOT_ESTIMABLE", "terms")
        return self._inference.wald(contrasts, contrasts @ np.nan_to_num(self._estimates) - targets)

    def _stating(self, hypotheses: Sequence[str]) -> tuple[sp.csr_array, np.ndarray]:
        names = self._names(self._skip, len(self._estimates))
        reader = HypothesisReader(names)
        equations = [equation for text in hypotheses for equation in reader.read(text)]
        contrasts = sp.dok_array((len(equations), len(self._estimates)))
        targets = np.array([-equation.pop(CONSTANT_TERM, 0.0) for equation in equations])
        for row, equation in enumerate(equations):
            for position, multiplier in equation.items():
                if np.isnan(self._estimates[position + self._skip]):
                    message = f"{names[position]} is aliased, so it has no estimate to test."
                    raise InvalidArgument(message, "NOT_ESTIMABLE", "hypotheses")
                contrasts[row, position + self._skip] = multiplier
        return contrasts.tocsr(), targets

    def _dropping(self, terms: Sequence[str]) -> tuple[sp.csr_array, np.ndarray]:
        """Return the contrasts that are zero in the model without these terms' columns."""
        coding = self._linear.coding
        chosen = np.isin(coding.terms, [self._term(text) for text in terms]) & (coding.index >= 0)
        columns = np.flatnonzero(chosen)
        basis = sp.eye_array(len(columns), format="csr")
        if len(columns) and (estimability := self._predictor.estimability):
            # Other columns may stand in for these; only the rest of them is lost by dropping.
            relations = estimability.relations.tocsr()[coding.index[columns]]
            if relations.nnz:
                shared = relations[:, np.unique(relations.indices)].toarray()
                shared /= np.linalg.norm(shared, axis=0)
                basis = sp.csr_array(scipy.linalg.null_space(shared.T, rcond=1e-9).T)
        shape = basis.shape[0], len(self._estimates)
        contrasts = sp.csr_array((basis.data, 1 + columns[basis.indices], basis.indptr), shape)
        return contrasts, np.zeros(shape[0])

    def _term(self, text: str) -> int:
        design = self._linear.coding.design
        if text in (labels := design.term_labels):
            return labels.index(text)
        spelt = [{*map(label, term)} for term in design.recipe.terms]
        try:
            (term,) = parse_formula(f"y ~ {text}", lambda response: ()).terms
            return spelt.index({*map(label, term)})
        except (InvalidArgument, ValueError):
            message = f"The model has no term {text!r}.{suggestion(text, labels)}"
            raise InvalidArgument(message, "UNKNOWN_TERM", "terms") from None
