"""One variable at one moment: its pickle, what it leads to, and a watch that tells when it has changed."""

import functools
import itertools
import types
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from workyard.model.data import INLINE_LIMIT, Blob, Data
from workyard.model.errors import WorkyardError
from workyard.pickling import packed_text
from workyard.pickling.chunks import Chunks
from workyard.pickling.definitions import functions
from workyard.pickling.definitions.homes import Key, home_of, is_class, is_module, scope_of
from workyard.pickling.dumping import DEFINITIONS, TooLarge, dump
from workyard.pickling.loading import Keep
from workyard.snapshot import places, views
from workyard.snapshot.fingerprints import fingerprint, scope_in, subject_of
from workyard.snapshot.picklers import Made, VariablePickler, kind_of_resource, own_resource
from workyard.snapshot.places import ABSENT, CALL, LOCAL
from workyard.snapshot.reach import marked_names
from workyard.snapshot.watch import ValueWatch, Walk

_versions = itertools.count(1)


def _measure(chunks: Chunks) -> Blob:
    return Blob(b"", sum(map(len, chunks)))


class PickledVariable:
    """With a `limit`, a larger value raises TooLarge."""

    def __init__(self, key: Key, value: Any, own: Container[str], limit: float = float("inf")) -> None:
        self.key, self.value, self.version, self._own = key, value, next(_versions), own
        self.error: Exception | None = None
        """Why it cannot be pickled."""
        self.watch = ValueWatch()
        self._subject = subject_of(key, value, own)
        self.is_own_class = key[0] in own and is_class(value) and home_of(value) == key
        self.is_code = (
            type(value) in DEFINITIONS
            or is_module(value)
            or is_class(value)
            or hasattr(type(value), "__get__")
        )
        self.pickles: dict[Any, tuple[int, list[Data]]] = {}
        """Of the group that it last led, for `taking`."""
        pickler = self._analyse(limit)
        self.holds = {held: item for held, item in pickler.holds.items() if held != key}
        self.modules = set() if is_module(value) else pickler.modules
        self.libraries, self.generators, self.resources = (
            pickler.libraries,
            pickler.generators,
            pickler.resources,
        )
        self.code = [(function.__code__, scope_of(function)) for function in pickler.functions]
        if key[0] == LOCAL and type(value) is types.CodeType:
            self.code.append((value, scope_in(key)))
        self.annotations = _annotations_in(pickler)
        walk = Walk(None if self.error else self._subject, pickler, self.watch)
        self.mutable, self.strings, self.has_opaque = walk.mutable, walk.strings, walk.has_opaque
        self.arrays, self._packed, self.of_functions = walk.arrays, walk.packed, walk.of_functions
        self.marked = marked_names(self.strings)
        for bound in (key, *self.holds):
            if bound[0] not in (LOCAL, CALL):
                self.watch.bind(places.owner_of(bound), bound[1].rpartition(".")[2])
        if self.is_own_class:
            self.watch.add_names(vars(value))

    def _analyse(self, limit: float) -> VariablePickler:
        pickler = VariablePickler(self._own, [self.key], limit)
        pickler.stand_ins = {} if self.key[0] in self._own else None
        self.size = 0
        try:
            if self.value is not ABSENT:
                body, parts = dump(self._subject, _measure, pickler=pickler)
                self.size = sum(part.size if isinstance(part, Blob) else len(part) for part in (body, *parts))
        except (TooLarge, WorkyardError, MemoryError):
            raise
        except Exception as error:
            self.error = error
            return VariablePickler(self._own, [self.key])
        if self.size > limit:
            raise TooLarge
        return pickler

    @functools.cached_property
    def digest(self) -> bytes:
        return digest_of(self.key, self.value, self._own)

    @functools.cached_property
    def packed_strings(self) -> set[str]:
        """Those in its arrays and columns. Only a journal needs them."""
        return packed_text.strings_of(self._packed)

    @property
    def is_small(self) -> bool:
        return self.size <= INLINE_LIMIT


def digest_of(key: Key, value: Any, own: Container[str]) -> bytes:
    return b"" if value is ABSENT else fingerprint(subject_of(key, value, own), own, [key])


def _annotations_in(pickler: VariablePickler) -> list[tuple[str, str | None]]:
    """Those that are written as text, each with the module in which `typing.get_type_hints` reads it."""
    tables: list[tuple[Any, str | None]] = [
        (functions.annotations_of(function), scope_of(function)) for function in pickler.functions
    ]
    tables += [(vars(cls).get("__annotations__"), cls.__module__) for cls in pickler.classes]
    return [
        (text, scope)
        for table, scope in tables
        if isinstance(table, dict)
        for text in table.values()
        if isinstance(text, str)
    ]


def dump_variables(
    group: Sequence[PickledVariable], own: Container[str], keep: Keep, replaced: Container[Key]
) -> list[Data]:
    """Pieces that load as a dict of values by key. In `replaced`, resources are not the import's."""
    pickler = VariablePickler(own, [variable.key for variable in group])
    pickler.stand_ins, values = {}, {}
    pickler.views = views.as_views(array for variable in group for array in variable.arrays)
    for variable in group:
        key, counts = variable.key, Counter[str]()
        missing = places.MissingValue, (places.show(key),)
        for resource in variable.resources:
            kind = kind_of_resource(resource)
            found = own_resource, (key, kind, counts[kind])
            pickler.stand_ins.setdefault(id(resource), missing if key in replaced else found)
            counts[kind] += 1
        if variable.value is not ABSENT:
            values[key] = Made(*missing) if variable.error else variable.value
    body, parts = dump(values, keep, pickler=pickler)
    return [body, *parts]
