"""tallfit test"""

from dataclasses import asdict
from typing import Any

from tallfit import Model
from tallfit.cli.common import Arguments, command, open_client, print_json, wants_json
from tallfit.cli.models import REFERENCE
from tallfit.text import align, number, p_value, stars


def register(commands: Any) -> None:
    parser = command(commands, "test", run)
    parser.add_argument("model", metavar="MODEL", help=REFERENCE)
    parser.add_argument("hypotheses", nargs="*", metavar="HYPOTHESIS", help="Such as 'b = 2 * c'.")
    parser.add_argument(
        "--term", action="append", default=[], help="Test dropping this term. May be repeated."
    )


def run(arguments: Arguments) -> None:
    """Test hypotheses jointly. With none, print the sequential analysis of variance or deviance."""
    with open_client(arguments) as client:
        model = client.get_model(arguments.model)
        if arguments.hypotheses or arguments.term:
            _test(model, arguments)
        else:
            _anova(model, arguments)


def _test(model: Model, arguments: Arguments) -> None:
    test = model.test(arguments.hypotheses, arguments.term)
    if wants_json(arguments):
        print_json(asdict(test))
    elif test.df_denominator is None:
        statistic = number(test.statistic * test.df)
        print(f"Chi-squared: {statistic} on {test.df:,} DF,  p-value: {p_value(test.p_value)}")
    else:
        df = f"{test.df:,} and {test.df_denominator:,} DF"
        print(f"F-statistic: {number(test.statistic)} on {df},  p-value: {p_value(test.p_value)}")


def _anova(model: Model, arguments: Arguments) -> None:
    table = model.anova()
    if wants_json(arguments):
        print_json({term: asdict(row) for term, row in table.items()})
        return
    known_dispersion = model.family in ("binomial", "poisson")
    heading = ["Chi-sq/Df", "Pr(>Chi)"] if known_dispersion else ["F value", "Pr(>F)"]
    rows = [["", "Df", "Sum Sq" if model.family == "gaussian" else "Deviance", *heading, ""]]
    for term, row in table.items():
        test = [number(row.statistic), p_value(row.p_value), stars(row.p_value)]
        rows.append([term, f"{row.df:,}", number(row.sum_of_squares), *test])
    df, rest = model.statistics["df_residual"], model.statistics["deviance"]
    print(align([*rows, ["Residuals", f"{df:,}", number(rest), "", "", ""]], left=(0, 5)))
