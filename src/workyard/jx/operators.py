"""What each operator does to its values."""

import math
import operator
from collections.abc import Callable
from typing import Any

from workyard.jx.errors import EvaluationError
from workyard.jx.limits import Budget
from workyard.jx.values import checked_integer, describe, identical, scalar_text

Binary = Callable[[Any, Any, Budget], Any]

_NUMBERS = (int, float)
_SCALARS = (int, float, bool, str)


def _mismatch(symbol: str, *values: Any) -> EvaluationError:
    return EvaluationError(f"'{symbol}' cannot be used on {' and '.join(map(describe, values))}")


def _arithmetic(symbol: str, on_integers: Callable[..., int], on_floats: Callable[..., float]) -> Binary:
    def apply(left: Any, right: Any, _: Budget) -> Any:
        if type(left) not in _NUMBERS or type(right) not in _NUMBERS:
            raise _mismatch(symbol, left, right)
        try:
            if type(left) is int and type(right) is int:
                return checked_integer(on_integers(left, right))
            result = on_floats(left, right)
        except ZeroDivisionError:
            raise EvaluationError("division by zero") from None
        if not math.isfinite(result):
            raise EvaluationError("the result does not fit in a double")
        return result

    return apply


def _quotient(left: int, right: int) -> int:
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _remainder(left: int, right: int) -> int:
    return left - right * _quotient(left, right)


_add_numbers = _arithmetic("+", operator.add, operator.add)


def _add(left: Any, right: Any, budget: Budget) -> Any:
    if type(left) is str:
        if type(right) is not str:
            if type(right) not in _SCALARS:
                raise _mismatch("+", left, right)
            right = scalar_text(right)
    elif type(right) is str and type(left) in _SCALARS:
        left = scalar_text(left)
    elif type(left) is list and type(right) is list:
        budget.spend_on_items(len(left) + len(right))
        return left + right
    else:
        return _add_numbers(left, right, budget)
    budget.spend_on_text(len(left) + len(right))
    return left + right


def _equal(left: Any, right: Any, budget: Budget) -> bool:
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return bool(left == right)
    if type(left) is str and len(left) < 1024:
        return bool(left == right)
    if isinstance(left, dict) and isinstance(right, dict):
        raise _mismatch("==", left, right)
    return identical(left, right, budget)


def _ordering(symbol: str, compare: Callable[[Any, Any], bool]) -> Binary:
    def apply(left: Any, right: Any, budget: Budget) -> bool:
        if type(left) is str and type(right) is str:
            budget.spend(len(left) >> 10)
        elif type(left) not in _NUMBERS or type(right) not in _NUMBERS:
            raise _mismatch(symbol, left, right)
        return compare(left, right)

    return apply


BINARY: dict[str, Binary] = {
    "+": _add,
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _quotient, operator.truediv),
    "%": _arithmetic("%", _remainder, lambda left, right: float(_remainder(int(left), int(right)))),
    "==": _equal,
    "!=": lambda left, right, budget: not _equal(left, right, budget),
    "<": _ordering("<", operator.lt),
    "<=": _ordering("<=", operator.le),
    ">": _ordering(">", operator.gt),
    ">=": _ordering(">=", operator.ge),
}


def unary(symbol: str, value: Any) -> Any:
    if symbol == "-" and type(value) in _NUMBERS:
        return checked_integer(-value) if type(value) is int else -value
    if symbol == "+" and type(value) in (int, float, str):
        return value
    if symbol in ("!", "not") and type(value) is bool:
        return not value
    raise _mismatch(symbol, value)


def truth(value: Any, what: str) -> bool:
    if type(value) is not bool:
        raise EvaluationError(f"'{what}' needs true or false, not {describe(value)}")
    return value


def index(target: Any, key: Any) -> Any:
    if type(target) is list and type(key) is int:
        if not -len(target) <= key < len(target):
            raise EvaluationError(f"index {key} is outside an array of {len(target)}")
    elif not isinstance(target, dict) or type(key) is not str:
        raise _mismatch("[]", target, key)
    elif key not in target:
        raise EvaluationError(f"the object has no key {key[:60]!r}")
    return target[key]


def cut(target: Any, bounds: list[Any], budget: Budget) -> Any:
    if type(target) is not list or any(type(bound) is not int for bound in bounds):
        raise _mismatch("[:]", target, *bounds)
    budget.spend(len(range(len(target))[slice(*bounds)]))
    return target[slice(*bounds)]
