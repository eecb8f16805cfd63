"""Reading linear hypotheses such as `a = 2 * b + 1`, in which names may hold any character."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn

from tallfit_service.design.parser import MAX_NESTING, NUMBER, QUOTED_NAME, unquote
from tallfit_service.errors import InvalidArgument, suggestion

MAX_LENGTH = 100_000
MAX_EQUATIONS = 5_000
MAX_STEPS = 2_000_000  # names tried and multipliers scaled, in all that one reader reads
_LONGEST_NAME = 1_000  # characters, for a name without backticks
CONSTANT_TERM = -1

type Combination = dict[int, float]  # coefficient's position, or CONSTANT_TERM -> multiplier

_NUMBER, _QUOTED, _SPACE = re.compile(NUMBER), re.compile(QUOTED_NAME), re.compile(r"\s*")
_NAME_END = re.compile(r"(?=[\s+\-*/=)]|\Z)")


class HypothesisReader:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._positions = {name.replace(" ", ""): i for i, name in enumerate(names)}
        self._positions |= {name: i for i, name in enumerate(names)}
        self._reach = min(2 * max(map(len, names), default=0), _LONGEST_NAME)
        self._steps = self._equations = 0

    def read(self, text: str) -> list[Combination]:
        """Return what the hypothesis says is zero: `a = b = c` says it twice, and `a` once."""
        self._text, self._at = text, 0
        if len(text) > MAX_LENGTH:
            self._fail(f"it is longer than {MAX_LENGTH:,} characters.")
        sides = [self._sum(0)]
        while self._accept("==") or self._accept("="):
            sides.append(self._sum(0))
        if self._at < len(text):
            self._fail(f"unexpected {text[self._at : self._at + 20]!r}.")
        equations = [_add(a, b, -1) for a, b in zip(sides, sides[1:] or [{}], strict=False)]
        self._equations += len(equations)
        if self._equations > MAX_EQUATIONS:
            self._fail(f"there are more than {MAX_EQUATIONS:,} equations in all.")
        for equation in equations:
            if not all(map(math.isfinite, equation.values())):
                self._fail("a number is too large.")
            if not any(value for key, value in equation.items() if key != CONSTANT_TERM):
                self._fail("it says nothing about any coefficient.")
        return equations

    def _accept(self, symbol: str) -> bool:
        self._skip(_SPACE)
        found = self._text.startswith(symbol, self._at)
        self._at += len(symbol) * found
        return found

    def _skip(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _sum(self, depth: int) -> Combination:
        total: Combination = defaultdict(float, self._product(depth))
        while sign := self._accept("+") or -self._accept("-"):
            for key, value in self._product(depth).items():
                total[key] += sign * value
        return total

    def _product(self, depth: int) -> Combination:
        left = self._operand(depth)
        while (times := self._accept("*")) or self._accept("/"):
            right = self._operand(depth)
            if times and set(left) == {CONSTANT_TERM}:
                left, right = right, left
            if set(right) != {CONSTANT_TERM} or not (times or right[CONSTANT_TERM]):
                self._fail("a coefficient can only be multiplied or divided by a number.")
            self._spend(len(left))
            left = _add({}, left, right[CONSTANT_TERM] if times else 1 / right[CONSTANT_TERM])
        return left

    def _operand(self, depth: int) -> Combination:
        if depth > MAX_NESTING:
            self._fail(f"it is nested more than {MAX_NESTING} deep.")
        self._skip(_SPACE)
        self._spend(10)
        text, start = self._text, self._at
        if (quoted := _QUOTED.match(text, start)) and _NAME_END.match(text, quoted.end()):
            if (position := self._positions.get(unquote(quoted[0]))) is None:
                self._unknown(unquote(quoted[0]))
            self._at = quoted.end()
            return {position: 1.0}
        number_end = start + len(self._skip(_NUMBER))
        ends = [m.start() for m in _NAME_END.finditer(text, start, start + self._reach + 1)]
        self._spend(len(ends))
        for end in reversed(ends):  # the longest name that the model has
            name = text[start:end].replace("`", "")
            position = self._positions.get(name, self._positions.get(name.replace(" ", "")))
            if end > number_end and position is not None and _NAME_END.match(text, end):
                self._at = end
                return {position: 1.0}
        if number_end > start:
            return {CONSTANT_TERM: float(text[start:number_end])}
        if sign := self._accept("+") or -self._accept("-"):
            return _add({}, self._operand(depth + 1), sign)
        if self._accept("("):
            inner = self._sum(depth + 1)
            if not self._accept(")"):
                self._fail("expected ')'.")
            return inner
        self._unknown(re.split(r"\s*=|\s[-+*/]\s", text[start : start + 200])[0])

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            self._fail("the hypotheses are too long, taken together.")

    def _unknown(self, name: str) -> NoReturn:
        if not name:
            self._fail("expected a coefficient or a number.")
        self._fail(
            f"the model has no coefficient {name!r}.{suggestion(name, self._names[:20_000])}"
        )

    def _fail(self, problem: str) -> NoReturn:
        message = f"Cannot test {self._text[:200]!r}: {problem}"
        raise InvalidArgument(message, "BAD_HYPOTHESIS", "hypotheses")


def _add(a: Combination, b: Combination, times: float) -> Combination:
    return {key: a.get(key, 0.0) + times * b.get(key, 0.0) for key in a | b}
