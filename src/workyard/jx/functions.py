"""The built-in functions. Each is given the names in scope, the budget, then its arguments."""

import functools
import io
import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from workyard.jx.errors import EvaluationError
from workyard.jx.limits import Budget
from workyard.jx.parser import parse_data
from workyard.jx.patterns import compile_pattern
from workyard.jx.source import SourceText
from workyard.jx.values import Names, describe, scalar_text, type_name

_SPECIFIER = re.compile(r"%(.?)", re.DOTALL)
_SPECIFIED = {"s": str, "d": int, "i": int} | dict.fromkeys("eEfFgG", float)
_FIELD = re.compile(r"(\{\{|\}\}|\{\s*[A-Za-z_][A-Za-z0-9_]*\s*\}|[{}])")
_FETCH_TIMEOUT_S = 60
_STEPS_A_PATTERN = 20


class Function(NamedTuple):
    run: Callable[..., Any]
    usage: str
    # For each argument, the names of the types that it may have. None takes any number of any type.
    types: tuple[str, ...] | None
    required: int


FUNCTIONS: dict[str, Function] = {}


def _builtin(
    usage: str, *types: str, optional: int = 0
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(run: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS[usage.partition("(")[0]] = Function(run, usage, types or None, len(types) - optional)
        return run

    return register


def call(function: Function, names: Names, budget: Budget, arguments: list[Any]) -> Any:
    if function.types is not None:
        if not function.required <= len(arguments) <= len(function.types):
            raise EvaluationError(f"the wrong number of arguments for {function.usage}")
        for allowed, argument in zip(function.types, arguments, strict=False):
            if type_name(argument) not in allowed:
                raise EvaluationError(f"{function.usage} cannot be given {describe(argument)}")
            if type(argument) is str:
                budget.spend_on_text(len(argument))
    return function.run(names, budget, *arguments)


def objects(values: Any, function: str, budget: Budget) -> list[dict[str, Any]]:
    if type(values) is list:
        budget.spend(len(values))
        if all(isinstance(value, dict) for value in values):
            return values
    raise EvaluationError(f"{function}() needs an array of objects, not {describe(values)}")


def _concatenate(texts: list[str], budget: Budget) -> str:
    budget.spend_on_text(sum(map(len, texts)))
    return "".join(texts)


@_builtin("range([start,] stop[, step])", "integer", "integer", "integer", optional=2)
def _range(_: Names, budget: Budget, *bounds: int) -> list[int]:
    if bounds[2:] == (0,):
        raise EvaluationError("the step of a range cannot be 0")
    numbers = range(*bounds)
    budget.spend_on_items(max(0, -((numbers.start - numbers.stop) // numbers.step)))
    return list(numbers)


@functools.lru_cache(maxsize=256)
def _format_types(form: str) -> list[type]:
    letters = [letter for letter in _SPECIFIER.findall(form) if letter != "%"]
    if not all(letter in _SPECIFIED for letter in letters):
        raise EvaluationError("format() knows %s %d %i %e %E %f %F %g %G and %%, with no width or precision")
    return [_SPECIFIED[letter] for letter in letters]


@_builtin("format(form, values...)")
def _format(_: Names, budget: Budget, form: Any = None, *values: Any) -> str:
    if type(form) is not str:
        raise EvaluationError("format() needs a string first")
    budget.spend_on_text(len(form) + sum([len(value) for value in values if type(value) is str]))
    if list(map(type, values)) != _format_types(form):
        given = ", ".join(map(type_name, values)) or "nothing"
        raise EvaluationError(f"the format {form[:60]!r} does not match its values ({given})")
    return form % values


@functools.lru_cache(maxsize=256)
def _template_parts(form: str) -> tuple[list[str], list[tuple[int, str]]]:
    """The pieces of the text, and which of them a name's value replaces."""
    pieces, fields = _FIELD.split(form), []
    for place in range(1, len(pieces), 2):
        if len(piece := pieces[place]) == 1:
            raise EvaluationError("template() takes {name}; write {{ and }} for a brace")
        if len(piece) == 2:
            pieces[place] = piece[0]
        else:
            fields.append((place, piece[1:-1].strip()))
    return pieces, fields


@_builtin("template(string[, object])", "string", "object", optional=1)
def _template(names: Names, budget: Budget, form: str, given: Names | None = None) -> str:
    pieces, fields = _template_parts(form)
    pieces = pieces.copy()
    for place, name in fields:
        try:
            value = given[name] if given and name in given else names[name]
        except KeyError:
            raise EvaluationError(f"the name {name} is not defined") from None
        if type(value) not in (str, int, float):
            raise EvaluationError(f"template() needs a string or a number for {name}, not {describe(value)}")
        pieces[place] = value if type(value) is str else scalar_text(value)
    return _concatenate(pieces, budget)


@_builtin("join(strings[, separator])", "array", "string", optional=1)
def _join(_: Names, budget: Budget, texts: list[Any], separator: str = " ") -> str:
    budget.spend(len(texts))
    for text in texts:
        if type(text) is not str:
            raise EvaluationError(f"join() needs strings, not {describe(text)}")
    budget.spend_on_text(sum(map(len, texts)) + len(separator) * len(texts))
    return separator.join(texts)


@_builtin("len(array)", "array")
def _len(_: Names, budget: Budget, values: list[Any]) -> int:
    return len(values)


@_builtin("ceil(number)", "integer float")
def _ceil(_: Names, budget: Budget, number: float) -> float:
    return math.copysign(math.ceil(number), number) if type(number) is float else number


@_builtin("floor(number)", "integer float")
def _floor(_: Names, budget: Budget, number: float) -> float:
    return math.copysign(math.floor(number), number) if type(number) is float else number


@_builtin("basename(path[, suffix])", "string", "string", optional=1)
def _basename(_: Names, budget: Budget, path: str, suffix: str = "") -> str:
    return (path.rstrip("/").rpartition("/")[2] or path[:1] or ".").removesuffix(suffix)


@_builtin("dirname(path)", "string")
def _dirname(_: Names, budget: Budget, path: str) -> str:
    parent = os.path.dirname(path.rstrip("/") or path)
    return "/" if parent.startswith("///") and not parent.strip("/") else parent or "."


@_builtin("escape(string)", "string")
def _escape(_: Names, budget: Budget, text: str) -> str:
    return _concatenate(['"', re.sub(r'["$`\\]', r"\\\g<0>", text), '"'], budget)


@_builtin("like(string, pattern)", "string", "string")
def _like(_: Names, budget: Budget, text: str, pattern: str) -> bool:
    compiled = compile_pattern(pattern)
    budget.spend(_STEPS_A_PATTERN + compiled.programsize * (len(text) + 64) // 256)
    return compiled.search(text.encode(errors="replace").decode()) is not None


@_builtin("keys(object)", "object")
def _keys(_: Names, budget: Budget, mapping: dict[str, Any]) -> list[str]:
    budget.spend(len(mapping))
    return list(reversed(mapping))


@_builtin("values(object)", "object")
def _values(names: Names, budget: Budget, mapping: dict[str, Any]) -> list[Any]:
    return [mapping[key] for key in _keys(names, budget, mapping)]


@_builtin("items(object)", "object")
def _items(names: Names, budget: Budget, mapping: dict[str, Any]) -> list[Any]:
    return [[key, mapping[key]] for key in _keys(names, budget, mapping)]


@_builtin("schema(objects)", "array")
def _schema(_: Names, budget: Budget, values: list[Any]) -> dict[str, str]:
    types: dict[str, str] = {}
    for mapping in objects(values, "schema", budget):
        budget.spend(len(mapping))
        for key, value in mapping.items():
            types.setdefault(key, type_name(value))
    return dict(reversed(types.items()))


def _read(read: Callable[[str], Any], path: str, budget: Budget) -> Any:
    if not budget.limits.files:
        raise EvaluationError("files cannot be read from here")
    try:
        return read(path)
    except (OSError, ValueError) as error:
        raise EvaluationError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


@_builtin("listdir(path)", "string")
def _listdir(_: Names, budget: Budget, path: str) -> list[str]:
    entries = _read(os.listdir, path, budget)
    budget.spend_on_items(len(entries))
    return sorted(entries)  # So that commands built from it stay the same from run to run.


def _open(path: str) -> SourceText:
    if not path.startswith(("http://", "https://")):
        return SourceText.read(path)
    from urllib.request import urlopen

    with urlopen(path, timeout=_FETCH_TIMEOUT_S) as response:
        return SourceText.from_stream(io.TextIOWrapper(response, encoding="utf-8-sig"), path)


@_builtin("fetch(path)", "string")
def _fetch(_: Names, budget: Budget, path: str) -> Any:
    source = _read(_open, path, budget)
    budget.spend(len(source.text) // 8)
    return parse_data(source)
