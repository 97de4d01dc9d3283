"""Calls, values and exceptions as they travel. Only clients and warm processes unpickle.

An object travels as a body and a list of parts. Most bodies are one small pickle, with no parts.
Otherwise the body is SPLIT and a count: that many parts are pickles that share one memo, the last
giving the object, and the rest are their out-of-band buffers.

A task's object is `args`, or `[args, kwargs]`, or `[args, kwargs, own]`. In the last, the spec's function
makes the one to call, from `own`: so a new lambda for each call needs no new spec. A child brings its own
function, as `[args, kwargs, None, function]`.
"""

import io
import pickle
import types
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from workyard.model.data import Blob, Data
from workyard.model.result import Detail, Result
from workyard.model.task import Extra, Parent, Task
from workyard.pickling.chunks import Chunks
from workyard.pickling.generators.arriving import RandomStreams, load_on_stream

SPLIT = b"#"
ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None)})
_SHARED_BYTES = 256 << 20
_POPULATED_BYTES = 1 << 18
_shared: dict[bytes, bytes] = {}

Keep = Callable[[Chunks], Blob]
"""Stores the chunks, end to end, as one blob."""
Find = Callable[[Blob], bytes]
"""Gives the path at which this process can read a blob."""


class CommandResult(Struct, frozen=True):
    """How a command ended. Memory and disk are peaks."""

    exit_code: int | None
    stdout: str
    stderr: str
    run_s: float = 0.0
    cpu_s: float = 0.0
    memory_mb: float = 0.0
    disk_mb: float = 0.0


def run_call(function: Callable[..., Any], task: Task, find: Find) -> Any:
    """Unpickle a task's arguments and call its function."""
    if (extra := task.extra) is None:
        call = pickle.loads(task.body)
        return function(*call) if type(call) is tuple else _apply(function, call)
    if not extra.streams:
        return _apply(function, load(task.body, extra.parts, find, extra.parents))
    with RandomStreams(extra.streams):
        return _apply(function, load(task.body, extra.parts, find, extra.parents))


def _apply(function: Callable[..., Any], call: Any) -> Any:
    if type(call) is tuple:
        return function(*call)
    if len(call) > 2:
        function = call[3] if len(call) > 3 else function(*call[2])
    return function(*call[0], **call[1])


def load_arguments(task: Task, find: Find) -> tuple[tuple[Any, ...], dict[str, Any]]:
    extra = task.extra or Extra()
    call = load(task.body, extra.parts, find, extra.parents)
    return (call, {}) if type(call) is tuple else (call[0], call[1])


def load_pieces(pieces: Sequence[Data], find: Find) -> Any:
    """Unpickle a body, followed by its parts."""
    return load(read(pieces[0], find), pieces[1:], find)


def read(data: Data, find: Find) -> bytes:
    return bytes(view(data, find))


def view(data: Data, find: Find) -> bytes | memoryview:
    """Without a copy, and good only for as long as `find` is."""
    return data if isinstance(data, bytes) else _read(data, find, 0)


def load_result(result: Result, find: Find, map_from: int = 0) -> Any:
    """A function's value or exception, or a command's CommandResult."""
    if not result.value:
        return command_result(result, find)
    return load(result.value, result.detail.parts if result.detail else (), find, (), map_from)


def command_result(result: Result, find: Find) -> CommandResult:
    detail = result.detail or Detail(exit_code=0)
    stdout, stderr = (
        str(_read(data, find, 0), "utf-8", "replace") for data in (detail.stdout, detail.stderr)
    )
    usage = (detail.usage.cpu_s, detail.usage.memory_mb, detail.usage.disk_mb) if detail.usage else ()
    return CommandResult(detail.exit_code, stdout, stderr, result.run_s, *usage)


def load(
    body: bytes, parts: Sequence[Data], find: Find, parents: Sequence[Parent] = (), map_from: int = 0
) -> Any:
    """Blobs of `map_from` bytes or more are mapped privately."""
    if not parts and not parents:
        return pickle.loads(body)
    count = int(body[1:]) if parts else 1
    buffers = (_read(part, find, map_from) for part in parts[count:])
    with io.BufferedReader(_Chain(parts[:count] or [body], find)) as stream:
        unpickler = _Unpickler(stream, buffers=buffers)
        unpickler.parents, unpickler.find = parents, find
        for _ in range(count):
            value = unpickler.load()
    return value


def in_file(code: types.CodeType, filename: str) -> types.CodeType:
    """Results that Workyard 0.1.0 stored name this."""
    return code.replace(co_filename=filename)


def shared_bytes(view: memoryview) -> bytes:
    """A large argument. Since no task can change it, the next that has it too gets the same object."""
    digest = getattr(view.obj, "digest", None)
    if digest is None or len(view) > _SHARED_BYTES:
        return bytes(view)
    if digest not in _shared:
        if len(_shared) >= 2:
            del _shared[next(iter(_shared))]
        _shared[digest] = bytes(view)
    _shared[digest] = _shared.pop(digest)
    return _shared[digest]


def parent_value(position: int) -> Any:
    """Stands in a pickle for the value of a task's parent."""
    raise pickle.UnpicklingError(f"the result of parent {position} did not come with the task")


class _Unpickler(pickle.Unpickler):
    parents: Sequence[Parent]
    find: Find

    def find_class(self, module: str, name: str) -> Any:
        if name != parent_value.__name__ or module not in (__name__, "workyard.protocol.calls"):
            return super().find_class(module, name)
        # Closing over `self` would make a cycle, and keep large arguments until the next collection.
        parents, find = self.parents, self.find
        return lambda at: (
            load_on_stream(parents[at].stream, load_result, result, find)
            if (result := parents[at].result)
            else parent_value(at)
        )

    def persistent_load(self, value: Any) -> Any:
        return value


class _Chain(io.RawIOBase):
    def __init__(self, parts: Sequence[Data], find: Find) -> None:
        self._parts, self._find = list(reversed(parts)), find
        self._current: io.BytesIO | io.FileIO = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if len(buffer) >= _POPULATED_BYTES:
            from workyard.system.pages import populate

            populate(buffer)
        while not (size := self._current.readinto(buffer)) and self._parts:
            self._current.close()
            part = self._parts.pop()
            self._current = io.BytesIO(part) if isinstance(part, bytes) else io.FileIO(self._find(part))
        return size or 0

    def close(self) -> None:
        self._current.close()


def _read(data: Data, find: Find, map_from: int) -> memoryview:
    """Writable, since an array is built on it."""
    if isinstance(data, bytes):
        return memoryview(bytearray(data))
    with open(find(data), "rb") as file:
        if data.size and data.size >= map_from:
            from workyard.system.mapped_file import map_privately

            mapped = map_privately(file.fileno())
            mapped.digest = data.digest
            return memoryview(mapped)
        if data.size >= _POPULATED_BYTES:
            from workyard.system.pages import unfilled

            buffer = unfilled(data.size)
        else:
            buffer = bytearray(data.size)
        return memoryview(buffer)[: file.readinto(buffer)]
