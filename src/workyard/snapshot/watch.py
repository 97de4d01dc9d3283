"""Tell, much faster than by pickling it again, whether a value is as it was.

A value is a graph of objects. It is unchanged if each object that can change still points to the same
objects, and the collector lists those for any number of objects in one call. So for

    SETTINGS = {"sizes": [1, 2], "model": Model(weights)}

the watch keeps the dict, the list, the instance and its `__dict__`, with what they pointed to. A large
container is checked by `cpython` instead. An object whose state is hidden from the collector, such as
the array `weights`, is *opaque*: it is pickled without copying its data, and hashed.
"""

import collections
import copyreg
import enum
import functools
import gc
import itertools
import logging
import pathlib
import threading
import types
from collections.abc import Iterable, Mapping
from typing import Any

from xxhash import xxh3_128_digest

from workyard.pickling import packed_text, tensors
from workyard.pickling.definitions import caches, classes, functions, special_types
from workyard.pickling.definitions.bytecode import names_in
from workyard.pickling.definitions.homes import is_class, is_compiled_value, scope_of, singleton_home
from workyard.pickling.dumping import DEFINITIONS
from workyard.pickling.loading import ATOMS
from workyard.snapshot import cpython, places, views
from workyard.snapshot.closures import join
from workyard.snapshot.picklers import VariablePickler, database_of
from workyard.snapshot.places import ABSENT

_LARGE = 64
_BOUNDARY = (object(),)
"""Stands between two lists, so that moving an item from one to the next is a change."""
_FIXED = {
    *(tuple, frozenset, types.MethodType, types.BuiltinMethodType, types.MappingProxyType),
    *(property, classmethod, staticmethod),
}
"""These never point to anything else, though what they point to may change."""
_OPEN = _FIXED | {
    *(
        object,
        list,
        set,
        dict,
        int,
        float,
        str,
        bytes,
        types.CellType,
        types.SimpleNamespace,
        functools.partial,
    ),
    *(collections.defaultdict, collections.OrderedDict, collections.Counter, collections.deque, enum.Enum),
}
"""All their state is in the objects that they point to."""
_LEAVES = (types.ModuleType, types.CodeType, logging.Logger, pathlib.PurePath)
_LEAVES += (type(threading.Lock()), type(threading.RLock()))  # type: ignore[assignment]
_PICKLING_METHODS = {"__reduce__", "__reduce_ex__", "__getstate__"}


@functools.lru_cache(1024)
def _is_open(kind: type) -> bool:
    return (
        kind not in copyreg.dispatch_table
        and kind not in special_types.REDUCERS
        and all(
            base in _OPEN or (classes.is_written_in_python(base) and _PICKLING_METHODS.isdisjoint(vars(base)))
            for base in kind.__mro__
        )
    )


class _Probe(VariablePickler):
    """Writes definitions and resources as their addresses."""

    def __init__(self) -> None:
        super().__init__((), ())
        self.definitions: list[Any] = []

    def reduce_definition(self, item: Any) -> Any:
        if item is int or item is tuple:
            return NotImplemented
        self.definitions.append(item)
        return int, (id(item),)

    def reduce_ordinary(self, item: Any) -> Any:
        if (storage := tensors.torch_storage(item)) is not None:
            self.storages[tensors.address_of(item)] = item
            return tuple, (storage,)
        return super().reduce_ordinary(item)

    def reduce_resource(self, item: Any, error: Exception) -> Any:
        self.resources.append(item)
        return tuple, ([id(item), database_of(item)],)


def _probe(items: list[Any]) -> tuple[_Probe, list[bytes]]:
    """XXH3 is as quick as reading the memory. Comparing it with a copy would read twice as much."""
    probe = _Probe()
    probe.dump(items)
    return probe, list(map(xxh3_128_digest, (*probe.sink.chunks, *probe.sink.buffers)))


def _watch_opaque(items: list[Any], digests: list[bytes], kept: Any) -> cpython.Check:
    """`kept` keeps alive the objects whose addresses are in the pickle."""

    def unchanged(_kept: Any = kept) -> bool:
        try:
            return _probe(items)[1] == digests
        except Exception:
            return False

    return unchanged


class ValueWatch:
    def __init__(self) -> None:
        self.bindings: list[tuple[Mapping[str, Any], str, Any]] = []
        self.functions: list[tuple[Any, ...]] = []
        self.namespaces: list[tuple[Mapping[str, Any], list[str]]] = []
        self.nodes: list[Any] = []
        self.targets: list[Any] = []
        """What the nodes pointed to."""
        self.tables: list[Any] = []
        self.keys: list[Any] = []
        """Of the tables. The collector does not list keys that are strings."""
        self.empties: list[Any] = []
        self.checks: list[cpython.Check] = []

    def bind(self, table: Mapping[str, Any], name: str) -> None:
        self.bindings.append((table, name, table.get(name, ABSENT)))

    def add_names(self, table: Mapping[str, Any]) -> None:
        """For the keys of a module or class. Equal names are the same, so this saves 0.9 µs on `add_keys`."""
        self.namespaces.append((table, [*table]))

    def add_keys(self, table: Iterable[Any]) -> None:
        self.tables.append(table)
        self.keys += table

    def add_table(self, table: dict[Any, Any]) -> None:
        """For that of a class, which is large enough that asking the interpreter is quicker."""
        if cpython.IS_USABLE and cpython.HAS_DICT_VERSIONS:
            self.checks.append(cpython.watch_dict(table))
        else:
            self.add_dicts([table])

    def add_dicts(self, tables: list[dict[Any, Any]]) -> None:
        if cpython.IS_USABLE and len(tables) >= _LARGE:
            self.checks.append(cpython.watch_dicts([it for it in tables if not cpython.is_split(it)]))
            tables = list(filter(cpython.is_split, tables))
        for table in tables:
            self.add_node(table)
            self.add_keys(table)

    def add_node(self, node: Any) -> None:
        nodes = node, _BOUNDARY
        self.nodes += nodes
        self.targets += gc.get_referents(*nodes)

    def include(self, other: "ValueWatch") -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine += theirs

    def is_bound(self) -> bool:
        return all(table.get(name, ABSENT) is value for table, name, value in self.bindings)

    def as_check(self) -> cpython.Check:
        """`holds`, for a watch that is complete. Names need no look while their modules have not changed.

        With the slot's returning to its directory only when it may have left, this gives 77,700 no-op calls a
        second instead of 69,500 (medians of five runs).
        """
        if not (cpython.IS_USABLE and cpython.HAS_DICT_VERSIONS):
            return self.holds
        tables = {id(table): table for table, *_ in (*self.bindings, *self.namespaces)}.values()
        checks = [cpython.watch_dict(it) for it in tables if type(it) is dict and not cpython.is_split(it)]
        if len(checks) < len(tables) or not self._names_hold():
            return self.holds
        all_hold, values_hold = self.holds, self._values_hold

        def holds() -> bool:
            for is_unchanged in checks:
                if not is_unchanged():
                    return all_hold()
            return values_hold()

        return holds

    def holds(self) -> bool:
        return self._names_hold() and self._values_hold()

    def _names_hold(self) -> bool:
        for table, name, value in self.bindings:
            if table.get(name, ABSENT) is not value:
                return False
        for table, names in self.namespaces:  # noqa: SIM110
            if [*table] != names:
                return False
        return True

    def _values_hold(self) -> bool:
        for function, code, defaults, keywords in self.functions:
            if (
                function.__code__ is not code
                or function.__defaults__ is not defaults
                or function.__kwdefaults__ is not keywords
            ):
                return False
        if self.nodes and not cpython.same_items(gc.get_referents(*self.nodes), self.targets):
            return False
        if any(self.empties):
            return False
        if self.tables and not cpython.same_items([*itertools.chain(*self.tables)], self.keys):
            return False
        for check in self.checks:  # noqa: SIM110
            if not check():
                return False
        return True


class Walk:
    """Fills a watch with all that a value holds. `pickler` says which definitions are part of it."""

    def __init__(self, value: Any, pickler: VariablePickler, watch: ValueWatch) -> None:
        self.mutable: dict[int, Any] = {}
        """By id. Two variables that share one of these must be pickled together."""
        self.of_functions: set[int] = set()
        """The ids among those that are functions or their parts, which no table of values would hold."""
        self.strings: list[str] = []
        self.packed: list[Any] = []
        """Arrays, columns and bytes that may hold more strings."""
        self.arrays: list[Any] = []
        """But for those inside opaque objects: a DataFrame has its own rules for sharing memory."""
        self.has_opaque = False
        self._pickler, self._watch = pickler, watch
        self._seen: dict[int, Any] = {}
        self._opaque: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        """Small ones, which are watched together."""
        pending = [value]
        while pending:
            kinds = set(map(type, pending))
            if str in kinds:
                self.strings += [item for item in pending if type(item) is str]
            if bytes in kinds:
                self.packed += [item for item in pending if type(item) is bytes]
            items = [] if kinds <= ATOMS else [item for item in pending if type(item) not in ATOMS]
            pending = [part for item in items if id(item) not in self._seen for part in self._open(item)]
            pending = pending or self._probe_opaque()
        watch.add_dicts(self._dicts)

    def _open(self, item: Any) -> Iterable[Any]:
        """Watch it, and give what it holds."""
        self._seen[id(item)] = item
        kind: Any = type(item)
        if kind in _FIXED:
            return gc.get_referents(item)
        if kind in DEFINITIONS or is_class(item):
            return self._open_definition(item) if self._pickler.is_whole(item) else ()
        if issubclass(kind, pathlib.PurePath):
            return [str(item)]
        is_plain = kind in (list, dict, set)
        if not is_plain and (issubclass(kind, _LEAVES) or singleton_home(item) or item is ABSENT):
            return ()
        if _is_open(kind):
            self.mutable[id(item)] = item
            parts = self._open_container(item)
            if kind is types.CellType or (kind is functools.partial and item.func is join):
                self.of_functions.add(id(item))
            if kind is functools.partial:
                self.of_functions.update(id(it) for it in (item.keywords, vars(item)) if not it)
            return parts
        if not is_compiled_value(kind):
            self.mutable[id(item)] = item
            self._opaque.append(item)
            if (owner := views.owner_of(item)) is not None:
                self.mutable[id(owner)] = owner
                self.arrays.append(item)
        return ()

    def _open_container(self, item: Any) -> list[Any]:
        kind, watch = type(item), self._watch
        parts = [object.__getattribute__(item, "__dict__")] if kind.__dictoffset__ else []
        parts += gc.get_referents(item)
        if issubclass(kind, dict):
            parts += dict.keys(item)
        quick = _QUICK_WATCHES.get(kind) if cpython.IS_USABLE else None
        if quick and len(item) >= _LARGE:
            watch.checks.append(quick(item))
        elif kind in (list, dict, set) and not item:
            watch.empties.append(item)
        elif kind is dict:
            self._dicts.append(item)
        else:
            watch.add_node(item)
            if issubclass(kind, dict):
                watch.add_keys(item if kind is collections.OrderedDict else dict.keys(item))
        return parts

    def _open_definition(self, item: Any) -> list[Any]:
        if is_class(item):
            (table,) = gc.get_referents(vars(item))
            self._watch.add_table(table)
            return [value for _, value in places.members(item)]
        if type(item) is caches.CACHED:
            self.mutable[id(item)] = item
            self._watch.add_keys(caches.table_in(item))
            return [vars(item)["__wrapped__"], *[result for *_, result in self._pickler.entries_of(item)]]
        if type(item) is not types.FunctionType:
            return []
        self.mutable[id(item)] = item
        self.of_functions.update([id(item)] if vars(item) else [id(item), id(vars(item))])
        self._watch.functions.append((item, item.__code__, item.__defaults__, item.__kwdefaults__))
        carried = functions.carried_globals(item)
        for name, *_ in () if scope_of(item) else names_in(item.__code__).chains:
            self._watch.bind(item.__globals__, name)
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item), *carried.values()]

    def _probe_opaque(self) -> list[Any]:
        if not (items := self._opaque):
            return []
        self._opaque, self.has_opaque = [], True
        probe, digests = _probe(items)
        self._watch.checks.append(_watch_opaque(items, digests, (probe.definitions, probe.resources)))
        self.mutable |= probe.storages
        for _, part in probe.memo.copy().values():
            kind: Any = type(part)
            if kind is str:
                self.strings.append(part)
            elif _is_state(part):
                self.mutable[id(part)] = part
            if (kind is bytes and len(part) < packed_text.PATH_LIMIT) or packed_text.reader_for(kind):
                self.packed.append(part)
        return probe.definitions


def _is_state(item: Any) -> bool:
    kind: Any = type(item)
    if kind.__hash__ is not object.__hash__:
        return kind.__hash__ is None
    return item is not None and not (
        kind in DEFINITIONS or is_class(item) or issubclass(kind, _LEAVES) or singleton_home(item)
    )


_QUICK_WATCHES: dict[type, Any] = {list: cpython.watch_list, set: cpython.watch_set}
_QUICK_WATCHES |= dict.fromkeys((dict, collections.defaultdict, collections.Counter), cpython.watch_dict)
