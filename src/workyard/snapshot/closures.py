"""Split a closure into what calls share and what is each call's own.

    for i in range(1000):
        submit(lambda i=i: model.predict(i))

makes a thousand functions. All have the same code, and the same `model` in a cell. That much is the
*template*, which is sent once. Defaults, and cells that hold small constants, go with the arguments.
"""

import functools
import types
from collections.abc import Hashable
from typing import Any

from workyard.pickling.definitions import functions
from workyard.pickling.definitions.bytecode import names_in
from workyard.pickling.definitions.homes import home_of
from workyard.pickling.loading import ATOMS

_SHORT = 1000
_NUMBERS = ATOMS - {str, bytes}

Own = tuple[Any, ...] | None
"""The arguments with which a template makes the function. None if it is the function."""


def _is_small_constant(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return len(value) < _SHORT and all(map(_is_small_constant, value))
    return kind in _NUMBERS or (kind in ATOMS and len(value) < _SHORT)


def split(function: types.FunctionType) -> tuple[Hashable, Own] | None:
    """What tells its template from others, and the rest. None if it must stay whole."""
    shared, constants, code = [], [], function.__code__
    if function.__dict__:
        return None
    if cells := function.__closure__:
        if names_in(code).rebinds_closure:
            return None
        for cell in cells:
            if not (contents := functions.cell_contents(cell)):
                return None
            if _is_small_constant(value := contents[0]):
                constants.append(value)
                shared.append(0)
            elif type(value) is types.FunctionType and value.__closure__ and not home_of(value):
                # The two may share a cell.
                return None
            else:
                shared.append(id(value))
    defaults, keywords = function.__defaults__, function.__kwdefaults__
    own = (defaults, keywords, *constants) if defaults or keywords or constants else None
    return (id(code), id(function.__globals__), function.__qualname__, own is None, *shared), own


def template_of(function: types.FunctionType, own: Own) -> Any:
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    cells = [types.CellType() if _is_small_constant(value) else types.CellType(value) for value in values]
    template = types.FunctionType(function.__code__, function.__globals__, None, None, tuple(cells) or None)
    for name, value in functions.attributes_of(function).items():
        if name not in ("__defaults__", "__kwdefaults__"):
            setattr(template, name, value)
    return template if own is None else functools.partial(join, template)


def join(template: types.FunctionType, defaults: Any, keywords: Any, *constants: Any) -> types.FunctionType:
    cells = template.__closure__
    if constants and cells:
        given = iter(constants)
        cells = tuple([it if functions.cell_contents(it) else types.CellType(next(given)) for it in cells])
    function = types.FunctionType(template.__code__, template.__globals__, template.__name__, defaults, cells)
    function.__qualname__, function.__kwdefaults__ = template.__qualname__, keywords
    return function


def carried(function: Any) -> Any:
    """The template of a callable that goes whole with the arguments."""
    return function
