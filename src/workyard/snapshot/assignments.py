"""Which variables of modules the program may have assigned.

`config.DEVICE = "cpu"` leaves no trace if importing gave "cpu" too, yet it must reach a worker whose import
gives "cuda". Only the program's bytecode shows it. A variable that is wrongly thought assigned travels,
and so is as it would be after a fork.
"""

import contextlib
import functools
import inspect
import sys
import types
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from workyard.pickling.definitions.bytecode import Chain, names_in, steps_of
from workyard.pickling.definitions.homes import SCRIPT, Key, Table, home_of, is_class, is_module, table_of


class Assignments:
    """`modules` has the code of the user's modules that are loaded."""

    def __init__(self, modules: Mapping[str, types.CodeType]) -> None:
        self._by_name: dict[str, list[tuple[types.CodeType, str, bool]]] = defaultdict(list)
        """Code that mentions a name, with its module and whether it is a method."""
        self._indexed: set[types.CodeType] = set()
        self._chains: set[tuple[str, Chain, bool]] = set()
        """The attributes of globals that are assigned, each with its module and whether on import."""
        for module, code in modules.items():
            self._index(code, module, is_top=True)

    def catch_up(self) -> None:
        """Add the script's code that has run, or may have."""
        for code in _script_code():
            if code not in self._indexed:
                self._indexed.add(code)
                self._index(code, SCRIPT, is_top=True)

    def _index(self, code: types.CodeType, module: str, is_top: bool, is_method: bool = False) -> None:
        if is_top or code.co_flags & inspect.CO_OPTIMIZED:
            is_import = is_top and module != SCRIPT
            self._chains.update((module, it, is_import) for it in names_in(code).assigned if len(it) > 1)
        texts = [text.rpartition(".")[2] for text in code.co_consts if isinstance(text, str)]
        for name in {*code.co_names, *texts}:
            self._by_name[name].append((code, module, is_method))
        is_class_body = not is_top and not code.co_flags & inspect.CO_OPTIMIZED
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._index(inner, module, False, is_class_body)

    def may_be_assigned(self, key: Key) -> bool:
        name = key[1].rpartition(".")[2]
        for code, module, is_method in self._by_name.get(name, ()):
            attributes, variables = _assigned_in(code, is_method)
            if name in attributes or (module == key[0] and key[1] in variables):
                return True
        return any(
            self._sets_by_name(code, module, key) for code, module, _ in self._by_name.get("setattr", ())
        )

    def is_assigned_by_name(self, key: Key) -> bool:
        """Whether code that calls `setattr` has its name as a string."""
        return any(key[1] in names_in(code).strings for code, *_ in self._by_name.get("setattr", ()))

    def _sets_by_name(self, code: types.CodeType, module: str, key: Key) -> bool:
        """Whether code that calls `setattr` has the variable's name as a string, or its module as a value."""
        table = table_of(sys.modules[module]) if module in sys.modules else {}
        names = names_in(code)
        if key[1] in names.strings:
            return True
        return any(_resolve(table, chain) is sys.modules[key[0]] for chain in names.chains)

    def in_libraries(self, imported: set[str]) -> set[Key]:
        """The attributes of libraries' modules and classes that the user's code assigns.

        What the import of a module in `imported` assigns is left to the worker's own.
        """
        keys: set[Key] = set()
        for module, chain, is_import in self._chains:
            if is_import and module in imported:
                continue
            owner: Any = (
                _resolve(table_of(sys.modules[module]), chain[:-1]) if module in sys.modules else None
            )
            if is_module(owner):
                keys.add((table_of(owner).get("__name__") or "", chain[-1]))
            elif is_class(owner) and (home := home_of(owner)):
                keys.add((home[0], f"{home[1]}.{chain[-1]}"))
        return keys


def _resolve(table: Table, chain: tuple[str, ...]) -> object:
    value = table.get(chain[0])
    for name in chain[1:]:
        value = table_of(value).get(name) if is_module(value) else None
    return value


@functools.lru_cache(4096)
def _assigned_in(code: types.CodeType, is_method: bool) -> tuple[set[str], set[str]]:
    """The attributes that it assigns, but for those of a method's own object, and a function's globals."""
    attributes, variables = set(), set()
    owner: Any = None
    for step in steps_of(code):
        if step.opname == "STORE_ATTR" and not (is_method and (owner,) == code.co_varnames[:1]):
            attributes.add(step.argval)
        elif step.opname == "STORE_GLOBAL" and code.co_flags & inspect.CO_OPTIMIZED:
            variables.add(step.argval)
        # From Python 3.13 one step may load two variables.
        owner = step.argval[-1] if "FAST" in step.opname and type(step.argval) is tuple else step.argval
    return attributes, variables


def _script_code() -> Iterator[types.CodeType]:
    if SCRIPT not in sys.modules:
        return
    table = table_of(sys.modules[SCRIPT])
    for top in sys._current_frames().values():
        frame: types.FrameType | None = top
        while frame:
            if frame.f_globals is table:
                yield frame.f_code
            frame = frame.f_back
    # A notebook keeps the text of the cells that have run, and not their code.
    for cell in table.get("_ih", ()):
        if code := _compile_cell(cell):
            yield code


@functools.lru_cache(4096)
def _compile_cell(text: str) -> types.CodeType | None:
    import ast

    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code: types.CodeType = compile(text, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        return code
    return None
