"""Functions under `functools.lru_cache`, with what the program has cached.

A cached result may be one that the function would no longer give, or an object that the program has since
changed, so a fork's answer needs it. The cache offers no way to read it, but the collector shows it.
"""

import functools
import gc
from collections.abc import Callable
from typing import Any

from workyard.pickling.definitions.homes import Table

CACHED: type = type(functools.cache(abs))

Entry = tuple[tuple[Any, ...], Table, Any]
"""Positional arguments, keyword arguments and the result."""


def table_in(cached: Any) -> dict[Any, Any]:
    """The dict that has a key for each entry."""
    tables = [it for it in gc.get_referents(cached) if type(it) is dict and it is not vars(cached)]
    return tables[-1]


def _keyword_mark() -> object:
    """What a key has between the positional and the keyword arguments."""
    probe: Any = functools.cache(dict)
    probe(a=1)
    return next(iter(table_in(probe)))[0]


_KEYWORD_MARK = _keyword_mark()


def entries_of(cached: Any) -> list[Entry]:
    parameters, results = cached.cache_parameters(), table_in(cached).copy()
    if parameters["maxsize"] is not None:
        # The dict points to links. The collector lists the key of each link, and then its result.
        keys, listed = set(map(id, results)), iter(gc.get_referents(cached))
        results = {key: next(listed) for key in listed if id(key) in keys}
    return [
        (*_arguments(key, parameters["typed"]), results[key]) for key in table_in(cached) if key in results
    ]


def _arguments(key: Any, is_typed: bool) -> tuple[tuple[Any, ...], Table]:
    if type(key) is not tuple:
        return (key,), {}
    mark = next((at for at, part in enumerate(key) if part is _KEYWORD_MARK), None)
    if mark is None:
        return key[: len(key) // 2 if is_typed else None], {}
    count = (len(key) - 2 * mark - 1) // 3 if is_typed else (len(key) - mark - 1) // 2
    pairs = key[mark + 1 : mark + 1 + 2 * count]
    return key[:mark], dict(zip(pairs[::2], pairs[1::2], strict=True))


def reduce_cached(cached: Any, entries: list[Entry]) -> tuple[Any, ...]:
    attributes = {
        name: value
        for name, value in vars(cached).items()
        if name not in ("cache_parameters", "__annotate__")
    }
    results: list[Any] | None = [] if entries else None
    made = cached.__wrapped__, cached.cache_parameters(), results
    return make_cached, made, (attributes, entries, results), None, None, fill_cached


def make_cached(function: Callable[..., Any], parameters: Table, results: list[Any] | None) -> Any:
    """While `results` has one, a call gives that."""
    if results is None:
        return functools.lru_cache(**parameters)(function)
    return functools.lru_cache(**parameters)(lambda *a, **k: results.pop() if results else function(*a, **k))


def fill_cached(cached: Any, state: tuple[Table, list[Entry], list[Any]]) -> None:
    attributes, entries, results = state
    vars(cached).update(attributes)
    for args, kwargs, result in entries:
        results[:] = [result]
        cached(*args, **kwargs)
        results.clear()
