"""Which names a piece of code uses, from its bytecode and that of the functions and classes in it."""

import contextlib
import dis
import functools
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from workyard.pickling.packed_text import texts_among

_LOADS_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CHANGES_GLOBAL = {"STORE_GLOBAL", "DELETE_GLOBAL"}
_LOADS_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
_CHANGES_ATTRIBUTE = {"STORE_ATTR", "DELETE_ATTR"}

Chain = tuple[str, ...]
"""A global and the attributes that follow it: `config.limits.top` is ("config", "limits", "top")."""


class Import(NamedTuple):
    level: int
    module: str
    members: tuple[str, ...]


class UsedNames:
    def __init__(self, code: types.CodeType) -> None:
        self.chains: dict[Chain, None] = {}
        self.assigned: dict[Chain, None] = {}
        """The chains that it assigns or deletes."""
        self.imports: list[Import] = []
        self.rebinds_closure = False
        self.attributes = {name for each in nested(code) for name in each.co_names}
        """With its globals among them."""
        self.strings = {text for each in nested(code) for text in _strings_in(each.co_consts)}
        self._free = code.co_freevars
        for each in nested(code):
            self._read(steps := steps_of(each))
            self.imports += imports_among(steps)

    def _read(self, steps: list[dis.Instruction]) -> None:
        chain: Chain = ()
        for step in steps:
            operation, name = step.opname, step.argval
            if chain and operation in _LOADS_ATTRIBUTE:
                chain += (name,)
                continue
            if operation in _CHANGES_GLOBAL or (chain and operation in _CHANGES_ATTRIBUTE):
                target = (name,) if operation in _CHANGES_GLOBAL else (*chain, name)
                self.chains[target] = self.assigned[target] = None
            if chain and operation not in _CHANGES_ATTRIBUTE:
                self.chains[chain] = None
            chain = (name,) if operation in _LOADS_GLOBAL else ()
            if operation in ("STORE_DEREF", "DELETE_DEREF") and name in self._free:
                self.rebinds_closure = True


names_in = functools.lru_cache(1 << 14)(UsedNames)


def steps_of(code: types.CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def imports_among(steps: list[dis.Instruction]) -> list[Import]:
    return [
        Import(steps[at - 2].argval or 0, step.argval, steps[at - 1].argval or ())
        for at, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]


@functools.lru_cache(4096)
def compiled(text: bytes) -> types.CodeType | None:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(text, "<module>", "exec", dont_inherit=True)
    return None


def imports_in(text: bytes) -> list[Import]:
    """Those of a module and of its functions. None if it cannot be compiled."""
    code, operation = compiled(text), dis.opmap["IMPORT_NAME"]
    importing = [each for each in nested(code) if operation in each.co_code[::2]] if code else []
    return [statement for each in importing for statement in imports_among(steps_of(each))]


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from nested(inner)


@functools.lru_cache(1024)
def makes_sets(code: types.CodeType) -> bool:
    builders = {set.__name__, frozenset.__name__}
    return any(dis.opmap["BUILD_SET"] in it.co_code[::2] or builders & {*it.co_names} for it in nested(code))


def inner_functions(code: types.CodeType) -> list[types.CodeType]:
    """The code that it could hand on. That of a comprehension has one argument, with no proper name."""
    return [inner for inner in nested(code) if inner is not code and inner.co_varnames[:1] != (".0",)]


def _strings_in(constants: Any) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str | bytes):
            yield from texts_among([constant])
        elif isinstance(constant, tuple | frozenset):
            yield from _strings_in(constant)
