"""Tokens to a syntax tree, by precedence climbing."""

from collections.abc import Sequence

from jobtrail.classad.tokens import ParseError, Token, refusal, tokens
from jobtrail.classad.tree import Kind, Node
from jobtrail.classad.values import ERROR, MAX_INTEGER, MIN_INTEGER, UNDEFINED, Value

MAX_NESTING = 64

_LEVELS = ("||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_KEYWORDS: dict[str, Value] = {"true": True, "false": False, "undefined": UNDEFINED, "error": ERROR}
_NAMES = ("name", "quoted")
_NUMBERS = ("integer", "real")


def syntax_tree(source: str) -> Node:
    parser = _Parser(source)
    tree = parser.expression()
    parser.expect("end", "an operator")
    return tree


class _Parser:
    """A method for each part of the grammar, over the tokens with one of look-ahead."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.tokens = tokens(source)
        self.ahead = next(self.tokens)
        self.end = 0  # of the last token taken
        self.nesting = 0

    def take(self) -> Token:
        token = self.ahead
        self.end = token.end
        self.ahead = next(self.tokens, token)
        return token

    def accept(self, *kinds: str) -> Token | None:
        return self.take() if self.ahead.kind in kinds else None

    def expect(self, kind: str, expected: str = "") -> None:
        if not self.accept(kind):
            raise self.refusal(expected or f"'{kind}'")

    def refusal(self, expected: str) -> ParseError:
        hint = " (to compare, write ==)" if self.ahead.kind == "=" else ""
        return refusal(self.source, self.ahead.start, expected + hint)

    def check_depth(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.refusal(f"at most {MAX_NESTING} levels of nesting")

    def node(self, kind: Kind, start: int, children: Sequence[Node] = (), labels: Sequence[str] = ()) -> Node:
        height = 1 + max((child.height for child in children), default=0)
        self.check_depth(height)
        return Node(kind, start, self.end, height, tuple(children), tuple(labels))

    def constant(self, start: int, value: Value) -> Node:
        return Node("constant", start, self.end, 1, value=value)

    def expression(self) -> Node:
        self.nesting += 1
        self.check_depth(self.nesting)
        tree = self.binary(0)
        if self.accept("?"):
            if self.accept(":"):
                tree = self.node("default", tree.start, (tree, self.expression()))
            else:
                then = self.expression()
                self.expect(":")
                tree = self.node("conditional", tree.start, (tree, then, self.expression()))
        self.nesting -= 1
        return tree

    def binary(self, lowest: int) -> Node:
        tree = self.unary()
        while (level := _PRECEDENCE.get(self.ahead.kind, -1)) >= lowest:
            operands, signs = [tree], []
            self.nesting += 1
            while _PRECEDENCE.get(self.ahead.kind) == level:
                signs.append(self.take().kind)
                operands.append(self.binary(level + 1))
            self.nesting -= 1
            tree = self.node("chain", tree.start, operands, signs)
        return tree

    def unary(self) -> Node:
        sign = self.accept("-", "+", "!", "~")
        if not sign:
            return self.postfix(self.primary())
        if sign.kind == "-" and self.ahead.kind in _NUMBERS and self.ahead.start == sign.end:
            return self.postfix(self.number(sign.start, "-"))
        return self.node("unary", sign.start, (self.nested_unary(),), (sign.kind,))

    def nested_unary(self) -> Node:
        self.nesting += 1
        self.check_depth(self.nesting)
        tree = self.unary()
        self.nesting -= 1
        return tree

    def postfix(self, tree: Node) -> Node:
        while token := self.accept(".", "[", "?:"):
            if token.kind == ".":
                tree = self.node("select", tree.start, (tree,), (self.name(),))
            elif token.kind == "[":
                key = self.expression()
                self.expect("]")
                tree = self.node("index", tree.start, (tree, key))
            else:
                tree = self.node("default", tree.start, (tree, self.fallback()))
        return tree

    def fallback(self) -> Node:
        """What follows `?:`, which binds tighter than any sign but that of a number."""
        start = self.ahead.start
        tree = self.nested_unary()
        if tree.kind == "unary":
            raise refusal(self.source, start, "parentheses around a signed value after ?:")
        return tree

    def primary(self) -> Node:
        start = self.ahead.start
        if self.ahead.kind in _NUMBERS:
            return self.number(start)
        if token := self.accept(*_NAMES):
            if self.accept("("):
                return self.node("call", start, self.items(")", ",", ";"), (token.text,))
            return self.node("name", start, labels=(token.text,))
        if token := self.accept("string"):
            text = token.text
            while token := self.accept("string"):
                text += token.text
            return self.constant(start, text)
        if token := self.accept("keyword"):
            return self.constant(start, _KEYWORDS[token.text.lower()])
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return self.node("group", start, (inner,))
        if self.accept("{"):
            return self.node("list", start, self.items("}", ","))
        if self.accept("["):
            return self.record(start)
        if self.accept("."):
            return self.node("absolute", start, labels=(self.name(),))
        raise self.refusal("a value")

    def name(self) -> str:
        if token := self.accept(*_NAMES):
            return token.text
        raise self.refusal("an attribute name")

    def number(self, start: int, sign: str = "") -> Node:
        digits = self.ahead.text
        if self.ahead.kind == "integer":
            if digits[0] == "0" and len(digits) > 1:
                raise self.refusal("an integer with no leading zero")
            if len(digits) > len(str(MAX_INTEGER)) or not MIN_INTEGER <= int(sign + digits) <= MAX_INTEGER:
                raise self.refusal("an integer that fits in 64 bits")
        convert = int if self.take().kind == "integer" else float
        return self.constant(start, convert(sign + digits))

    def items(self, closing: str, *separators: str) -> list[Node]:
        if self.accept(closing):
            return []
        items = [self.expression()]
        while self.accept(*separators):
            items.append(self.expression())
        self.expect(closing, f"',' or '{closing}'")
        return items

    def record(self, start: int) -> Node:
        names, values = [], []
        while not self.accept("]"):
            if self.accept(";"):
                continue
            names.append(self.name())
            self.expect("=")
            values.append(self.expression())
            if self.ahead.kind not in (";", "]"):
                raise self.refusal("';' or ']'")
        return self.node("record", start, values, names)
