"""From hypotheses and terms, as a user writes them, to contrasts of the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from tallfit_service.design.coding import Coding
from tallfit_service.design.expression import label
from tallfit_service.design.formula import parse_formula
from tallfit_service.errors import FailedPrecondition, InvalidArgument, suggestion
from tallfit_service.model.estimability import TOLERANCE, Estimability
from tallfit_service.model.hypotheses import CONSTANT_TERM, HypothesisReader
from tallfit_service.model.inference import AnovaRow, Inference, Test, independent

MAX_HYPOTHESES = 5_000


@dataclass(frozen=True)
class Estimates:
    """Of coefficients or their combinations; NaN where there is no value."""

    names: list[str]
    estimates: np.ndarray
    standard_errors: np.ndarray | None = None
    statistics: np.ndarray | None = None
    p_values: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Vectors here run over the intercept, even if the model has none, and then its columns."""

    coding: Coding
    centre: np.ndarray  # in layout order
    estimates: np.ndarray  # NaN where there is none
    inference: Inference
    estimability: Estimability | None
    skip: int  # 1 if the model has no intercept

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
        return self.inference.wald(contrasts, contrasts @ np.nan_to_num(self.estimates) - targets)

    def drop_one(self) -> list[AnovaRow]:
        """Test each term with all the others kept; one that they span is left out."""
        rows, inference = [], self.inference
        for term in self.coding.design.term_labels:
            contrasts, _ = self._dropping([term])
            if df := contrasts.shape[0]:
                try:
                    test = inference.wald(contrasts, contrasts @ np.nan_to_num(self.estimates))
                except FailedPrecondition as error:
                    if error.reason != "SINGULAR_COVARIANCE":
                        raise
                    test = Test(np.nan, np.nan, df, None)
                squares = np.nan if inference.robust else test.statistic * df * inference.sigma**2
                rows.append(AnovaRow(term, df, squares, test.statistic, test.p_value))
        return rows

    def combinations(self, texts: Sequence[str], level: float) -> Estimates:
        """Estimate each linear combination; for an equation, its left side less its right."""
        if not 0 < len(texts) <= MAX_HYPOTHESES:
            message = f"Give from 1 to {MAX_HYPOTHESES:,} combinations."
            raise InvalidArgument(message, "BAD_HYPOTHESIS", "combinations")
        contrasts, targets = self._read(texts)
        if len(targets) != len(texts):
            raise InvalidArgument(
                "A combination has at most one '='.", "BAD_HYPOTHESIS", "combinations"
            )
        return self.estimate(list(texts), contrasts, level, -targets)

    def estimate(
        self,
        names: list[str],
        contrasts: sp.csr_array,
        level: float,
        constants: np.ndarray | float = 0.0,
        possible: np.ndarray | bool = True,
    ) -> Estimates:
        """A contrast that is not estimable, or not `possible`, gets NaN."""
        values = contrasts @ np.nan_to_num(self.estimates) + constants
        values = np.where(self._estimable(contrasts) & possible, values, np.nan)
        return self.described(names, values, self.errors(contrasts), level)

    def errors(self, contrasts: sp.csr_array | np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.inference.roots_of(sp.csr_array(contrasts)), axis=1)

    def described(
        self, names: list[str], values: np.ndarray, errors: np.ndarray, level: float | None
    ) -> Estimates:
        errors, inference = np.where(np.isnan(values), np.nan, errors), self.inference
        with np.errstate(all="ignore"):
            t = values / errors
        found = Estimates(names, values, errors, t, inference.p_values(t))
        if level is None:
            return found
        margin = inference.quantile(level) * errors
        return replace(found, lower=values - margin, upper=values + margin)

    def _estimable(self, contrasts: sp.csr_array) -> np.ndarray:
        """Say which contrasts have one value, whichever of the collinear columns are left out."""
        slopes, used = contrasts[:, 1:], self.inference.used
        kept = abs(slopes[:, ~used]).sum(axis=1) == 0
        if self.estimability is None:
            return kept
        relations = self.estimability.relations
        free = sp.vstack(
            [
                sp.csr_array(-(self.centre @ relations)[None]),
                relations.tocsr()[self.coding.index[used]],
            ]
        )
        sizes = sp.vstack(
            [sp.csr_array((np.abs(self.centre) @ abs(relations))[None]), abs(free.tocsr()[1:])]
        )
        own = contrasts[:, np.r_[True, used]]
        broken = abs(own @ free) > TOLERANCE * (abs(own) @ sizes)
        return kept & (broken.sum(axis=1) == 0)

    def _read(self, texts: Sequence[str]) -> tuple[sp.csr_array, np.ndarray]:
        reader = HypothesisReader(["Intercept", *self.coding.names()][self.skip :])
        equations = [equation for text in texts for equation in reader.read(text)]
        contrasts = sp.dok_array((len(equations), len(self.estimates)))
        targets = np.array([-equation.pop(CONSTANT_TERM, 0.0) for equation in equations])
        for row, equation in enumerate(equations):
            for position, multiplier in equation.items():
                contrasts[row, position + self.skip] = multiplier
        return contrasts.tocsr(), targets

    def _stating(self, hypotheses: Sequence[str]) -> tuple[sp.csr_array, np.ndarray]:
        """A hypothesis may name an aliased coefficient only if it is estimable as a whole."""
        contrasts, targets = self._read(hypotheses)
        unknown = np.isnan(self.estimates) | ~np.r_[True, self.inference.used]
        doubtful = contrasts[~self._estimable(contrasts)].indices
        if unknown[doubtful].any():
            column = int(doubtful[unknown[doubtful]][0]) - 1
            (name,) = self.coding.names(column, column + 1)
            message = f"{name} is aliased or unselected, and the hypothesis is not estimable."
            raise InvalidArgument(message, "NOT_ESTIMABLE", "hypotheses")
        return contrasts, targets

    def columns_of(self, terms: Sequence[str]) -> np.ndarray:
        return (
            np.isin(self.coding.terms, [self._term(text) for text in terms]) & self.inference.used
        )

    def _dropping(self, terms: Sequence[str]) -> tuple[sp.csr_array, np.ndarray]:
        """Return the contrasts that are zero in the model without these terms' columns."""
        coding, columns = self.coding, np.flatnonzero(self.columns_of(terms))
        basis = sp.eye_array(len(columns), format="csr")
        if len(columns) and (estimability := self.estimability):
            # Other columns may stand in for these; only the rest of them is lost by dropping.
            relations = estimability.relations.tocsr()[coding.index[columns]]
            if relations.nnz:
                shared = relations[:, np.unique(relations.indices)].toarray()
                shared /= np.linalg.norm(shared, axis=0)
                basis = sp.csr_array(scipy.linalg.null_space(shared.T, rcond=1e-9).T)
        shape = basis.shape[0], len(self.estimates)
        contrasts = sp.csr_array((basis.data, 1 + columns[basis.indices], basis.indptr), shape)
        return contrasts, np.zeros(shape[0])

    def _term(self, text: str) -> int:
        design = self.coding.design
        if text in (labels := design.term_labels):
            return labels.index(text)
        spelt = [{*map(label, term)} for term in design.recipe.terms]
        try:
            (term,) = parse_formula(f"y ~ {text}", lambda response: ()).terms
            return spelt.index({*map(label, term)})
        except InvalidArgument, ValueError:
            message = f"The model has no term {text!r}.{suggestion(text, labels)}"
            raise InvalidArgument(message, "UNKNOWN_TERM", "terms") from None


def in_model_order(coding: Coding, rows: sp.csr_array) -> sp.csr_array:
    """Turn rows in layout order into contrasts, with 0 for the intercept."""
    filled = np.flatnonzero(coding.index >= 0)
    places, shape = (coding.index[filled], 1 + filled), (rows.shape[1], 1 + len(coding.index))
    return rows @ sp.csr_array((np.ones(len(filled)), places), shape)
