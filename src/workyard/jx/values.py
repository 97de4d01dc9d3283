"""JX values, which are those of `json.loads`, and their text."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from workyard.jx.errors import EvaluationError, LimitExceeded
from workyard.jx.limits import DOCUMENT, Budget

Names = Mapping[Any, Any]

LARGEST_INTEGER = 2**63 - 1


class Located(dict[str, Any]):
    """An object that knows where it and its keys were written."""

    at = 0
    key_at: dict[str, int]


class Scope(dict[str, Any]):
    """Names that hide those of an outer scope."""

    __slots__ = ("outer",)

    def __init__(self, outer: Names) -> None:
        self.outer = outer

    def __missing__(self, name: str) -> Any:
        return self.outer[name]


_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "float",
    str: "string",
    list: "array",
}


def type_name(value: object) -> str:
    return _TYPE_NAMES.get(type(value), "object")


def first_wins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        merged.update(reversed(pairs))
    return merged


def checked_integer(value: int) -> int:
    if not -LARGEST_INTEGER - 1 <= value <= LARGEST_INTEGER:
        raise EvaluationError(f"{value} does not fit in a 64-bit integer")
    return value


def scalar_text(value: object) -> str:
    if type(value) is float:
        return f"{value:.16g}"
    return str(value) if type(value) is int else json.dumps(value, ensure_ascii=False)


def identical(left: Any, right: Any, budget: Budget) -> bool:
    """Equality inside arrays, where the type of a number and the order of keys count."""
    if type_name(left) != type_name(right):
        return False
    if isinstance(left, dict):
        return identical([*left, *left.values()], [*right, *right.values()], budget)
    if isinstance(left, list):
        budget.spend(len(left))
        pairs = zip(left, right, strict=True)
        return len(left) == len(right) and all(identical(one, other, budget) for one, other in pairs)
    if isinstance(left, str):
        budget.spend(len(left) >> 10)
    return bool(left == right)


def _pieces(value: Any, margin: str, exact: bool = False) -> Iterator[str]:
    if not isinstance(value, list | dict):
        yield repr(value) if exact and type(value) is float else scalar_text(value)
        return
    inner = margin and margin + "  "
    is_array = isinstance(value, list)
    yield "[" if is_array else "{"
    for number, item in enumerate(value):
        yield "," + inner if number else inner
        if not is_array:
            yield scalar_text(item) + (": " if margin else ":")
        yield from _pieces(item if is_array else value[item], inner, exact)
    yield (margin if value else "") + ("]" if is_array else "}")


def _least_size(value: Any, sizes: dict[int, int]) -> int:
    """Shared parts are measured once, so a value that doubles itself sixty times is measured at once."""
    if not isinstance(value, list | dict):
        return len(value) + 2 if isinstance(value, str) else 1
    if id(value) not in sizes:
        parts = value if isinstance(value, list) else [*value, *value.values()]
        sizes[id(value)] = 2 + sum(_least_size(part, sizes) for part in parts)
    return sizes[id(value)]


def dumps(value: Any, *, pretty: bool = False, exact: bool = False) -> str:
    """JSON. Unless `exact`, doubles are as stock prints them: 16 digits, and no point if whole."""
    try:
        if _least_size(value, {}) > DOCUMENT.text:
            raise LimitExceeded(f"the result is longer than the limit of {DOCUMENT.text:,} characters")
        return "".join(_pieces(value, "\n" if pretty else "", exact))
    except RecursionError:
        raise LimitExceeded("the result is nested too deeply to print") from None


def brief(value: Any) -> str:
    """The start of a value's text, for a message."""
    text = ""
    for piece in _pieces(value, ""):
        if len(text := text + piece[:61]) > 60:
            return text[:57] + "..."
    return text


def describe(value: Any) -> str:
    return "null" if value is None else f"the {type_name(value)} {brief(value)}"
