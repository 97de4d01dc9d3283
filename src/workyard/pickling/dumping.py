"""The writing side of `pickling.loading`, for anything that is more than numbers and short text.

`pickle` writes a function or class by its name, which fails for one that a worker cannot import. `Pickler`
writes such a definition whole. It sorts each object by its type to one `reduce_*` method, and
`snapshot.picklers` overrides those. Large buffers are never copied: each becomes a part of its own.

For example, `dump((lambda x: x + 1, array), keep)` with a 1 GB array gives two parts. The first is a small
pickle with the lambda's code. The second is the blob that `keep` wrote straight from the array's memory.
"""

import enum
import functools
import gc
import io
import pickle
import types
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from workyard.model.data import INLINE_LIMIT, Data
from workyard.pickling import exception_fields, mapped_arrays
from workyard.pickling.chunks import Chunks
from workyard.pickling.definitions import caches, classes, cloud, functions, homes, special_types
from workyard.pickling.generators import libraries, sending
from workyard.pickling.loading import ATOMS, SPLIT, Keep, shared_bytes

SETS = {set, frozenset}
_OUT_OF_BAND_BYTES = 4 * INLINE_LIMIT
DEFINITIONS = {types.FunctionType, caches.CACHED, *special_types.TYPE_NAMES}
"""The types, other than those of classes, whose instances `pickle` writes by name."""
_REDUCERS: dict[type, Any] = cloud.REDUCERS | {
    types.CodeType: functions.reduce_code,
    types.CellType: functions.reduce_cell,
}


class TooLarge(Exception):
    pass


class Pieces:
    """Collects a pickle's pieces without joining them, so that large bytes are not copied."""

    def __init__(self, limit: float) -> None:
        self.chunks: list[Any] = []
        self.streams: list[list[Any]] = []
        """The chunks of each pickle that `dump_each` has finished."""
        self.buffers: list[memoryview] = []
        self.bytes_left = limit

    def write(self, chunk: Any) -> None:
        self.chunks.append(chunk.raw() if type(chunk) is pickle.PickleBuffer else chunk)
        self.bytes_left -= len(self.chunks[-1])
        if self.bytes_left < 0:
            raise TooLarge

    def in_band(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) > _OUT_OF_BAND_BYTES:
            self.buffers.append(view)
        return len(view) <= _OUT_OF_BAND_BYTES


class _Whole:
    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> Any:
        return shared_bytes, (pickle.PickleBuffer(self._content),)


@functools.lru_cache(1024)
def _method_for(kind: type) -> str:
    """The method of a Pickler that reduces instances of it."""
    if issubclass(kind, type) or kind in DEFINITIONS:
        return "reduce_definition"
    if issubclass(kind, types.ModuleType):
        return "reduce_module"
    if issubclass(kind, Future):
        return "reduce_future"
    if libraries.is_generator(kind):
        return "reduce_generator"
    is_special = kind in _REDUCERS or issubclass(kind, BaseException) or kind.__name__ in mapped_arrays.KINDS
    return "reduce_special" if is_special else "reduce_ordinary"


def is_ordinary(kind: type) -> bool:
    """Whether a Pickler writes instances as `pickle` does, given that a worker can import their classes."""
    return _method_for(kind) in ("reduce_ordinary", "reduce_definition")


def _collector_sees_memo() -> bool:
    """It does from Python 3.11.7 and 3.12.1."""
    (pickler := pickle.Pickler(io.BytesIO())).dump(item := [0])
    return any(it is item for it in gc.get_referents(pickler))


_COLLECTOR_SEES_MEMO = _collector_sees_memo()


class Pickler(pickle.Pickler):
    """Writes a definition by its home if it has one, and otherwise whole."""

    uncopied = mapped_arrays.KINDS
    replaces_classes = False
    """Whether a process that has a class already is to take its members from this pickle."""
    is_copying_state = False
    """Set once it writes more than plain values. Locks are then copied, and a library's objects named."""

    def __init__(self, limit: float = float("inf")) -> None:
        self.sink = Pieces(limit)
        self._scopes: dict[int, homes.Table] = {}
        self.whole_classes: set[type] = set()
        self.kinds: set[type] = set()
        """The types of what it has written, other than numbers, text and built-in containers."""
        super().__init__(self.sink, 5, buffer_callback=self.sink.in_band)

    def dump_each(self, *items: Any) -> None:
        """As pickles that share one memo."""
        sink = self.sink
        for item in items:
            self.dump(item)
            sink.streams.append(sink.chunks)
            sink.chunks = []

    def written(self) -> list[Any]:
        """Every object so far but for numbers, with perhaps a few of the pickler's own."""
        # Copying the memo takes three times as long as pickling did.
        return gc.get_referents(self) if _COLLECTOR_SEES_MEMO else [it for _, it in self.memo.copy().values()]

    def reducer_override(self, item: Any) -> Any:
        kind: Any = type(item)
        self.kinds.add(kind)
        if (method := _method_for(kind)) == "reduce_ordinary" and not self.is_copying_state:
            return NotImplemented
        return getattr(self, method)(item)

    def reduce_definition(self, item: Any) -> Any:
        return NotImplemented if homes.home_of(item) else self.reduce_whole(item)

    def reduce_whole(self, item: Any) -> Any:
        if type(item) is types.FunctionType:
            return functions.reduce_function(item, self.code_of(item), self._scopes)
        if type(item) is caches.CACHED:
            return caches.reduce_cached(item, self.entries_of(item))
        if type(item) in special_types.TYPE_NAMES:
            return special_types.reduce_type_name(item)
        if not classes.is_written_in_python(item):
            return cloud.reduce_compiled_class(item)
        self.is_copying_state = True
        self.whole_classes.add(item)
        return classes.reduce_class(item, classes.name_of(item, self.replaces_classes), self.replaces_classes)

    def entries_of(self, cached: Any) -> list[caches.Entry]:
        return []

    def code_of(self, function: types.FunctionType) -> Any:
        return function.__code__

    def reduce_module(self, module: types.ModuleType) -> Any:
        return functions.reduce_module(module)

    def reduce_generator(self, generator: Any) -> Any:
        return sending.reduce_copy(generator)

    def reduce_future(self, future: Future[Any]) -> Any:
        raise TypeError("a future can only be an argument")

    def reduce_special(self, item: Any) -> Any:
        kind = type(item)
        if self.is_copying_state and kind in special_types.REDUCERS:
            return special_types.REDUCERS[kind](item)
        if kind in _REDUCERS:
            return _REDUCERS[kind](item)
        if isinstance(item, BaseException):
            return exception_fields.reduce(item)
        return (kind.__name__ in self.uncopied and mapped_arrays.stand_in(item)) or NotImplemented

    def reduce_ordinary(self, item: Any) -> Any:
        """Called only with `is_copying_state`."""
        if type(item) in special_types.REDUCERS:
            return special_types.REDUCERS[type(item)](item)
        if issubclass(type(item), property):
            return special_types.reduce_property(item)
        if type(item) in self.whole_classes and isinstance(item, enum.Enum):
            return classes.reduce_enum_member(item, self.replaces_classes)
        if home := homes.singleton_home(item):
            return getattr, (_Named(home[0]), home[1])
        return NotImplemented


class _Named:
    def __init__(self, module: str) -> None:
        self._module = module

    def __reduce__(self) -> Any:
        return functions.import_module, (self._module,)


class ResultPickler(Pickler):
    """A file that a task has mapped may be gone when its result is read."""

    uncopied = Pickler.uncopied - {"memmap"}


class _InOrder:
    def __init__(self, members: set[Any] | frozenset[Any]) -> None:
        self._members = members

    def __reduce__(self) -> tuple[Any, ...]:
        is_text = set(map(type, self._members)) == {str}
        return type(self._members), (sorted(self._members) if is_text else sorted(self._members, key=repr),)


class OrderingSets:
    """Makes a pickler write sets of plain values in an order that does not depend on the hash seed."""

    @functools.cached_property
    def sets(self) -> dict[int, _InOrder]:
        return {}

    def persistent_id(self, item: Any) -> _InOrder | None:
        if type(item) in SETS and is_constant(tuple(item)):
            return self.sets.setdefault(id(item), _InOrder(item))
        return None


def is_constant(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return ATOMS.issuperset(map(type, value)) or all(map(is_constant, value))
    return type(value) in ATOMS


def dump(
    item: Any, keep: Keep, first: Sequence[Any] = (), pickler: Pickler | None = None
) -> tuple[bytes, list[Data]]:
    """A body and parts. Each of `first`, which `item` holds, gets a part that tasks can share."""
    (pickler := pickler or Pickler()).dump_each(*first, item)
    return body_and_parts(pickler.sink, keep)


def body_and_parts(sink: Pieces, keep: Keep) -> tuple[bytes, list[Data]]:
    streams = sink.streams
    if (
        len(streams) == len(streams[0]) == 1
        and not sink.buffers
        and len(body := streams[0][0]) <= INLINE_LIMIT
    ):
        return bytes(body), []
    parts = [_as_data(chunks, keep) for chunks in (*streams, *([buffer] for buffer in sink.buffers))]
    if len(parts) == 1 and isinstance(parts[0], bytes):
        return parts[0], []
    return SPLIT + b"%d" % len(streams), parts


def as_shared(value: Any) -> Any:
    """Large `bytes` get a part of their own, which tasks can share."""
    return _Whole(value) if type(value) is bytes and len(value) > _OUT_OF_BAND_BYTES else value


def _as_data(chunks: Chunks, keep: Keep) -> Data:
    return b"".join(chunks) if sum(map(len, chunks)) <= INLINE_LIMIT else keep(chunks)
