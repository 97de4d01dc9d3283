"""Notice when the program changes something that the unread part of a map's input depends on.

A process pool reads all the input within `map`. Ours reads a long one later, which gives the same
items only if what the input uses stays as it was:

    for scale in (1, 100):
        runs.append(yard.map(f, (x * scale for x in range(30_000))))   # `scale` changes under it

So the watch finds what the input can reach: its containers, its arguments, and the variables that its
code names. It takes a digest of each, and takes them again as the input is read. An input may change
such a value itself, as it does a counter or a random generator. Which of the two made a change is told
by which could have run since the last digest. When both could, a value that the input has been seen to
change is let pass.

A value that cannot be pickled, such as a queue or an event, is how threads are meant to talk, so only
its replacement counts. So it is with a file that is mapped for writing, once the map's tasks are given it:
they may write to it, and in a pool too they would see the program's later writes.

With lists it is known which items are unread, so `ItemWatch` looks at those alone.
"""

import contextlib
import dis
import functools
import gc
import io
import os
import sys
import threading
import time
import types
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Literal

from workyard.client.executor.map_digest import ContentDigester, Digester
from workyard.model.errors import BadInput
from workyard.pickling.definitions.homes import is_own_path
from workyard.pickling.loading import ATOMS
from workyard.pickling.mapped_arrays import travels_by_name

_REST_PER_CHECK = 20
"""So that checks take a twentieth of the time."""
_CHEAP_S = 50e-6
"""A value whose digest takes less is never left out of a check."""
_PIECE_ITEMS = 256
_ABSENT = object()

Who = Literal["program", "input"]


class _Watched:
    digester = Digester

    def __init__(self, name: str, read: Callable[[], Any], follow: Callable[[Any], None]) -> None:
        self.name, self._read = name, read
        self.is_changed_by_input = False
        self.ran = {"input"}
        """Who could have run since the last digest."""
        self._take_digest(read(), follow)

    def has_changed(self) -> bool:
        """Since this was last asked."""
        value, before = self._read(), self._digest
        if value is self._value and (before is None or type(value) in ATOMS):
            return False
        self._take_digest(value, lambda _: None)
        return before is None or self._digest != before

    def _take_digest(self, value: Any, follow: Callable[[Any], None]) -> None:
        began = time.thread_time()
        self._value, self._digest = value, self.digester(follow).digest(value)
        cost_s = time.thread_time() - began
        self.due = time.monotonic() + _REST_PER_CHECK * cost_s if cost_s > _CHEAP_S else 0.0


class _WatchedFile(_Watched):
    """The content of the arrays that map one file for writing."""

    digester = ContentDigester

    def __init__(self, path: str, arrays: list[Any]) -> None:
        super().__init__(path, lambda: arrays, lambda _: None)


def _path_of(array: Any) -> str:
    return os.path.realpath(str(array.filename))


def _steps(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _steps(inner)


@functools.lru_cache(256)
def _names(code: types.CodeType) -> tuple[set[str], set[str], set[str]]:
    """The globals that it reads, the globals and cells that it assigns, and every other name."""
    steps = list(_steps(code))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    return read, assigned, {step.argval for step in steps if step.opcode in dis.hasname} - read


def _cell_contents(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return _ABSENT


class _Search:
    """Fills `found` with all that the inputs can reach. It does not look into libraries' functions."""

    def __init__(self, inputs: Iterable[Any]) -> None:
        self.found: dict[Hashable, _Watched] = {}
        self.mapped = defaultdict[str, list[Any]](list)
        """The arrays that travel by name, by their files. Their content is not in `found`."""
        self._waiting = list(inputs)
        self._seen: dict[int, Any] = {}
        self._namespaces: list[Any] = []
        self._attributes: set[str] = set()
        self._assigned: set[str] = set()
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            for namespace in self._namespaces:
                table = vars(namespace)
                for name in self._attributes & table.keys():
                    self._watch((id(namespace), name), name, functools.partial(table.get, name, _ABSENT))
        for watched in self.found.values():
            watched.is_changed_by_input |= watched.name in self._assigned

    def _watch(self, key: Hashable, name: str, read: Callable[[], Any]) -> None:
        if key not in self.found:
            self.found[key] = _Watched(name, read, self._waiting.append)

    def _watch_object(self, name: str, item: Any) -> None:
        if not _is_constant(item):
            self._watch(id(item), name, lambda: item)

    def _visit(self, item: Any) -> None:
        if id(item) in self._seen or isinstance(item, io.IOBase):
            return
        self._seen[id(item)] = item
        if isinstance(item, types.GeneratorType):
            self._visit_generator(item)
        elif isinstance(item, types.FunctionType):
            if _is_own_code(item.__code__):
                self._visit_code(item.__code__, item.__globals__)
                self._watch_object(item.__name__, item.__defaults__)
            for name, cell in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
                self._watch(id(cell), name, functools.partial(_cell_contents, cell))
        elif isinstance(item, types.ModuleType):
            self._namespaces.append(item)
        elif isinstance(item, type):
            self._visit_class(item)
        elif travels_by_name(item):
            self.mapped[_path_of(item)].append(item)
        else:
            # What a library's reader keeps in its attributes is its progress, and changes as it likes.
            is_progress = hasattr(item, "__dict__") and not _is_own_class(type(item))
            for part in gc.get_referents(item):
                self._watch_object("", part)
                if is_progress and id(part) in self.found:
                    self.found[id(part)].is_changed_by_input = True

    def _visit_generator(self, generator: Any) -> None:
        if not (frame := generator.gi_frame):
            return
        code, variables = generator.gi_code, dict(frame.f_locals)
        if _is_own_code(code):
            self._visit_code(code, frame.f_globals)
        for name in variables.keys() - set(code.co_freevars):
            self._watch_object(name if name.isidentifier() else "", variables[name])
        # A frame does not show its cells. The collector lists them, with those of the closure last.
        cells = [part for part in gc.get_referents(generator, frame) if type(part) is types.CellType]
        for name, cell in zip(reversed(code.co_freevars), reversed(cells), strict=False):
            self._watch(id(cell), name, functools.partial(_cell_contents, cell))

    def _visit_code(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        read, assigned, attributes = _names(code)
        self._assigned |= assigned
        self._attributes |= attributes
        for name in read & scope.keys():
            self._watch((id(scope), name), name, functools.partial(scope.get, name, _ABSENT))

    def _visit_class(self, cls: type) -> None:
        """Python calls special methods without their being named."""
        for base in filter(_is_own_class, cls.__mro__):
            self._namespaces.append(base)
            self._waiting += [
                member
                for name, member in vars(base).items()
                if name.startswith("__") and isinstance(member, types.FunctionType)
            ]


def _is_constant(item: Any) -> bool:
    return type(item) in (*ATOMS, range) or (type(item) is tuple and ATOMS.issuperset(map(type, item)))


def _is_own_class(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return cls.__module__ == "__main__" or bool(file and is_own_path(file))


def _is_own_code(code: types.CodeType) -> bool:
    return is_own_path(code.co_filename) and not code.co_filename.startswith("<frozen ")


class InputWatch:
    """It is made while the program waits in `map`."""

    def __init__(self, inputs: Iterable[Any], runs_code: bool = True) -> None:
        """An input that runs no code gives its items as they are, and reads no mapped file."""
        search = _Search(inputs)
        self._files = {
            path: _WatchedFile(path, arrays) for path, arrays in search.mapped.items() if runs_code
        }
        self._watched = [*search.found.values(), *self._files.values()]
        self._running = {"input"}
        self._lock = threading.Lock()
        self._error: BadInput | None = None
        self.due = 0.0 if self._watched else float("inf")
        """When, by `time.monotonic`, another check is worth its cost."""

    def note_sent(self, values: Iterable[Any]) -> None:
        """Stop watching the mapped files within these values, which tasks are given."""
        if self._files:
            followed: list[Any] = []
            Digester(followed.append).digest(values)
            with self._lock:
                for array in filter(travels_by_name, followed):
                    if watched := self._files.pop(_path_of(array), None):
                        self._watched.remove(watched)

    def check(self, thorough: bool = False, starts: Who | None = None, stops: Who | None = None) -> None:
        """Raises if the program has changed something. Large values take their turn, unless `thorough`."""
        with self._lock:
            began = time.monotonic()
            self._running = {*self._running, *filter(None, [starts])} - {stops}
            for watched in () if self._error else self._watched:
                if thorough or began > watched.due:
                    if watched.has_changed():
                        self._judge(watched)
                    watched.ran = set()
                watched.ran |= self._running
            if self._watched:
                self.due = began + _REST_PER_CHECK * (time.monotonic() - began)
        if self._error:
            raise self._error

    def _judge(self, watched: _Watched) -> None:
        if "program" not in watched.ran:
            watched.is_changed_by_input = True
        elif not ("input" in watched.ran and watched.is_changed_by_input):
            self._error = _changed(watched.name)


class ItemWatch:
    """Checks the items of lists once, a piece at a time, as they are read. After that they may change.

    It is made while the program waits in `map`, when the first `read` items fill the window.
    """

    def __init__(self, sequences: list[tuple[Any, ...]], read: int) -> None:
        self.checked = read
        self.followed: list[Any] = []
        """The definitions and iterators among the items, for an `InputWatch`."""
        self._sequences = [each for each in sequences if not _is_constant(each)]
        self._lock = threading.Lock()
        self._pieces: deque[tuple[int, bytes | None]] = deque()
        """The end and the digest of each. The first starts at `checked`."""
        digester, size = Digester(self.followed.append), max(1, min(_PIECE_ITEMS, read // 2))
        count = min(map(len, sequences)) if self._sequences else 0
        for start in range(read, count, size):
            end = min(start + size, count)
            self._pieces.append((end, digester.digest(self._between(start, end))))
        self.due = 0
        """How many will have been read at the end of the first piece."""

    def check(self, read: int) -> None:
        """Raises if any of the first `read` items has changed since `map`."""
        with self._lock:
            while self._pieces and self.checked < read:
                end, digest = self._pieces[0]
                rest = [(end, digest and Digester().digest(self._between(read, end)))] if read < end else []
                if digest and digest != Digester().digest(self._between(self.checked, end)):
                    raise _changed("")
                self._pieces.popleft()
                self._pieces.extendleft(rest)
                self.checked = min(read, end)
            if self._pieces:
                self.due = self._pieces[0][0]
            else:
                self.checked = self.due = sys.maxsize
                self._sequences = []

    def _between(self, start: int, end: int) -> list[tuple[Any, ...]]:
        return [each[start:end] for each in self._sequences]


def _changed(name: str) -> BadInput:
    what = f"{name!r}, which the input of map uses," if name else "the input of map"
    return BadInput(
        f"{what} changed before all of the input had been read",
        hint="give map a list of items that stay as they are, or buffersize=N to read them late",
    )
