"""Evaluate a chain of operators, and refuse one whose value depends on how it is grouped.

Stock groups to the right (`10-3-2` is 9), binds `or` tighter than `and`, and `not` tighter than `==`. Anyone
who writes an expression expects the opposite, and any old workflow may rely on stock's. So where the two
readings differ both are evaluated, each operand once, and their values must agree.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from workyard.jx.errors import Ambiguous, EvaluationError, JxError
from workyard.jx.limits import Budget
from workyard.jx.nodes import Chain
from workyard.jx.operators import BINARY, truth, unary
from workyard.jx.values import Names, brief, identical

Code = Callable[[Names, Budget], Any]

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_ARITHMETIC = (_COMPARISONS, ("+", "-"), ("*", "/", "%"))
# Loosest first.
_STOCK = (("and",), ("or",), *_ARITHMETIC)
_USUAL = (("or",), ("and",), *_ARITHMETIC)
_LONGEST_SHOWN = 400


class _Run(NamedTuple):
    """Parts joined by operators of one level. An integer part is an operand's number."""

    parts: tuple["_Tree", ...]
    operators: tuple[str, ...]
    from_right: bool


class _Prefixed(NamedTuple):
    prefixes: tuple[str, ...]
    part: "_Tree"


_Tree = _Run | _Prefixed | int


def _group(chain: Chain, first: int, last: int, levels: tuple[tuple[str, ...], ...], stock: bool) -> _Tree:
    prefixes = chain.operands[first].prefixes
    loose = 0
    while not stock and prefixes[loose : loose + 1] == ["not"]:
        loose += 1

    def group(first: int, last: int, level: int, skip: int) -> _Tree:
        if first == last:
            tight = chain.operands[first].prefixes[skip:]
            return _Prefixed(tuple(tight), first) if tight else first
        cuts = [place for place in range(first, last) if chain.operators[place] in levels[level]]
        if not cuts:
            return group(first, last, level + 1, skip)
        operators = tuple(chain.operators[place] for place in cuts)
        spans = zip([first, *(place + 1 for place in cuts)], [*cuts, last], strict=True)
        if operators[0] in BINARY:
            parts = (group(start, end, level + 1, skip if start == first else 0) for start, end in spans)
            return _Run(tuple(parts), operators, stock and len(operators) > 1)
        return _Run(tuple(_group(chain, start, end, levels, stock) for start, end in spans), operators, False)

    if loose and first < last and all(symbol in BINARY for symbol in chain.operators[first:last]):
        return _Prefixed(tuple(prefixes[:loose]), group(first, last, 0, loose))
    return group(first, last, 0, 0)


def _show(tree: _Tree, texts: list[str], outermost: bool = False) -> str:
    if isinstance(tree, int):
        return texts[tree]
    if isinstance(tree, _Prefixed):
        text = "".join(tree.prefixes).replace("not", "not ") + _show(tree.part, texts)
        return text if outermost else f"({text})"
    first, *rest = (_show(part, texts) for part in tree.parts)
    steps = [f" {symbol} {part}" for symbol, part in zip(tree.operators, rest, strict=True)]
    inner = len(steps) - 1
    if tree.operators[0] not in BINARY:
        text = first + "".join(steps)
    elif tree.from_right:
        opened = (f" {symbol} ({part}" for symbol, part in zip(tree.operators, rest[:-1], strict=False))
        text = first + "".join(opened) + steps[-1] + ")" * inner
    else:
        text = "(" * inner + first + ")".join(steps)
    return text if outermost else f"({text})"


def _compile(tree: _Tree, operands: list[Code]) -> Code:
    if isinstance(tree, int):
        return operands[tree]
    if isinstance(tree, _Prefixed):
        return _prefixed(tree.prefixes[::-1], _compile(tree.part, operands))
    parts = [_compile(part, operands) for part in tree.parts]
    if tree.operators[0] not in BINARY:
        return _logical(tree.operators[0], parts)
    return _fold(tree.operators, parts, tree.from_right)


def _prefixed(symbols: tuple[str, ...], part: Code) -> Code:
    def run(names: Names, budget: Budget) -> Any:
        value = part(names, budget)
        for symbol in symbols:
            value = unary(symbol, value)
        return value

    return run


def _logical(symbol: str, parts: list[Code]) -> Code:
    undecided = symbol == "and"

    def run(names: Names, budget: Budget) -> bool:
        for part in parts:
            if (value := part(names, budget)) is not undecided:
                return truth(value, symbol)
        return undecided

    return run


def _fold(symbols: tuple[str, ...], parts: list[Code], from_right: bool) -> Code:
    functions = [BINARY[symbol] for symbol in symbols]
    if len(parts) == 2:
        (left, right), only = parts, functions[0]
        return lambda names, budget: only(left(names, budget), right(names, budget), budget)

    def run(names: Names, budget: Budget) -> Any:
        values = [part(names, budget) for part in parts]
        if from_right:
            value = values.pop()
            for function in reversed(functions):
                value = function(values.pop(), value, budget)
            return value
        value = values[0]
        for function, other in zip(functions, values[1:], strict=True):
            value = function(value, other, budget)
        return value

    return run


class _Operands(dict[int, Any]):
    """Each operand's value or error, computed when first needed."""

    def __init__(self, codes: list[Code], names: Names, budget: Budget) -> None:
        self._codes, self._names, self._budget = codes, names, budget

    def __missing__(self, number: int) -> Any:
        value = self[number] = _outcome(self._codes[number], self._names, self._budget)
        return value


def _outcome(code: Code, names: Names, budget: Budget) -> Any:
    try:
        return code(names, budget)
    except EvaluationError as error:
        return error


def _recall(number: int) -> Code:
    def run(operands: Names, _: Budget) -> Any:
        if isinstance(value := operands[number], EvaluationError):
            raise value
        return value

    return run


def _agree(stock: Any, usual: Any, budget: Budget) -> bool:
    if type(stock) is float and type(usual) is float:
        return math.isclose(stock, usual, rel_tol=1e-12)  # Rounding is not a difference of meaning.
    if isinstance(stock, EvaluationError) or isinstance(usual, EvaluationError):
        return type(stock) is type(usual)
    return identical(stock, usual, budget)


def _both_ways(chain: Chain, trees: list[_Tree], operands: list[Code], text: str) -> Code:
    recalled = [_recall(number) for number in range(len(operands))]
    stock_code, usual_code = (_compile(tree, recalled) for tree in trees)
    only_adds = set(chain.operators) == {"+"} and not any(operand.prefixes for operand in chain.operands)

    def reading(tree: _Tree, value: Any) -> str:
        form = _show(tree, [text[operand.start : operand.end] for operand in chain.operands], True)
        result = "an error" if isinstance(value, EvaluationError) else brief(value)
        return f"{form[:_LONGEST_SHOWN]}, which is {result}"

    def run(names: Names, budget: Budget) -> Any:
        known: Any
        if not only_adds:
            known = _Operands(operands, names, budget)
        elif (joined := _join(known := [code(names, budget) for code in operands], budget)) is not None:
            return joined
        stock, usual = _outcome(stock_code, known, budget), _outcome(usual_code, known, budget)
        if not _agree(stock, usual, budget):
            raise Ambiguous(
                "this can be read in two ways; add parentheses to choose one"
                f"\n  Makeflow reads:  {reading(trees[0], stock)}"
                f"\n  usually read as: {reading(trees[1], usual)}"
            )
        if isinstance(stock, EvaluationError):
            raise stock
        return stock

    return run


def _join(values: list[Any], budget: Budget) -> str | None:
    """The common sum: strings, and integers that never meet. It is the same however it is grouped.

    Checking 20,000 rules with such sums took 0.33 s of CPU with this, and 0.58 s without.
    """
    after_number = False
    texts = []
    for value in values:
        if type(value) is str:
            after_number = False
            texts.append(value)
        elif type(value) is int and not after_number:
            after_number = True
            texts.append(str(value))
        else:
            return None
    budget.spend_on_text(sum(map(len, texts)))
    return "".join(texts)


def compile_chain(chain: Chain, operands: list[Code], text: str) -> Code:
    last = len(operands) - 1
    trees = [_group(chain, 0, last, _STOCK, True), _group(chain, 0, last, _USUAL, False)]
    code = _compile(trees[0], operands) if trees[0] == trees[1] else _both_ways(chain, trees, operands, text)
    return placed(code, chain.at)


def placed(code: Code, at: int) -> Code:
    def run(names: Names, budget: Budget) -> Any:
        try:
            return code(names, budget)
        except JxError as error:
            raise error.at(at) from None

    return run
