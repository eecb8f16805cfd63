"""The passes that find what a design must know before it can encode a row."""

from dataclasses import replace
from functools import partial

from tallfit_service.design.design import Design, Recipe
from tallfit_service.design.expression import source
from tallfit_service.engine.passes import Passes
from tallfit_service.fitting.notices import no_rows
from tallfit_service.fitting.spec import FitSpec
from tallfit_service.progress import Progress
from tallfit_service.stats.accumulator import Folded
from tallfit_service.stats.survey import Survey


def surveyed(recipe: Recipe, passes: Passes, spec: FitSpec) -> Design:
    """Find what `center` and `scale` need, reading only their columns."""
    design = Design(recipe)
    while calls := design.unsurveyed():
        recipe = design.recipe
        arguments = list(dict.fromkeys(call.arguments[0] for call in calls))
        terms = tuple((argument,) for argument in arguments)
        probe = Design(
            Recipe(
                recipe.types,
                None,
                terms,
                where=recipe.where,
                frequency=recipe.frequency,
                missing="keep",
                state=recipe.state,
            )
        )
        start = partial(Folded, Survey.of, Survey.merge)
        tally = passes.run(probe, start, progress=Progress("surveying"))
        if (survey := tally.value) is None:
            raise no_rows(tally.counts)
        state = dict(recipe.state)
        for call in calls:
            row = probe.products.index(((call.arguments[0], 0),))
            # A constant column is left unscaled, and the fit then names it as aliased.
            state[source(call)] = [float(survey.mean[row]), float(survey.sd[row]) or 1.0]
        design = Design(replace(recipe, state=state))
    return design
