"""Checking that a model from outside is one that a fit could have stored.

Numba's kernels, SciPy's sparse matrices and Arrow's strings all trust the sizes and indices that
they are given. So each array is checked against the design before anything else sees it, and an
array that nothing checks is refused.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from tallfit_service.design.bases import Basis
from tallfit_service.design.bases.polynomials import Polynomial
from tallfit_service.design.bases.radial import Radial
from tallfit_service.design.bases.splines import Steps
from tallfit_service.design.category import Pair
from tallfit_service.design.coding import Coding
from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.limits import MAX_NAMES
from tallfit_service.design.rows import PlainRows
from tallfit_service.model import header as schema
from tallfit_service.model.artifact import Artifact
from tallfit_service.model.covariance import PANEL_ROWS
from tallfit_service.model.grouped import GroupedModel
from tallfit_service.model.linear import load_coding
from tallfit_service.model.model import Model, has_intercept
from tallfit_service.model.predict import PredictOptions
from tallfit_service.stats.batch import CONSTANT

_FLOAT, _LONG, _BYTE, _INDEX = "<f8", "<i8", "|u1", "<i4 <i8"


def check(stored: Artifact) -> None:
    """Raise ValueError, or whatever else the model's faults lead to."""
    design, arrays = _design(stored.header["design"]), _Arrays(stored.arrays)
    (_grouped if "groups" in stored.header else _single)(stored, arrays, design)
    arrays.finish()


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


class _Arrays:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._left = dict(arrays)

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def take(self, name: str, dtypes: str, *shape: int | None) -> np.ndarray:
        """None stands for any length."""
        _require(name in self._left, f"the array {name!r} is missing")
        array = self._left.pop(name)
        fits = array.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
        )
        _require(fits and array.dtype.str in dtypes, f"the array {name!r} has the wrong form")
        return array

    def indices(self, name: str, count: int, limit: int) -> None:
        values = self.take(name, _INDEX, count)
        _require(((values >= 0) & (values < limit)).all(), f"the array {name!r} is out of range")

    def bounds(self, name: str, dtypes: str, runs: int | None, total: int) -> int:
        """Check the boundaries of runs that cover `total` entries, and return how many runs."""
        values = self.take(name, dtypes, None if runs is None else runs + 1)
        ordered = len(values) and values[0] == 0 and (values[1:] >= values[:-1]).all()
        _require(ordered and values[-1] == total, f"the array {name!r} is out of order or range")
        return len(values) - 1

    def texts(self, offsets: str, text: str) -> int:
        return self.bounds(offsets, _LONG, None, len(self.take(text, _BYTE, None)))

    def section(self, name: str) -> _Arrays:
        own = [key for key in self._left if key.startswith(f"{name}/")]
        return _Arrays({key.removeprefix(f"{name}/"): self._left.pop(key) for key in own})

    def finish(self) -> None:
        _require(not self._left, f"no model has the array {next(iter(self._left), '')!r}")


def _design(stored: object) -> Design:
    design = Design(Recipe.from_json(schema.Recipe.model_validate(stored).model_dump()))
    for basis in design.bases.values():
        _basis(basis)
    for category in (design.category(factor) for factor in design.categories.values()):
        len(category.grouping.kept)
    return design


def _basis(basis: Basis) -> None:
    state, columns, fault = basis.state, len(basis.suffixes), "a basis has the wrong knots"
    _require(len(state) <= (columns + 2) * (5 if isinstance(basis, Polynomial) else 1), fault)
    with np.errstate(all="ignore"):
        if len(state) and not isinstance(basis, Polynomial | Radial | Steps):
            _require((np.diff(state) >= 0).all() and 0 < np.ptp(state) < np.inf, fault)
        _require(basis(*(np.zeros(1) for _ in basis.arguments)).shape == (columns, 1), fault)


def _labels(arrays: _Arrays, name: str, is_text: bool) -> int:
    if is_text:
        return arrays.texts(f"{name}/offsets", f"{name}/text")
    return len(arrays.take(f"{name}/keys", _LONG, None))


def _coding(stored: Artifact, arrays: _Arrays, design: Design) -> Coding:
    for factor, node in enumerate(design.factors):
        _labels(arrays, f"design/{factor}", not isinstance(node, Pair) and node.is_text)
    _no_more(arrays, "design")
    coding = load_coding(stored.section("design"), design)
    for factor, (node, size) in enumerate(zip(design.factors, coding.sizes, strict=True)):
        name = design.factor_label(factor)
        # An unused factor is given the code 0, so only a list or a mere key may have no level.
        coded = factor not in design.layout.multi and any(
            factor in (block.factor, *design.members(block.factor))
            for block in design.layout.blocks
        )
        _require(size or not coded, f"{name} has no levels")
        _require(len(coding.levels[factor]) == size, f"{name} has a level twice")
        if isinstance(node, Pair):
            left, right = Pair.split(coding.labels[factor])
            known = (left >= 0) & (left < coding.sizes[node.left])
            known &= right < coding.sizes[node.right]
            _require(known.all(), f"{name} combines levels that do not exist")
    return coding


def _no_more(arrays: _Arrays, section: str) -> None:
    """Readers choose between keys and text by which arrays there are."""
    arrays.section(section).finish()


def _count_columns(coding: Coding) -> int:
    """Count without making them, as crossed categories multiply."""
    design, total = coding.design, 0
    for part in design.parts:
        if part.factor == CONSTANT:
            cells = 1
        elif design.recipe.every_level:
            cells = coding.sizes[part.factor]
        else:
            categories = [v for v in part.variables if v in design.categories]
            cells = prod(
                coding.sizes[design.categories[v]] - (v in part.reduced) for v in categories
            )
        total += cells * len(part.products)
    return total


def _single(stored: Artifact, arrays: _Arrays, design: Design) -> None:
    header = schema.Single.model_validate(stored.header)
    coding = _coding(stored, arrays, design)
    size, columns = int(coding.starts[-1]), _count_columns(coding)
    _require(columns <= MAX_NAMES, f"it has over {MAX_NAMES:,} coefficients")
    estimated = arrays.take("estimated", _BYTE, columns).astype(bool)
    for name in ("linear/effects", "linear/centre"):
        _require(np.isfinite(arrays.take(name, _FLOAT, size)).all(), f"{name} is not finite")
    for factor in {m for block in design.layout.blocks for m in design.members(block.factor)}:
        arrays.take(f"shares/{factor}", _FLOAT, coding.sizes[factor])
    listed = has_intercept(design.recipe) + (0 if header.kernel else columns)
    _require(header.coefficients == listed, "it miscounts its coefficients")
    _require(bool(header.inference) != bool(header.no_inference), "its inference is missing")
    _unused(header, design)
    _tables(header, arrays)
    if header.estimability:
        rows, relations = header.estimability.shape
        _require(rows == size, "its relations have the wrong shape")
        count = len(arrays.take("estimability/values", _FLOAT, None))
        arrays.indices("estimability/rows", count, size)
        arrays.bounds("estimability/bounds", _INDEX, relations, count)
        arrays.take("estimability/slack", _FLOAT, relations)
    if header.inference:
        _inference(stored.section("inference"), arrays, coding, estimated)
    if path := header.path:
        _require(path.chosen < path.steps, "its chosen step is not on its path")
        count = len(arrays.take("path/effects", _FLOAT, None))
        arrays.indices("path/columns", count, size)
        arrays.bounds("path/bounds", _INDEX, path.steps, count)
        arrays.take("path/levels", _FLOAT, path.steps)
        for name in path.values:
            arrays.take(f"path/values/{name}", f"{_FLOAT} {_INDEX}", path.steps)
    if header.kernel:
        _kernel(arrays, columns, header.path.steps, bool(header.kernel.posterior))
    if "noise" in stored.header:
        _require(header.inference and "noise" not in header.noise, "its variance is misplaced")
        _single(stored.section("noise"), noise := arrays.section("noise"), _noise(header, design))
        noise.finish()
    arrays.finish()
    model = Model(stored, design, coding)
    _ = coding.index, model.unused_inputs  # a reference level may be missing, or a column's type
    model.check(PredictOptions())


def _noise(header: schema.Single, design: Design) -> Design:
    own = _design(header.noise["design"])
    _require(
        own.recipe.types.keys() <= design.recipe.types.keys(), "its variance has other columns"
    )
    return own


def _unused(header: schema.Single | schema.Grouped, design: Design) -> None:
    products, factors = header.unused.products, header.unused.factors
    known = max(products, default=-1) < len(design.products)
    _require(known and max(factors, default=-1) < len(design.factors), "it drops unknown terms")


def _tables(header: schema.Single | schema.Grouped, arrays: _Arrays) -> None:
    for name, table in header.tables.items():
        keys = [f"tables/{table.position}/{number}" for number in range(len(table.columns))]
        lengths = {
            arrays.texts(key, f"{key}/text")
            if f"{key}/text" in arrays
            else len(arrays.take(key, f"{_FLOAT} {_LONG}", None))
            for key in keys
        }
        _require(len(lengths) == 1, f"the columns of the table {name!r} differ in length")


def _inference(stored: Artifact, arrays: _Arrays, coding: Coding, estimated: np.ndarray) -> None:
    used = arrays.take("inference/used", _BYTE, len(coding.index)).astype(bool)
    _require((coding.index[used] >= 0).all(), "an empty combination has a variance")
    count, robust = int(used.sum()), "classical" in stored.header["collinearity"]
    roots = ["inference/covariance"]
    if robust:
        roots.append("inference/collinearity/classical")
    for root in roots:
        for k, start in enumerate(range(0, count, PANEL_ROWS)):
            rows = min(PANEL_ROWS, count - start)
            panel = arrays.take(f"{root}/panel/{k}", _FLOAT, rows, count - start)
            if root == roots[-1]:  # the classical one, which is inverted
                pivots = panel.diagonal()[estimated[used][start : start + rows]]
                _require(np.isfinite(panel).all() and pivots.all(), "its covariance is singular")
        for name in ("at_zero", "at_origin", "variances"):
            arrays.take(f"{root}/{name}", _FLOAT, 1 + count)
    for name in ("sd", "vif"):
        arrays.take(f"inference/collinearity/{name}", _FLOAT, count)
    arrays.take("inference/means/layout", _FLOAT, int(coding.starts[-1]))
    if "inference/anova" in arrays:
        terms, df = arrays.take("inference/anova", f"{_FLOAT} {_LONG}", None, 4).T[:2]
        known = (
            np.isin(terms, np.arange(len(coding.design.recipe.terms))) & (df >= 0) & (df < 2**31)
        )
        _require(known.all(), "its analysis of variance has unknown terms")


def _kernel(arrays: _Arrays, columns: int, steps: int, has_posterior: bool) -> None:
    arrays.take("kernel/centre", _FLOAT, columns)
    arrays.take("kernel/scale", _FLOAT, columns)
    centres = arrays.take("kernel/centres", _FLOAT, columns, None).shape[1]
    arrays.take("kernel/coefficients", _FLOAT, steps, centres)
    if has_posterior:
        rank = arrays.take("kernel/posterior/transform", _FLOAT, centres, None).shape[1]
        arrays.take("kernel/posterior/mean", _FLOAT, rank)
        arrays.take("kernel/posterior/learnt", _FLOAT, rank, None)


def _grouped(stored: Artifact, arrays: _Arrays, design: Design) -> None:
    header = schema.Grouped.model_validate(stored.header)
    _unused(header, design)
    _tables(header, arrays)
    count = _labels(arrays, "groups/0", design.category(design.keys["by"]).is_text)
    places = arrays.take("groups/places", _LONG, count, 3).tolist()
    shards = 0
    while (name := f"groups/shard/{shards}") in arrays:
        arrays.take(name, _BYTE, None)
        shards += 1
    _no_more(arrays, "groups")
    fitted = {code: place for code, place in enumerate(places) if place != [-1, 0, 0]}
    starts = [(shard, start) for shard, start, _ in fitted.values()]
    inside = all(0 <= shard < shards and start >= 0 and start % 8 == 0 for shard, start in starts)
    _require(starts and inside and starts == sorted(set(starts)), "its groups overlap")
    model = GroupedModel(stored)
    _require(len(model.table("groups")["failure"]) == count, "it miscounts its groups")
    for code, (_, _, coefficients) in fitted.items():
        member = model.unpacked(code)
        _require(coefficients == member.header["coefficients"], "it miscounts its coefficients")
        _single(member, _Arrays(member.arrays), design)
    total = sum(coefficients for _, _, coefficients in places)
    _require(total == header.coefficients, "it miscounts its coefficients")
    model.predict(PlainRows({name: [None] for name in model.inputs}, 1), PredictOptions())
    _require(len(set(model.table("groups")["group"])) == count, "it has a group twice")
