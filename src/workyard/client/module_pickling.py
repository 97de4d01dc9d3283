"""Pickle the values of module variables, leaving in place what a worker's own import gives it."""

import contextlib
import sys
import types
from typing import Any

from workyard.client.module_reach import Table
from workyard.protocol.calls import ATOMS
from workyard.protocol.module_state import (
    ATTRIBUTE,
    ITEM,
    VARIABLE,
    Path,
    Step,
    follow,
    own_resource,
    read,
    variables_of,
)
from workyard.protocol.pickling import Pickler, is_constant, reduce_by_value

Reduced = tuple[Any, ...]
GENERATORS = ("Random", "Generator", "RandomState")


class _Scope:
    def __init__(self, module: str) -> None:
        self._module = module

    def __reduce__(self) -> Reduced:
        return variables_of, (self._module,)


class StandIns:
    """The objects that travel as a way to find the worker's own."""

    def __init__(self, tables: dict[str, Table]) -> None:
        self.scopes = {id(table): name for name, table in tables.items()}
        self.resources: dict[int, Reduced] = {}
        self._tables = tables
        self._held: list[Any] = []
        self._named: dict[int, tuple[str, str, Any]] | None = None

    def __contains__(self, key: object) -> bool:
        return key in self.resources or key in self.scopes or key in self._names()

    def place_of(self, item: Any) -> Path | None:
        """Of a library's object, such as `os.environ`, or of a marker that is known by its identity."""
        found = self._names().get(id(item))
        return found and (found[0], (VARIABLE, found[1]))

    def describe(self, item: Any) -> object:
        """What stands for it in a fingerprint, if anything."""
        return (
            self.scopes.get(id(item)) or self.resources.get(id(item), (None, None))[1] or self.place_of(item)
        )

    def _names(self) -> dict[int, tuple[str, str, Any]]:
        if self._named is None:
            self._named = {}
            for module_name, module in sorted(sys.modules.copy().items(), reverse=True):
                if issubclass(type(module), types.ModuleType) and not module_name.endswith("main__"):
                    is_own, package = module_name in self._tables, module_name.partition(".")[0]
                    for name, value in object.__getattribute__(module, "__dict__").copy().items():
                        if type(value) is object or (not is_own and _belongs_to(package, value)):
                            self._named[id(value)] = module_name, name, value
        return self._named

    def measure(self, value: Any, path: Path, fresh: bool, within: tuple[int, ...] = ()) -> "StatePickler":
        """Pickle it, after finding a stand-in for each part that cannot be. `fresh`: importing made those."""
        with contextlib.suppress(Exception):
            return self._pickle(value)
        if id(value) not in within:
            for step, part in self._parts(value):
                self.measure(part, (*path, step), fresh, (*within, id(value)))
            with contextlib.suppress(Exception):
                return self._pickle(value)
            self._held.append(value)
            self.resources[id(value)] = own_resource, (path, type(value).__qualname__ if fresh else None)
        return self._pickle(None)

    def _pickle(self, value: Any) -> "StatePickler":
        pickler = StatePickler(self)
        pickler.dump(value)
        return pickler

    def _parts(self, value: Any) -> list[tuple[Step, Any]]:
        if isinstance(value, dict):
            parts = [((ITEM, key if is_constant(key) else None), part) for key, part in value.items()]
            parts += [((ITEM, None), key) for key in value]
        elif isinstance(value, list | tuple | set | frozenset):
            parts = [((ITEM, at), part) for at, part in enumerate(value)]
        elif type(value).__module__ in (*self._tables, "__main__", "types", "argparse"):
            parts = [((VARIABLE, name), part) for name, part in getattr(value, "__dict__", {}).items()]
            members = (pair for kind in type(value).__mro__ for pair in vars(kind).items())
            slots = [(ATTRIBUTE, name) for name, it in members if type(it) is types.MemberDescriptorType]
            parts += [(step, read(value, step)) for step in slots]
        else:
            return []
        return [(step, part) for step, part in parts if type(part) not in ATOMS]


def _belongs_to(package: str, value: Any) -> bool:
    kind = type(value)
    if package == "sys":
        return kind not in ATOMS and kind not in (tuple, types.FunctionType, types.BuiltinFunctionType)
    return str(kind.__module__).partition(".")[0] == package != "builtins" and not issubclass(kind, type)


class StatePickler(Pickler):
    def __init__(self, stand_ins: StandIns) -> None:
        super().__init__()
        self._stand_ins = stand_ins
        self.met_generator = False

    def size(self) -> int:
        return sum(map(len, self.sink.chunks + self.sink.buffers))

    def met_tensor(self) -> bool:
        """PyTorch pickles one with its address, so no two runs would agree on it."""
        return any(str(item.__module__).partition(".")[0] == "torch" for item in self.met)

    def reducer_override(self, item: Any) -> Any:
        if reduced := self._stand_ins.resources.get(id(item)):
            return reduced
        if type(item) is not types.FunctionType:
            self.met_generator |= type(item).__name__ in GENERATORS
            place = None if isinstance(item, type | types.ModuleType) else self._stand_ins.place_of(item)
            return (follow, (place,)) if place else super().reducer_override(item)
        reduced = super().reducer_override(item)
        if item.__globals__.get("__name__") == "__main__":
            # A wrapper takes the name of what it wraps, which a worker would find unwrapped.
            return reduce_by_value(self, item)
        if reduced is NotImplemented or (module := self._stand_ins.scopes.get(id(item.__globals__))) is None:
            return reduced
        # It shares the variables of its module, and takes no copy of them.
        make, (code, _, *rest), (attributes, slots), *others = reduced
        return make, (code, _Scope(module), *rest), (attributes, slots | {"__globals__": {}}), *others
