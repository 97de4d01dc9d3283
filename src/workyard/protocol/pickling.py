"""The writing side of `protocol.calls`, for anything that is more than numbers and short text."""

import pickle
import types
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import cloudpickle
from cloudpickle import cloudpickle as _cloud

from workyard.model.data import INLINE_LIMIT, Data
from workyard.protocol import uncopied
from workyard.protocol.calls import ATOMS, SPLIT, Chunks, Keep, in_file, parent_value, shared_bytes

_OUT_OF_BAND_BYTES = 4 * INLINE_LIMIT
_NOTEBOOK_CELL = "/ipykernel_"
"""A cell's file name changes with each kernel, so an argument that held it could never be resumed."""
_own_classes: weakref.WeakSet[type] = weakref.WeakSet()
_class_counts: Counter[str] = Counter()
_held: dict[type, Any] = {}
"""The states of the classes that came with the function in use. No argument may replace them."""
_states: weakref.WeakKeyDictionary[type, tuple[int, set[str]]] = weakref.WeakKeyDictionary()
"""The id of the state that each class was last given, and its names. The state would keep it alive."""
_loading = False

Refer = Callable[[Future[Any]], int]
"""Makes a future a parent of the task, and gives its position among them."""


def by_value(item: Any) -> bool:
    """Whether a function or class travels whole, because a worker cannot import it."""
    return not (
        type(item) is type and item in _cloud._BUILTIN_TYPE_NAMES
    ) and not _cloud._should_pickle_by_reference(item)


def reduce_by_value(pickler: "Pickler", function: types.FunctionType) -> Any:
    return pickler._dynamic_function_reduce(function)


def global_names(function: types.FunctionType) -> list[str]:
    return list(_cloud._extract_code_globals(function.__code__))


def cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return types.CellType


class _TooLarge(Exception):
    pass


class Pieces:
    """Collects a pickle's pieces without joining them, so that large bytes are not copied."""

    def __init__(self, limit: float) -> None:
        self.chunks: list[Any] = []
        self.buffers: list[memoryview] = []
        self.room = limit

    def write(self, chunk: Any) -> None:
        self.chunks.append(chunk.raw() if type(chunk) is pickle.PickleBuffer else chunk)
        self.room -= len(self.chunks[-1])
        if self.room < 0:
            raise _TooLarge

    def in_band(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) > _OUT_OF_BAND_BYTES:
            self.buffers.append(view)
        return len(view) <= _OUT_OF_BAND_BYTES


class _Code:
    def __init__(self, code: types.CodeType) -> None:
        self._code = code

    def __reduce__(self) -> Any:
        return _cloud._code_reduce(self._code)


class _Whole:
    def __init__(self, content: bytes) -> None:
        self._content = content

    def __reduce__(self) -> Any:
        return shared_bytes, (pickle.PickleBuffer(self._content),)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`met` collects the functions and classes that it comes across."""

    uncopied = uncopied.KINDS

    def __init__(self, refer: Refer | None = None, limit: float = float("inf")) -> None:
        self.sink = Pieces(limit)
        self.met: list[Any] = []
        self._refer = refer
        super().__init__(self.sink, 5, self.sink.in_band)

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type):
            self.met.append(item)
            return self._reduce_class(item)
        if isinstance(item, types.FunctionType):
            self.met.append(item)
        elif type(item) is types.CodeType and not (self._refer and _NOTEBOOK_CELL in item.co_filename):
            # cloudpickle leaves out the file's name, without which a traceback shows no source.
            return in_file, (_Code(item), item.co_filename)
        elif type(item).__name__ in self.uncopied and (reduced := uncopied.stand_in(item)):
            return reduced
        elif self._refer and isinstance(item, Future):
            return parent_value, (self._refer(item),)
        return super().reducer_override(item)

    def _reduce_class(self, cls: type) -> Any:
        if cls not in _cloud._DYNAMIC_CLASS_TRACKER_BY_CLASS and by_value(cls):
            _name_class(cls)
        reduced = super().reducer_override(cls)
        return (*reduced[:5], _fill_class) if type(reduced) is tuple and len(reduced) == 6 else reduced


class ResultPickler(Pickler):
    """A file that a task has mapped may be gone when its result is read."""

    uncopied = Pickler.uncopied - {"memmap"}


def _name_class(cls: type) -> None:
    """cloudpickle would pick a random id, which a resumed program could not match."""
    from workyard.protocol.fingerprints import fingerprint

    content = fingerprint(cls).hex()[:32]
    with _cloud._DYNAMIC_CLASS_TRACKER_LOCK:
        if cls not in _cloud._DYNAMIC_CLASS_TRACKER_BY_CLASS:
            _class_counts[cls.__qualname__] += 1
            name = f"{content}.{_class_counts[cls.__qualname__]}"
            _cloud._DYNAMIC_CLASS_TRACKER_BY_CLASS[cls] = name
            _cloud._DYNAMIC_CLASS_TRACKER_BY_ID[name] = cls
            _own_classes.add(cls)


def _fill_class(cls: type, state: Any) -> None:
    # A class that comes home in a result must keep its own methods, which see the live globals.
    if cls not in _own_classes and cls not in _held:
        _set_class_state(cls, state)
        if _loading:
            _held[cls] = state


def _set_class_state(cls: type, state: Any) -> None:
    for name in _states[cls][1] - state[0].keys() if cls in _states else ():
        if name in vars(cls):
            delattr(cls, name)
    _cloud._class_setstate(cls, state)
    _states[cls] = id(state), set(state[0])


def load_holding_classes(load: Callable[[], Any]) -> tuple[Any, dict[type, Any]]:
    """What `load` gives, and for `hold_classes` the states of the classes that came with it."""
    global _held, _loading
    _held, _loading = {}, True
    try:
        return load(), _held
    finally:
        _loading = False


def hold_classes(states: dict[type, Any]) -> None:
    global _held
    _held = states
    for cls, state in states.items():
        if _states[cls][0] != id(state):
            _set_class_state(cls, state)


class _InOrder:
    def __init__(self, members: set[Any] | frozenset[Any]) -> None:
        self._members = members

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._members), (sorted(self._members, key=repr),)


class _OrderingPickler(Pickler):
    """Writes sets of plain values in an order that does not depend on the hash seed."""

    def __init__(self, refer: Refer | None) -> None:
        super().__init__(refer)
        self.sets: dict[int, _InOrder] = {}

    def persistent_id(self, item: Any) -> _InOrder | None:
        if type(item) in (set, frozenset) and is_constant(tuple(item)):
            return self.sets.setdefault(id(item), _InOrder(item))
        return None


def is_constant(value: Any) -> bool:
    return type(value) in ATOMS or (type(value) in (tuple, frozenset) and all(map(is_constant, value)))


def dump(
    item: Any, keep: Keep, first: Sequence[Any] = (), pickler: Pickler | None = None
) -> tuple[bytes, list[Data]]:
    """A body and parts. Each of `first`, which `item` holds, gets a part that tasks can share."""
    pickler = pickler or Pickler()
    sink, streams = pickler.sink, []
    for each in (*first, item):
        pickler.dump(each)
        streams.append(sink.chunks)
        sink.chunks = []
    parts = [_as_data(chunks, keep) for chunks in (*streams, *([buffer] for buffer in sink.buffers))]
    if len(parts) == 1 and isinstance(parts[0], bytes):
        return parts[0], []
    return SPLIT + b"%d" % len(streams), parts


def dump_arguments(
    args: tuple[Any, ...], kwargs: dict[str, Any], keep: Keep, refer: Refer
) -> tuple[bytes, list[Data]]:
    if bytes in map(type, (*args, *kwargs.values())):
        args, kwargs = tuple(map(_wrap, args)), {name: _wrap(value) for name, value in kwargs.items()}
    call = [args, kwargs] if kwargs else args
    try:
        body, parts = dump(call, keep, pickler=Pickler(refer, INLINE_LIMIT))
    except _TooLarge:
        large = [value for value in (*args, *kwargs.values()) if _is_large(value, refer)]
        return dump(call, keep, large, Pickler(refer))
    if pickle.EMPTY_SET + pickle.MEMOIZE in body or pickle.FROZENSET + pickle.MEMOIZE in body:
        body, parts = dump(call, keep, pickler=_OrderingPickler(refer))
        # Only the loader of split objects reads ordered sets.
        return (body, parts) if parts else (SPLIT + b"1", [body])
    return body, parts


def _wrap(value: Any) -> Any:
    return _Whole(value) if type(value) is bytes and len(value) > _OUT_OF_BAND_BYTES else value


def _is_large(value: Any, refer: Refer) -> bool:
    try:
        Pickler(refer, INLINE_LIMIT // 2).dump(value)
    except _TooLarge:
        return True
    return False


def _as_data(chunks: Chunks, keep: Keep) -> Data:
    return b"".join(chunks) if sum(map(len, chunks)) <= INLINE_LIMIT else keep(chunks)
