"""Testing one stored model against a larger one that was fitted to the same rows."""

from dataclasses import dataclass
from typing import NoReturn

from tallfit_service.design.design import Design
from tallfit_service.design.expression import (
    Call,
    Column,
    Expression,
    Literal,
    Operation,
    columns_in,
)
from tallfit_service.design.formula import Term, term_label
from tallfit_service.design.grouping import Grouping
from tallfit_service.errors import FailedPrecondition
from tallfit_service.model.inference import f_test
from tallfit_service.model.model import Model
from tallfit_service.stats.families import FAMILIES

_HOLD_A_LINE = ("center", "scale", "poly", "bs", "ns")  # functions whose span holds their argument


@dataclass(frozen=True)
class Comparison:
    kind: str  # "f", "likelihood_ratio" or "wald"
    statistic: float
    p_value: float
    df: int
    df_denominator: float | None = None


def compare(a: Model, b: Model) -> Comparison:
    for model in (a, b):
        if model.leaves_columns_out:
            _refuse("cannot be compared, as screening or selection left columns out", "NOT_NESTED")
    small, large = sorted((a, b), key=lambda model: model.statistics["rank"])
    if (
        small.fingerprint != large.fingerprint
        or small.statistics["rows"] != large.statistics["rows"]
    ):
        rows = f"{small.statistics['rows']:,} and {large.statistics['rows']:,}"
        _refuse(
            f"were not fitted to the same rows ({rows}): compare their files, filters and notices",
            "DIFFERENT_ROWS",
        )
    for part in ("response", "weights", "frequency", "offset"):
        if getattr(small.recipe, part) != getattr(large.recipe, part):
            _refuse(f"differ in their {part}", "NOT_NESTED")
    if small.family != large.family or small.models_variance or large.models_variance:
        _refuse("differ in their family or their weights", "NOT_NESTED")
    constant: list[Term] = [()] if small.recipe.intercept else []
    for term in [*constant, *small.recipe.terms, *small.recipe.absorbed]:
        if not _spanned(_canonical(small.design, term), large.design):
            _refuse(
                f"are not nested: the larger lacks {term_label(term) or 'an intercept'}",
                "NOT_NESTED",
            )
    df = int(large.statistics["rank"] - small.statistics["rank"])
    fall = small.statistics["deviance"] - large.statistics["deviance"]
    if not df or fall < -1e-7 * small.statistics["deviance"]:
        _refuse("have the same rank" if not df else "are not nested", "NOT_NESTED")

    if small.robust and not large.robust:
        _refuse(
            "differ in their errors: the larger's are the ones used, and are not robust",
            "NOT_NESTED",
        )
    if large.robust:
        kept = {frozenset(term) for term in small.recipe.terms}
        extra = [term for term in large.recipe.terms if frozenset(term) not in kept]
        test = large.test([], [term_label(term) for term in extra]) if extra else None
        if test is None or test.df != df:
            _refuse(
                "have robust errors, so the larger must be the smaller with more terms",
                "NOT_NESTED",
            )
        return Comparison("wald", test.statistic, test.p_value, df, test.df_denominator)
    fall = max(fall, 0)
    if FAMILIES[large.family].fixed_dispersion:
        return Comparison("likelihood_ratio", fall, f_test(fall, df, float("inf")).p_value, df)
    residual = large.statistics["df_residual"]
    dispersion = large.statistics.get("dispersion") or large.statistics.get("sigma", 0) ** 2
    if not dispersion:
        _refuse("cannot be compared, as the larger leaves no residual", "NO_RESIDUAL_DF")
    test = f_test(fall / dispersion, df, residual)
    return Comparison("f", test.statistic, test.p_value, df, residual)


def _refuse(problem: str, reason: str) -> NoReturn:
    raise FailedPrecondition(f"The two models {problem}.", reason)


def _canonical(design: Design, term: Term) -> Term:
    """Spell each category that has one level for each value as C(value)."""
    absorbed = term in design.recipe.absorbed
    spelt = []
    for variable in term:
        if variable in design.categories:
            category = design.category(design.categories[variable])
            plain = category.grouping == Grouping() and not category.is_list
            variable = Call("C", (category.value,)) if plain else variable
        elif absorbed:
            variable = Call("C", (variable,))
        spelt.append(variable)
    return tuple(spelt)


def _spanned(term: Term, design: Design) -> bool:
    """Say whether the formulas show a term's columns to lie in the span of a design's."""
    recipe = design.recipe
    if not term and recipe.intercept:
        return True
    for larger in (_canonical(design, own) for own in (*recipe.terms, *recipe.absorbed)):
        matches = [next((v for v in larger if _holds(v, inner)), None) for inner in term]
        if None in matches or not all(_is_category(v) for v in larger if v not in matches):
            continue
        # A basis or a centred column holds another function only together with a constant.
        shifted = [i for i, v in enumerate(matches) if v != term[i] and not _is_category(v)]
        if all(_spanned(term[:i] + term[i + 1 :], design) for i in shifted):
            return True
    return False


def _is_category(variable: Expression | None) -> bool:
    return isinstance(variable, Call) and variable == Call("C", variable.arguments[:1])


def _holds(outer: Expression, inner: Expression) -> bool:
    if outer == inner or not isinstance(outer, Call):
        return outer == inner
    argument = outer.arguments[0]
    if _is_category(outer):  # one level for each value holds any function of that value
        return isinstance(argument, Column) and columns_in(inner) == [argument.name]
    if outer.function in _HOLD_A_LINE and inner == argument:
        return True
    larger, smaller = _degree(outer, argument), _degree(inner, argument)
    return outer.function == "poly" and 0 < smaller <= larger


def _degree(node: Expression, argument: Expression) -> int:
    match node:
        case Call("I", (Operation("**", (base, Literal(int(power)))),)) if (
            base == argument and power > 0
        ):
            return power
        case Call("poly", (base, Literal(int(power)))) if base == argument:
            return power
        case Call("poly", (base,), keywords) if base == argument:
            degree = dict(keywords).get("degree")
            return (
                degree.value if isinstance(degree, Literal) and isinstance(degree.value, int) else 1
            )
    return 0
