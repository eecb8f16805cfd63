"""From hypotheses and terms, as a user writes them, to contrasts of the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from tallfit_service.design.coding import Coding
from tallfit_service.design.expression import label
from tallfit_service.design.formula import parse_formula
from tallfit_service.errors import InvalidArgument, suggestion
from tallfit_service.model.estimability import Estimability
from tallfit_service.model.hypotheses import CONSTANT_TERM, HypothesisReader
from tallfit_service.model.inference import Inference, Test, independent

MAX_HYPOTHESES = 5_000


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Vectors here run over the intercept, even if the model has none, and then its columns."""

    coding: Coding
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

    def _stating(self, hypotheses: Sequence[str]) -> tuple[sp.csr_array, np.ndarray]:
        names = ["Intercept", *self.coding.names()][self.skip :]
        reader = HypothesisReader(names)
        equations = [equation for text in hypotheses for equation in reader.read(text)]
        contrasts = sp.dok_array((len(equations), len(self.estimates)))
        targets = np.array([-equation.pop(CONSTANT_TERM, 0.0) for equation in equations])
        known = np.isfinite(self.estimates) & np.r_[True, self.inference.used]
        for row, equation in enumerate(equations):
            for position, multiplier in equation.items():
                if not known[position + self.skip]:
                    message = f"{names[position]} cannot be tested: it is aliased or unselected."
                    raise InvalidArgument(message, "NOT_ESTIMABLE", "hypotheses")
                contrasts[row, position + self.skip] = multiplier
        return contrasts.tocsr(), targets

    def _dropping(self, terms: Sequence[str]) -> tuple[sp.csr_array, np.ndarray]:
        """Return the contrasts that are zero in the model without these terms' columns."""
        coding = self.coding
        chosen = np.isin(coding.terms, [self._term(text) for text in terms]) & self.inference.used
        columns = np.flatnonzero(chosen)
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
        except (InvalidArgument, ValueError):
            message = f"The model has no term {text!r}.{suggestion(text, labels)}"
            raise InvalidArgument(message, "UNKNOWN_TERM", "terms") from None
