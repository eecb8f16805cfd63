"""A pass in which a stored model predicts the rows, as evaluation and scoring make."""

from collections.abc import Callable, Sequence
from functools import partial

from tallfit_service.data.dataset import Dataset, File
from tallfit_service.design.design import Design
from tallfit_service.design.expression import Expression
from tallfit_service.design.parser import parse_expression
from tallfit_service.design.typecheck import fix_dates
from tallfit_service.design.types import Kind
from tallfit_service.engine.passes import Passes
from tallfit_service.engine.planning import footers_of
from tallfit_service.engine.tasks import Adjustment, Tally
from tallfit_service.fitting.context import Context
from tallfit_service.model.model import Model
from tallfit_service.progress import Progress
from tallfit_service.stats.accumulator import Accumulator


def expression(text: str | None, option: str, context: Context) -> Expression | None:
    return fix_dates(parse_expression(text, option), context.today, option) if text else None


def open_dataset(
    model: Model, data: Sequence[str], where: Expression | None, context: Context
) -> Dataset:
    """A partition that the model knows as text stays text, though it be only zip=007 here."""
    texts = [name for name, column in model.recipe.types.items() if column.kind is Kind.TEXT]
    footers = partial(footers_of, cluster=context.cluster, monitor=context.monitor)
    return Dataset(data, where, footers, roots=context.roots, as_text=texts)


def run_with_model[S](
    model: Model,
    design: Design,
    files: Sequence[File],
    predict: Adjustment,
    start: Callable[[], Accumulator[S]],
    stage: str,
    context: Context,
) -> Tally[S]:
    """`design` only filters and weighs the rows. The model reads its own columns, in `predict`."""
    design.columns = list(design.recipe.types)
    row_bytes = 8 * model.design.layout.width + 4 * len(model.design.factors)
    passes = Passes(context.cluster, files, context.monitor)
    try:
        with passes.adjusting(predict, (), row_bytes):
            return passes.run(design, start, progress=Progress(stage))
    finally:
        passes.close()
