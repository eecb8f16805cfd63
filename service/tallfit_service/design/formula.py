"""The algebra of model formulas: `y ~ a * b - 1` to a response and a list of terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tallfit_service.design.expression import Call, Column, Expression, label, source
from tallfit_service.design.parser import Parser
from tallfit_service.errors import InvalidArgument

MAX_TERMS = 25_000
MAX_INTERACTION = 8  # variables in one term
MAX_EXPANDED_TEXT = 20_000_000  # characters, as each term spells out its variables

type Term = tuple[Expression, ...]  # a product of variables; () is the intercept
_Terms = dict[frozenset[Expression], Term]  # a:b and b:a are one term, spelt as first seen


@dataclass(frozen=True)
class Formula:
    response: Expression
    intercept: bool
    terms: tuple[Term, ...]  # by degree, then in order of appearance
    removed: tuple[Expression, ...]  # variables named after a minus sign
    absorbed: tuple[Term, ...]  # after the bar


def term_label(term: Term) -> str:
    return ":".join(map(label, term))


def parse_formula(text: str, others: Callable[[list[Expression]], Sequence[str]]) -> Formula:
    """`others` gives the columns that `.` stands for, given the response and what is absorbed."""
    parser = Parser(text, "formula")
    if parser.peek().text == "~":
        parser.fail("expected a response, as in 'y ~ x'")
    response = parser.expression()
    if not parser.accept("~"):
        parser.fail("expected '~', as in 'y ~ x' (put a name with spaces in backticks)")
    if not isinstance(response, Column | Call):
        raise InvalidArgument(
            f"The left side must be one column or function. To compute it, write "
            f"I({source(response)}).",
            "SYNTAX_ERROR",
            "formula",
        )
    absorbed: tuple[Term, ...] = ()
    if effects := parser.after_bar():
        absorbed = tuple(
            _TermReader(effects, lambda: effects.fail("list the effects")).sum().values()
        )
        effects.expect_end()
        if not absorbed:
            effects.fail("expected columns to absorb after '|'")
    taken = [response, *(variable for term in absorbed for variable in term)]
    reader = _TermReader(parser, lambda: others(taken))
    terms = reader.sum()
    parser.expect_end()
    ordered = tuple(sorted(terms.values(), key=len))
    return Formula(response, reader.intercept, ordered, tuple(reader.removed), absorbed)


class _TermReader:
    def __init__(self, parser: Parser, others: Callable[[], Sequence[str]]) -> None:
        self._parser, self._others = parser, others
        self._work = self._text = 0
        self._lengths: dict[int, int] = {}  # of each variable's text, by its id
        self.intercept = True
        self.removed: list[Expression] = []

    def sum(self) -> _Terms:
        parser = self._parser
        terms: _Terms = {}
        sign = parser.accept("+", "-") or "+"
        while True:
            if sign == "+" and parser.accept("-"):
                sign = "-"
            if constant := parser.accept("0", "1"):
                self.intercept = (constant == "1") == (sign == "+")
            elif sign == "+":
                self._extend(terms, self._product())
            else:
                for key in self._product():
                    terms.pop(key, None)
                    self.removed += key
            if not (sign := parser.accept("+", "-") or ""):
                return terms

    def _product(self) -> _Terms:
        terms = self._interaction()
        while self._parser.accept("*"):
            right = self._interaction()
            crossed = self._cross(terms, right)
            self._extend(terms, right)
            self._extend(terms, crossed)
        if self._parser.peek().text == "/":
            self._parser.fail("write I(a / b) to divide, or a + a:b to nest")
        return terms

    def _interaction(self) -> _Terms:
        terms = self._power()
        while self._parser.accept(":"):
            terms = self._cross(terms, self._power())
        return terms

    def _power(self) -> _Terms:
        parser = self._parser
        is_dot = parser.peek().text == "."
        terms = self._operand()
        if not parser.accept("^", "**"):
            return terms
        power = parser.peek()
        if len(terms) == 1 and not is_dot:
            base = " * ".join(map(source, next(iter(terms.values()))))
            parser.fail(
                f"in a formula ^ crosses terms; for a power write I({base} ** {power.text})"
            )
        if power.text not in map(str, range(1, MAX_INTERACTION + 1)):
            parser.fail(f"expected a whole number from 1 to {MAX_INTERACTION}")
        crossed = dict(terms)
        for _ in range(int(parser.take().text) - 1):
            self._extend(crossed, self._cross(crossed, terms))
        return crossed

    def _operand(self) -> _Terms:
        parser = self._parser
        variables: Sequence[Expression]
        if parser.accept("("):
            with parser.nested():
                terms = self.sum()
            parser.expect(")")
            return terms
        if parser.accept("."):
            variables = [Column(name) for name in self._others()]
        else:
            variables = [parser.variable()]
        self._spend(len(variables))
        self._lengths |= {id(variable): len(source(variable)) for variable in variables}
        return {frozenset([variable]): (variable,) for variable in variables}

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right) or len(left) + len(right))
        self._text += self._length(left) * len(right) + self._length(right) * len(left)
        if self._text > MAX_EXPANDED_TEXT:
            self._too_large(f"{MAX_EXPANDED_TEXT:,} characters")
        terms: _Terms = {}
        for a_key, a in left.items():
            for b_key, b in right.items():
                if len(key := a_key | b_key) > MAX_INTERACTION:
                    self._parser.fail(f"a term may cross at most {MAX_INTERACTION} variables")
                terms.setdefault(key, a + tuple(v for v in b if v not in a_key))
        return terms

    def _length(self, terms: _Terms) -> int:
        return sum(self._lengths[id(variable)] for term in terms.values() for variable in term)

    def _extend(self, terms: _Terms, more: _Terms) -> None:
        for key, term in more.items():
            terms.setdefault(key, term)
        if len(terms) > MAX_TERMS:
            self._too_large()

    def _spend(self, steps: int) -> None:
        self._work += steps
        if self._work > 10 * MAX_TERMS:
            self._too_large()

    def _too_large(self, limit: str = f"{MAX_TERMS:,} terms") -> None:
        raise InvalidArgument(
            f"The formula expands to more than {limit}.", "FORMULA_TOO_LARGE", "formula"
        )
