"""A kernel model: its centres, their coefficients at each step, and a Gaussian process's spread."""

from dataclasses import asdict, replace
from functools import cached_property

import numpy as np
from scipy import special

from tallfit_service.design.rows import Rows
from tallfit_service.errors import FailedPrecondition
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.linear import Linear, load_coding
from tallfit_service.model.matrix import RowMatrix
from tallfit_service.model.mixtures import load_shares
from tallfit_service.model.path import step_index
from tallfit_service.model.predict import OVERFLOWS, Predictions, PredictOptions
from tallfit_service.model.reasons import Reasons
from tallfit_service.stats.batch import Batch
from tallfit_service.stats.kernel_features import CHUNK_ROWS, Features, Inputs, Kernel, chunks


def save_kernel(
    features: Features, coefficients: np.ndarray, posterior: Artifact | None
) -> Artifact:
    assert features.kernel
    inputs = features.inputs
    arrays = {"centre": inputs.centre, "scale": inputs.scale, "centres": features.centres}
    header = {"function": asdict(features.kernel)}
    return Artifact(header, arrays | {"coefficients": coefficients}).with_sections(
        posterior=posterior
    )


def save_posterior(
    transform: np.ndarray, mean: np.ndarray, learnt: np.ndarray, **variances: float
) -> Artifact:
    """With z = transform' k(x), the variance of the mean at x is

        intercept + signal * (k(x, x) - |z|^2 + |z - mean|^2 - |learnt' (z - mean)|^2).

    k(x, x) - |z|^2 is what the centres cannot express. It keeps the variance from collapsing far
    from them (the "deterministic training conditional" of Seeger, Williams and Lawrence, 2003).
    """
    header = {name: float(value) for name, value in variances.items()}
    return Artifact(header, {"transform": transform, "mean": mean, "learnt": learnt})


class KernelPredictor:
    def __init__(self, stored: Artifact) -> None:
        self._stored, own = stored, stored.section("kernel")
        coding = load_coding(stored.section("design"))
        self._linear = Linear.load(stored.section("linear"), coding)
        inputs = Inputs(
            coding.design.layout, coding.index, own.arrays["centre"], own.arrays["scale"]
        )
        self._kernel = Kernel(**own.header["function"])
        self._features = Features(inputs, self._kernel, own.arrays["centres"])
        self._coefficients = own.arrays["coefficients"]

    @cached_property
    def _posterior(self) -> Artifact:
        if "posterior" not in self._stored.header["kernel"]:
            message = "Of the kernel methods, only gaussian_process has intervals."
            raise FailedPrecondition(message, "NO_INFERENCE")
        stored = self._stored.section("kernel").section("posterior")
        return replace(stored, arrays=dict(stored.arrays))

    def predict(self, rows: Rows, options: PredictOptions) -> Predictions:
        step, level = self._stored.header["path"]["chosen"], self._linear.level
        if options.step is not None:
            path = self._stored.section("path")
            step = step_index(path, options.step)
            level = path.arrays["levels"][step]
        posterior = self._posterior if options.interval else None
        batch, answered, reasons = self._encoded(rows, options)

        def moments(chunk: Batch) -> np.ndarray:
            similarities = self._features.at(points := self._points(chunk))
            means = self._coefficients[step] @ similarities + level
            spread = self._variances(points, similarities) if posterior else np.zeros(len(means))
            return np.array([means + (0 if chunk.offset is None else chunk.offset), spread])

        values, variances = found = np.full((2, rows.count), np.nan)
        mixed = (batch.codes[self._categories] < 0).any(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            for chunk in chunks(batch.take(np.flatnonzero(~mixed))):
                found[:, answered[chunk.selection]] = moments(chunk)
            for row in np.flatnonzero(mixed).tolist():
                copies, shares = self._with_known_levels(batch, row)
                means, spreads = moments(copies)
                values[answered[row]] = mean = shares @ means
                variances[answered[row]] = shares @ (spreads + (means - mean) ** 2)
        for row in answered[~np.isfinite(values[answered])].tolist():
            values[row], reasons[row] = np.nan, OVERFLOWS
        if posterior is None:
            return Predictions(values, reasons)
        variances += posterior.header["noise"] if options.interval == "prediction" else 0
        margin = special.ndtri((1 + options.level) / 2) * np.sqrt(variances)
        return Predictions(values, reasons, values - margin, values + margin)

    def _encoded(
        self, rows: Rows, options: PredictOptions
    ) -> tuple[Batch, np.ndarray, dict[int, str]]:
        """Return the rows that have an answer, their positions, and the reasons of all rows."""
        encoder, design = self._linear.encoder, self._linear.coding.design
        dense = np.empty((len(design.products), rows.count))
        encoder.fill_products(rows, dense)
        lists = encoder.lists(rows, codes := encoder.codes(rows))
        offset = encoder.evaluate(design.recipe.offset, rows) if design.recipe.offset else None
        reasons = Reasons(encoder, rows, codes, lists)
        lost = reasons.incomplete(dense, offset)
        unseen = reasons.unseen(lost, options.unseen)
        assumed = {
            row: f"{why}, which is given no effect of its own" for row, why in unseen.items()
        }
        answered = np.delete(np.arange(rows.count), list(lost))
        batch = Batch(dense, codes, self._linear.coding.sizes, offset=offset, lists=lists)
        batch = replace(batch.take(answered), selection=None)
        return batch, answered, reasons.substituted() | assumed | lost

    @cached_property
    def _categories(self) -> list[int]:
        """The factors of which a row has just one level."""
        design = self._linear.coding.design
        return [f for f in design.categories.values() if f not in design.layout.multi]

    @cached_property
    def _shares(self) -> dict[int, np.ndarray]:
        return load_shares(self._stored)

    def _with_known_levels(self, batch: Batch, row: int) -> tuple[Batch, np.ndarray]:
        """Return copies of a row with known levels in place of its unseen ones, and their shares.

        Indicators at 0, or at their means, would put the row far from every centre.
        """
        coding, codes, shares = self._linear.coding, batch.codes[:, [row]], np.ones(1)
        for factor in (f for f in self._categories if batch.codes[f, row] < 0):
            products = np.outer(shares, self._shares[factor])
            likeliest = np.argsort(-products, axis=None, kind="stable")[:CHUNK_ROWS]
            copy, level = np.unravel_index(likeliest, products.shape)
            codes, shares = codes.take(copy, axis=1), products[copy, level]
            codes[factor] = level
        for factor in set(range(len(codes))) - coding.design.layout.multi:
            codes[factor] = coding.combine(factor, dict(enumerate(codes)))
        if (seen := shares * (codes >= 0).all(axis=0)).any():  # prefer combinations that had rows
            shares = seen
        return replace(batch.take(np.full(len(shares), row)), codes=codes), shares / shares.sum()

    def _points(self, batch: Batch) -> np.ndarray:
        if batch.codes.min(initial=0) >= 0:
            return self._features.inputs.of(batch)
        # An unseen combination of levels, or an unseen item of a list, has no indicator.
        matrix = RowMatrix.of(self._linear, batch.dense, batch.codes, lists=batch.lists)
        return self._features.inputs.scaled(matrix.known.T.toarray())

    def _variances(self, points: np.ndarray, similarities: np.ndarray) -> np.ndarray:
        header, arrays = self._posterior.header, self._posterior.arrays
        z = similarities.T @ arrays["transform"]
        beyond = np.maximum(self._kernel.within(points) - np.vecdot(z, z), 0)
        z -= arrays["mean"]
        learnt = z @ arrays["learnt"]
        left = np.maximum(np.vecdot(z, z) - np.vecdot(learnt, learnt), 0)
        return header["intercept"] + header["signal"] * (beyond + left)
