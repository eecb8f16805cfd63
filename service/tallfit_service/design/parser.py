"""Text to expression trees. Nothing here is ever evaluated as Python."""

import copy
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from tallfit_service.design.expression import (
    COMPARISONS,
    KEYWORDS,
    NAME,
    PRECEDENCE,
    Call,
    Column,
    Expression,
    Literal,
    Operation,
    Scalar,
    Values,
    children,
)
from tallfit_service.errors import InvalidArgument

MAX_TEXT = 1_000_000  # characters
MAX_NESTING = 64  # brackets and prefix operators
MAX_DEPTH = 128  # of the finished tree; a sum of n columns inside I() is n deep
MAX_REPEATS = 4  # `between` and `0 < x < 9` use an operand twice, which nesting would compound

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
QUOTED_NAME = r"`(?:[^`]++|``)++`"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>{NUMBER})|(?P<name>{NAME})|(?P<quoted>{QUOTED_NAME})
    |(?P<string>'(?:[^'\\]++|\\.|'')*+'|"(?:[^"\\]++|\\.)*+")
    |(?P<symbol>\*\*|//|[<>=!]=|<>|&&|\|\||[-+*/%^<>=~:|&!(),.\[\]])|(?P<end>\Z)|(?P<other>.))""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|[nrt\\'\"])|''")
_BRACKETS = {"(": 1, ")": -1}
_SPELLINGS = {"=": "==", "<>": "!=", "^": "**", "&": "and", "&&": "and", "|": "or", "||": "or"}


class Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_expression(text: str, field: str) -> Expression:
    parser = Parser(text, field)
    node = parser.expression()
    parser.expect_end()
    return node


def unquote(text: str) -> str:
    return text[1:-1].replace("``", "`")


class Parser:
    """Precedence climbing over a token list; `field` is the request field being read."""

    def __init__(self, text: str, field: str) -> None:
        self.text, self.field = text, field
        self._tokens: list[Token] = []
        self._next = self._nesting = 0
        if len(text) > MAX_TEXT:
            raise InvalidArgument(
                f"The {field} is longer than {MAX_TEXT:,} characters.", "TEXT_TOO_LONG", field
            )
        brackets = 0
        for match in _TOKEN.finditer(text):
            kind = str(match.lastgroup)
            token = Token(kind, match[kind], match.start(kind))
            if kind == "name" and token.text.lower() in KEYWORDS:
                token = Token("keyword", token.text.lower(), token.position)
            elif kind == "other":
                unclosed = token.text in "`'\""
                self.fail(f"{'unclosed' if unclosed else 'unexpected'} {token.text}", token)
            elif (brackets := brackets + _BRACKETS.get(token.text, 0)) > MAX_NESTING + 1:
                self.fail(f"nested more than {MAX_NESTING} deep", token)
            self._tokens.append(token)

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._next + ahead, len(self._tokens) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self._next += 1
        return token

    def accept(self, *texts: str) -> str | None:
        return self.take().text if self.peek().text in texts else None

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.fail(f"expected {text!r}")

    def expect_end(self) -> None:
        if self.peek().kind != "end":
            self.fail(f"unexpected {self.peek().text!r} (put a name with spaces in backticks)")

    def after_bar(self) -> Parser | None:
        """Cut the text at its first `|` outside brackets, and return a parser of what follows."""
        depth = 0
        for position, token in enumerate(self._tokens):
            depth += _BRACKETS.get(token.text, 0)
            if token.text == "|" and depth == 0:
                rest = copy.copy(self)
                rest._next = position + 1
                self._tokens = [*self._tokens[:position], Token("end", "", token.position)]
                return rest
        return None

    def fail(self, problem: str, token: Token | None = None) -> NoReturn:
        at = (token or self.peek()).position
        rest = self.text[at : at + 30]
        place = f"at character {at + 1}, {rest!r}" if rest else "at its end"
        raise InvalidArgument(
            f"Cannot read the {self.field} {place}: {problem}.", "SYNTAX_ERROR", self.field
        )

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            self.fail(f"nested more than {MAX_NESTING} deep")
        yield
        self._nesting -= 1

    def expression(self) -> Expression:
        start = self.peek().position
        return self._checked(self._binary(0), start)

    def variable(self) -> Column | Call:
        start = self.peek().position
        return self._checked(self._variable(), start)

    def _checked[Node: Expression](self, node: Node, start: int) -> Node:
        """Bound a finished tree, so that walking it costs about as much as reading its text."""
        allowance = MAX_REPEATS * (self.peek().position - start)
        generation: list[Expression] = [node]
        for _ in range(MAX_DEPTH + 1):
            allowance -= sum(map(_own_size, generation))
            if allowance < 0:
                self.fail("comparisons of comparisons repeat their operands too often")
            generation = [child for parent in generation for child in children(parent)]
            if not generation:
                return node
        self.fail(f"more than {MAX_DEPTH} operations deep")

    def _variable(self) -> Column | Call:
        """Read a column's name or a function call."""
        token = self.take()
        if token.kind == "quoted":
            return Column(unquote(token.text))
        if token.kind != "name":
            hint = " (put it in backticks)" if token.kind in ("keyword", "number") else ""
            self.fail(f"expected a column or a function{hint}", token)
        if not self.accept("("):
            return Column(token.text)
        arguments: list[Expression] = []
        keywords = []
        with self.nested():
            while not self.accept(")"):
                if arguments and self.peek().kind == "name" and self.peek(1).text == "=":
                    key, _ = self.take().text, self.take()
                    keywords.append((key, self._binary(0)))
                else:
                    arguments.append(self._binary(0))
                if self.peek().text != ")" and not self.accept(","):
                    self.fail("expected ',' or ')'")
        return Call(token.text, tuple(arguments), tuple(keywords))

    def _operator(self) -> tuple[str, int]:
        token = self.peek()
        operator = _SPELLINGS.get(token.text, token.text)
        if operator in ("not", "is", "between"):
            return operator, PRECEDENCE["=="]
        return operator, PRECEDENCE.get(operator, 0) if token.kind != "name" else 0

    def _binary(self, tighter_than: int) -> Expression:
        left = self._operand()
        while True:
            operator, level = self._operator()
            if level <= tighter_than:
                return left
            if level == PRECEDENCE["=="]:
                left = self._comparison(left)
                continue
            self.take()
            with self.nested():
                operands = [left, self._binary(level - (operator == "**"))]
                while operator in ("and", "or") and self._operator()[0] == operator:
                    self.take()
                    operands.append(self._binary(level))
            left = Operation(operator, tuple(operands))

    def _comparison(self, left: Expression) -> Expression:
        level = PRECEDENCE["=="]
        node: Expression
        if self.accept("is"):
            negated = self.accept("not")
            if not self.accept("null", "none"):
                self.fail("expected 'null'")
            node = Operation("is null", (left,))
            return Operation("not", (node,)) if negated else node
        negated = self.accept("not")
        if self.accept("in"):
            node = Operation("in", (left, self._values()))
        elif self.accept("between"):
            low = Operation(">=", (left, self._binary(level)))
            self.expect("and")
            node = Operation("and", (low, Operation("<=", (left, self._binary(level)))))
        elif negated:
            self.fail("expected 'in' or 'between'")
        else:
            links = []  # 0 < x < 9 means what it does in Python
            while (operator := self._operator()[0]) in COMPARISONS:
                self.take()
                right = self._binary(level)
                links.append(Operation(operator, (left, right)))
                left = right
            node = links[0] if len(links) == 1 else Operation("and", tuple(links))
        return Operation("not", (node,)) if negated else node

    def _operand(self) -> Expression:
        token = self.peek()
        if prefix := self.accept("not", "!", "-", "+", "("):
            with self.nested():
                if prefix == "(":
                    node = self._binary(0)
                    self.expect(")")
                    return node
                if prefix in ("not", "!"):
                    return Operation("not", (self._binary(PRECEDENCE["and"]),))
                node = self._binary(PRECEDENCE["*"])
            if prefix == "+":
                return node
            if isinstance(node, Literal) and type(node.value) in (int, float):
                return Literal(-node.value)  # type: ignore[operator]
            return Operation("negate", (node,))
        if token.text == "[":
            return self._values()
        if token.text in ("null", "none"):
            self.fail("a comparison with null is never true; write 'is null' or 'is not null'")
        if token.kind in ("number", "string") or token.text in ("true", "false"):
            return Literal(self._constant())
        return self._variable()

    def _values(self) -> Values:
        close = {"[": "]", "(": ")"}.get(self.accept("[", "(") or "")
        if close is None:
            self.fail("expected a list such as [1, 2] or ['a', 'b']")
        items = []
        while not self.accept(close):
            items.append(self._constant())
            if self.peek().text != close:
                self.expect(",")
        return Values(tuple(items))

    def _constant(self) -> Scalar:
        sign = -1 if self.accept("-") else 1
        token = self.take()
        if token.kind == "number":
            if len(token.text) > 400 or not math.isfinite(float(token.text)):
                self.fail("the number is too large", token)
            return sign * (int(token.text) if token.text.isdigit() else float(token.text))
        if token.kind == "string" and sign == 1:
            return _unescape(token.text)
        if token.text in ("true", "false") and sign == 1:
            return token.text == "true"
        self.fail("expected a number, or text in quotes", token)


def _own_size(node: Expression) -> int:
    """About the characters that it takes to write a node, less its children."""
    match node:
        case Column(text) | Literal(str(text)) | Call(text):
            return len(text) or 1
        case Values(items):
            return 1 + sum(len(item) + 1 if type(item) is str else 1 for item in items)
    return 1


def _unescape(quoted: str) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[1] is None:  # SQL doubles a single quote
            return "'" if quoted[0] == "'" else "''"
        if len(match[1]) > 1:
            return chr(int(match[1][1:], 16)).encode(errors="replace").decode()
        return {"n": "\n", "r": "\r", "t": "\t"}.get(match[1], match[1])

    return _ESCAPE.sub(replace, quoted[1:-1])
