"""Picklers that write the user's definitions as references to variables, and note which they wrote."""

import contextlib
import copyreg
import io
import os
import pkgutil
import sys
import types
from collections.abc import Collection, Container
from concurrent.futures import Future
from typing import Any

from workyard.pickling import tensors
from workyard.pickling.definitions import caches, classes, functions
from workyard.pickling.definitions.homes import SCRIPT, Key, home_of, is_being_imported, is_class, scope_of
from workyard.pickling.dumping import Pickler
from workyard.pickling.generators import sending
from workyard.snapshot import places
from workyard.snapshot.places import ALL, LOCAL


class ReferringPickler(Pickler):
    """`own` has the names of the user's modules that travel as source."""

    def __init__(self, own: Container[str], limit: float = float("inf")) -> None:
        super().__init__(limit)
        self.own = own
        self.holds: dict[Key, Any] = {}
        """The variables that must be in place before the pickle is loaded."""
        self.modules: set[Key] = set()
        """The user's modules that it holds as values, each as the key of all its variables."""
        self.libraries: set[str] = set()
        self.generators: list[sending.Met] = []

    def key_of(self, item: Any, home: Key | None) -> Key | None:
        """The variable that is this definition, if it is the user's."""
        if home is None:
            is_local = is_class(item) and classes.is_written_in_python(item)
            return (LOCAL, classes.name_of(item)) if is_local else None
        if home[0] == SCRIPT:
            return SCRIPT, home[1].partition(".")[0]
        return home if home[0] in self.own else None

    def is_written_here(self, item: Any, key: Key) -> bool:
        return False

    def reduce_definition(self, item: Any) -> Any:
        key = self.key_of(item, home := home_of(item))
        if key and not self.is_written_here(item, key):
            self.holds[key] = places.read(key)
            if key[0] == LOCAL:
                return places.local, (key[1],)
            # `pickle` would import the module, and in a map's thread wait for the import that waits for it.
            is_locked = is_being_imported(key[0]) or is_being_imported(key[0].partition(".")[0])
            if is_locked and key[0] in self.own:
                return pkgutil.resolve_name, (":".join(key),)
            return NotImplemented
        if key or not home:
            return self.reduce_whole(item)
        self.libraries.add(home[0])
        return NotImplemented

    def reduce_module(self, module: types.ModuleType) -> Any:
        reduced = super().reduce_module(module)
        if (name := reduced[1][0]) == SCRIPT or name in self.own:
            self.modules.add((name, ALL))
        else:
            self.libraries.add(name)
        return reduced


class VariablePickler(ReferringPickler):
    """Writes the values of the variables `keys`.

    A *resource* is an object that cannot be pickled, such as a file or a connection. One in a module's
    variable is written as a way to find the one that the worker's import made.
    """

    replaces_classes = is_copying_state = True

    def __init__(self, own: Container[str], keys: Collection[Key], limit: float = float("inf")) -> None:
        super().__init__(own, limit)
        self.keys = keys
        self.functions: list[types.FunctionType] = []
        self.classes: list[type] = []
        self.cached: list[Any] = []
        self.resources: list[Any] = []
        self.stand_ins: dict[int, Any] | None = None
        """By the ids of resources. With None, a resource is an error."""
        self.views: dict[int, Any] = {}
        """By their ids, what to write for arrays that lie within others."""
        self.storages: dict[int, Any] = {}
        """Those of the tensors that it has written, by their addresses."""

    def key_of(self, item: Any, home: Key | None) -> Key | None:
        # A wrapper that the script has put in a library is found there under the name that it took.
        is_patch = home in self.keys and type(item) is types.FunctionType and scope_of(item) == SCRIPT
        return home if is_patch else super().key_of(item, home)

    def is_written_here(self, item: Any, key: Key) -> bool:
        return key in self.keys and not (is_class(item) and key[0] in self.own)

    def is_whole(self, definition: Any) -> bool:
        key = self.key_of(definition, home := home_of(definition))
        if key:
            return self.is_written_here(definition, key)
        return not home and not is_class(definition)

    def reduce_whole(self, item: Any) -> Any:
        if type(item) is types.FunctionType:
            self.functions.append(item)
            self.libraries.update(functions.submodules_of(item), filter(None, [scope_of(item)]))
        elif type(item) is caches.CACHED:
            self.cached.append(item)
        elif is_class(item):
            self.classes.append(item)
        return super().reduce_whole(item)

    def entries_of(self, cached: Any) -> list[caches.Entry]:
        """A task works out again what cannot be sent, such as a connection."""
        entries = caches.entries_of(cached)
        return entries if _can_pickle(entries) else list(filter(_can_pickle, entries))

    def reduce_generator(self, generator: Any) -> Any:
        return sending.reduce_held(generator, self.generators)

    def reduce_future(self, future: Future[Any]) -> Any:
        return self.reduce_resource(future, TypeError("a future can only be an argument"))

    def reduce_special(self, item: Any) -> Any:
        try:
            return super().reduce_special(item)
        except Exception as error:
            return self.reduce_resource(item, error)

    def reduce_ordinary(self, item: Any) -> Any:
        if id(item) in self.views:
            return self.views[id(item)]
        if tensors.is_storage(item) and "dtype" in vars(item):
            first = self.storages.setdefault(tensors.address_of(item), item)
            if first is not item:
                return tensors.with_dtype, (first, item.dtype)
        if (reduced := super().reduce_ordinary(item)) is not NotImplemented:
            return reduced
        try:
            registered = copyreg.dispatch_table.get(type(item))
            reduced = registered(item) if registered else item.__reduce_ex__(5)
        except Exception as error:
            return self.reduce_resource(item, error)
        if isinstance(reduced, str):
            return self._reduce_named(item, reduced)
        if (gradient := tensors.gradient_of(item)) is not None:
            return tensors.with_gradient, (Made(*reduced), gradient)
        if reduced[0] is vars(copyreg)["__newobj__"] and len(reduced[1]) == 1 and _has_own_new(reduced[1][0]):
            # A fork would not call it, and it may need arguments.
            return object.__new__, *reduced[1:]
        return reduced

    def _reduce_named(self, item: Any, name: str) -> Any:
        """It asks to be written by name, as a function is."""
        home = home_of(item, name)
        key = self.key_of(item, home)
        if key in self.keys and classes.is_written_in_python(type(item)):
            return object.__new__, (type(item),), getattr(item, "__dict__", None) or None
        if key in self.keys:
            return self.reduce_resource(item, TypeError(f"{type(item).__name__} is pickled only by name"))
        if key:
            self.holds[key] = places.read(key)
        elif home:
            self.libraries.add(home[0])
        return name

    def reduce_resource(self, item: Any, error: Exception) -> Any:
        if self.stand_ins is None:
            raise error
        self.resources.append(item)
        return self.stand_ins.get(id(item), (int, ()))


class Made:
    """It is pickled as `reduced`."""

    def __init__(self, *reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> Any:
        return self._reduced


def kind_of_resource(item: Any) -> str:
    """Two are of one kind only if they lead to the same data, as far as that can be seen."""
    target = getattr(item, "name", "") if isinstance(item, io.IOBase) else database_of(item)
    return f"{type(item).__qualname__} {target}"


def database_of(item: Any) -> str:
    """The file behind an SQLite connection. For one in memory, the count of its changes."""
    sqlite = sys.modules.get("sqlite3")
    if sqlite and isinstance(item, sqlite.Connection):
        with contextlib.suppress(sqlite.Error):
            path = sqlite.Cursor(item).execute("pragma database_list").fetchall()[0][2]
            return os.path.relpath(os.fsdecode(path)) if path else f"after {item.total_changes} changes"
    return ""


def _has_own_new(cls: Any) -> bool:
    """Whether its `__new__` is Python code, with only `object` below."""
    while type(cls.__new__) is types.FunctionType:
        if (cls := cls.__base__) is object:
            return True
    return False


def _can_pickle(value: Any) -> bool:
    pickler = Pickler()
    pickler.is_copying_state = True
    try:
        pickler.dump(value)
    except Exception:
        return False
    return True


def own_resource(key: Key, kind: str, place: int) -> Any:
    """The resource of that kind, at that place among them, in what this process's import made."""
    pickler = VariablePickler({key[0]}, [key])
    pickler.stand_ins = {}
    pickler.dump(places.imported.get(key))
    found = [each for each in pickler.resources if kind_of_resource(each) == kind]
    return found[place] if place < len(found) else places.MissingValue(places.show(key))
