"""Text to a syntax tree, by recursive descent. Parts that are plain data become constants at once."""

import json
import math
import re
from typing import Any, NoReturn

from workyard.jx import nodes
from workyard.jx.errors import LimitExceeded, ParseError
from workyard.jx.limits import DOCUMENT, MAX_NESTING, Limits
from workyard.jx.nodes import Constant, Node
from workyard.jx.source import SourceText
from workyard.jx.values import LARGEST_INTEGER, first_wins

_TOKEN = re.compile(
    r"""\s*(?:\#[^\n]*\s*)*(?:
        (?P<string>"[^"\\]*(?:\\.[^"\\]*)*")
      | (?P<number>\.?[0-9][0-9.]*(?:[eE][-+]?[0-9]*)?)
      | (?P<name>[A-Za-z_][A-Za-z0-9_]*)
      | (?P<end>\Z)
      | (?P<mark>[=!<>]=|&&|\|\||.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"((?:\\u[0-9a-fA-F]{4})+)|\\(.)", re.DOTALL)
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_WORDS = {"true": True, "false": False, "null": None}
_KEYWORDS = {*_WORDS, "and", "or", "not", "for", "in", "if"}
_PREFIXES = {"-", "+", "!", "not"}
_BINARY = {"&&": "and", "||": "or"} | {
    operator: operator
    for operator in ("*", "/", "%", "+", "-", "==", "!=", "<", "<=", ">", ">=", "and", "or")
}
# From this size on, a text is first offered to the `json` module, which is many times faster.
_LARGE_TEXT = 1 << 16


class _Parser:
    def __init__(self, text: str, fold_objects: bool) -> None:
        self._tokens = _TOKEN.finditer(text)
        self._fold_objects = fold_objects
        self._depth = 0
        self._values = 0
        self._names: list[str] = []
        self._kind: str | None = None
        self._token = ""
        self._at = self._previous_end = 0
        self._advance()

    def _advance(self) -> str:
        token = self._token
        self._previous_end = self._at + len(token)
        if self._kind != "end":
            found = next(self._tokens)
            kind = self._kind = found.lastgroup or "end"
            self._token, self._at = found[kind], found.start(kind)
        return token

    def _accept(self, token: str) -> bool:
        return self._token == token and bool(self._advance())

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            self._fail(f"'{token}'")

    def _fail(self, wanted: str) -> NoReturn:
        found = {
            "": "the end of the text",
            '"': "a string that is never closed",
            "'": "a single quote (strings take double quotes)",
        }.get(self._token, repr(self._token[:40]))
        raise ParseError(f"expected {wanted}, but found {found}", self._at)

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING + 1:
            raise LimitExceeded(f"this is nested more than the limit of {MAX_NESTING} deep", self._at)

    def document(self) -> Node:
        node = self._expression()
        # Stock ignores whatever follows. Stray punctuation loses nothing; anything else might.
        while self._token in (";", ",", "]", "}"):
            self._advance()
        if self._kind != "end":
            self._fail("an operator or the end of the text")
        return node

    def _expression(self) -> Node:
        first = self._operand()
        if self._token not in _BINARY and not first.prefixes:
            return first.node
        operands, operators = [first], []
        while self._token in _BINARY:
            operators.append(_BINARY[self._advance()])
            operands.append(self._operand())
        return nodes.Chain(first.start, operands, operators)

    def _operand(self) -> nodes.Operand:
        outer_depth = self._depth
        self._descend()
        prefixes = []
        while self._token in _PREFIXES:
            self._descend()
            prefixes.append(self._advance())
        start, sign_at, values = self._at, self._previous_end - 1, self._values
        node = self._primary()
        while self._token in ("[", "."):
            self._descend()
            node = self._subscript(node) if self._advance() == "[" else self._method(node, values)
        if prefixes[-1:] == ["-"] and isinstance(node, Constant) and type(node.value) in (int, float):
            prefixes.pop()
            node, start = Constant(sign_at, -node.value), sign_at
        self._depth = outer_depth
        return nodes.Operand(prefixes, node, start, self._previous_end)

    def _primary(self) -> Node:
        at, kind = self._at, self._kind
        self._values += 1
        if kind == "string":
            return Constant(at, _string(self._advance(), at))
        if kind == "number":
            return Constant(at, _number(self._advance(), at))
        if self._token in _WORDS:
            return Constant(at, _WORDS[self._advance()])
        if self._accept("["):
            return self._array(at)
        if self._accept("{"):
            return self._object(at)
        if self._accept("("):
            node = self._expression()
            self._expect(")")
            return node
        name = self._name("a value")
        return self._call(at, name, [], self._values) if self._token == "(" else nodes.Name(at, name)

    def _name(self, wanted: str) -> str:
        if self._kind != "name" or self._token in _KEYWORDS:
            self._fail(wanted)
        self._names.append(self._token)
        return self._advance()

    def _more(self, closer: str) -> None:
        if self._token != closer and not self._accept(","):
            self._fail(f"',' or '{closer}'")

    def _call(self, at: int, function: str, arguments: list[Node], values: int) -> Node:
        self._expect("(")
        while not self._accept(")"):
            arguments.append(self._expression())
            self._more(")")
        return nodes.Call(at, function, arguments, self._values - values)

    def _method(self, target: Node, values: int) -> Node:
        at, name = self._at, self._name("a function's name")
        self._values += 1
        if self._token != "(":
            raise ParseError(f'write ["{name}"] to look up a key; a dot only calls a function', at)
        return self._call(at, name, [target], values)

    def _subscript(self, target: Node) -> Node:
        at = self._previous_end - 1
        start = None if self._token == ":" else self._expression()
        if start is not None and self._accept("]"):
            return nodes.Index(at, target, start)
        if not self._accept(":"):
            self._fail("']' or ':'")
        stop = None if self._token == "]" else self._expression()
        self._expect("]")
        return nodes.Slice(at, target, start, stop)

    def _items(self, closer: str) -> list[nodes.Item]:
        items = []
        while not self._accept(closer):
            values, key = self._values, None
            if closer == "}":
                key = self._expression()
                self._expect(":")
            value = self._expression()
            items.append(nodes.Item(key, value, self._clauses(), self._values - values))
            self._more(closer)
        return items

    def _clauses(self) -> list[nodes.Clause]:
        clauses: list[nodes.Clause] = []
        while self._accept("for"):
            self._descend()
            variable = self._name("a variable's name")
            self._expect("in")
            mark = len(self._names)
            source = self._expression()
            bound = {"template", *(clause.variable for clause in clauses)}
            independent = bound.isdisjoint(self._names[mark:])
            condition = self._expression() if self._accept("if") else None
            clauses.append(nodes.Clause(variable, source, condition, independent))
        self._depth -= len(clauses)
        return clauses

    def _array(self, at: int) -> Node:
        items = self._items("]")
        values = [item.value.value for item in items if isinstance(item.value, Constant) and not item.clauses]
        return Constant(at, values) if len(values) == len(items) else nodes.Array(at, items)

    def _object(self, at: int) -> Node:
        items = self._items("}")
        pairs = [
            (item.key.value, item.value.value)
            for item in items
            if isinstance(item.key, Constant) and isinstance(item.value, Constant)
            if type(item.key.value) is str and not item.clauses
        ]
        if self._fold_objects and len(pairs) == len(items):
            return Constant(at, first_wins(pairs))
        return nodes.Object(at, items)


def _unescape(found: re.Match[str]) -> str:
    if found[1]:
        return bytes.fromhex(found[1].replace("\\u", "")).decode("utf-16-be")
    if found[2] == "u":
        raise ValueError
    return _ESCAPED.get(found[2], found[2])


def _string(token: str, at: int) -> str:
    try:
        return _ESCAPE.sub(_unescape, token[1:-1]) if "\\" in token else token[1:-1]
    except ValueError:
        raise ParseError("this string has a \\u escape that is not a character", at) from None


def _number(token: str, at: int) -> int | float:
    try:
        value = int(token[:400]) if token.isdigit() else float(token)
    except ValueError:
        raise ParseError(f"{token[:40]} is not a number", at) from None
    if value > LARGEST_INTEGER if type(value) is int else math.isinf(value):
        raise ParseError(f"{token[:40]} is too large for 64 bits", at)
    return value


def _refuse_word(word: str) -> NoReturn:
    raise ValueError(word)


def parse_tree(source: SourceText, limits: Limits, *, locate: bool = False) -> Node:
    with source.placing_errors():
        if len(source.text) > limits.text:
            raise LimitExceeded(f"the text is longer than the limit of {limits.text:,} characters")
        if len(source.text) >= _LARGE_TEXT and not locate:
            try:
                return Constant(
                    0, json.loads(source.text, object_pairs_hook=first_wins, parse_constant=_refuse_word)
                )
            except (ValueError, RecursionError):
                pass
        return _Parser(source.text, fold_objects=not locate).document()


def _first_expression(node: Node) -> Node:
    if isinstance(node, nodes.Array | nodes.Object):
        for item in node.items:
            for part in (item.key, item.value):
                if part is not None and not isinstance(part, Constant):
                    return _first_expression(part)
    return node


def parse_data(source: SourceText | str) -> Any:
    """JSON as stock reads and writes it: comments, trailing commas, `\\'`, and the first of two like keys."""
    source = SourceText(source) if isinstance(source, str) else source
    tree = parse_tree(source, DOCUMENT)
    if isinstance(tree, Constant):
        return tree.value
    with source.placing_errors():
        raise ParseError("expected plain JSON, but found a JX expression", _first_expression(tree).at)
