"""What a manager sends to a worker. `bytes(order)` encodes one, and `grammar()` reads them.

A cached name is opaque: it is a key, and never a path. Stock encodes it where it stores an object
and nowhere else, so a manager should choose names that need no encoding.
"""

import re

from msgspec import Struct

from workyard.model.errors import ProtocolError
from workyard.model.resources import Request
from workyard.system.trees import is_confined
from workyard.workqueue.wire import lines
from workyard.workqueue.wire.lines import LINE, Grammar, Piece, escape, length, line, number, unescape

CACHE = 1
WATCH = 16
"""These two are among a file's flags."""
COPROCESS = "wq_worker_coprocess:"
"""Comes before a coprocess's name in a task, and in the feature that offers it."""
_DEPTH_LIMIT = 1000
_TASK_LIMIT = 256 << 20


class Put(Struct, gc=False):
    """A file: a cached object, or an entry of the innermost open directory."""

    name: bytes
    size: int
    mode: int
    data: bytes | None = None

    def __bytes__(self) -> bytes:
        return line(b"put", escape(self.name), self.size, b"0%o" % self.mode) + (self.data or b"")


class OpenDirectory(Struct, gc=False):
    name: bytes

    def __bytes__(self) -> bytes:
        return line(b"dir", escape(self.name))


class Link(Struct, gc=False):
    name: bytes
    target: bytes

    def __bytes__(self) -> bytes:
        # Without the NUL, a stock worker appends stray bytes to the target.
        return line(b"symlink", escape(self.name), len(self.target) + 1) + self.target + b"\0"


class Produce(Struct, gc=False):
    """An object that the worker downloads, or makes with a command, when a task first needs it."""

    name: bytes
    source: bytes
    is_command: bool

    def __bytes__(self) -> bytes:
        verb = b"putcmd" if self.is_command else b"puturl"
        return line(verb, escape(self.source), escape(self.name), 0, b"777")


class File(Struct, gc=False):
    cached: bytes
    name: bytes
    flags: int = 0


class TaskBlock(Struct):
    id: int
    command: bytes = b""
    coprocess: bytes = b""
    category: bytes = b"default"
    request: Request = Request()
    end_time: int = 0
    wall_time: int = 0
    """A stock manager means seconds, and a stock worker reads microseconds."""
    env: list[bytes] = []
    inputs: list[File] = []
    directories: list[bytes] = []
    outputs: list[File] = []

    def __bytes__(self) -> bytes:
        parts = [b"task %d\ncmd %d\n" % (self.id, len(self.command)), self.command]
        if self.coprocess:
            parts += line(b"coprocess", len(self.coprocess)), self.coprocess
        parts.append(line(b"category", self.category))
        request = self.request
        numbers = (
            (b"cores", request.cores),
            (b"gpus", request.gpus),
            (b"memory", request.memory_mb),
            (b"disk", request.disk_mb),
            (b"end_time", self.end_time or None),
            (b"wall_time", self.wall_time or None),
        )
        parts += [b"%s %d\n" % (key, value) for key, value in numbers if value is not None]
        parts += [b"env %d\n%s\n" % (len(variable), variable) for variable in self.env]
        parts += [line(b"infile", file.cached, escape(file.name), file.flags) for file in self.inputs]
        parts += [line(b"dir", name) for name in self.directories]
        parts += [line(b"outfile", file.cached, escape(file.name), file.flags) for file in self.outputs]
        parts.append(b"end\n")
        return b"".join(parts)


class Get(Struct, gc=False):
    name: bytes

    def __bytes__(self) -> bytes:
        return line(b"get", self.name, 1)


class KillTask(Struct, gc=False):
    """Stop and forget a task, or all for -1. This is also the normal end of every task."""

    id: int

    def __bytes__(self) -> bytes:
        return b"kill %d\n" % self.id


class Unlink(Struct, gc=False):
    name: bytes

    def __bytes__(self) -> bytes:
        return line(b"unlink", self.name)


class FixedOrder(Struct, frozen=True, gc=False):
    """An order that is always the same line."""

    text: bytes

    def __bytes__(self) -> bytes:
        return self.text + b"\n"


CLOSE_DIRECTORY = FixedOrder(b"end")
SEND_RESULTS = FixedOrder(b"send_results -1")
CHECK = FixedOrder(b"check")
RELEASE = FixedOrder(b"release")
EXIT = FixedOrder(b"exit")

Order = Put | Piece | OpenDirectory | Link | Produce | TaskBlock | Get | KillTask | Unlink | FixedOrder


class WantsPassword(ProtocolError):
    """The manager began the password exchange with a worker that has none."""


def grammar() -> Grammar[None]:
    while True:
        text = yield LINE
        match text.split():
            case [b"task", task_id]:
                yield (yield from _task(length(task_id)))
            case [b"kill", task_id]:
                yield KillTask(number(task_id))
            case [b"send_results", _]:
                yield SEND_RESULTS
            case [b"get", name, _]:
                yield Get(name)
            case [b"unlink", name]:
                yield Unlink(name)
            case [b"put", name, size, mode]:
                yield from lines.with_body(Put(unescape(name), length(size), _mode(mode)))
            case [b"dir", name]:
                yield OpenDirectory(unescape(name))
                yield from _tree()
            case [b"puturl" | b"putcmd" as verb, source, name, _, _]:
                yield Produce(unescape(name), unescape(source), verb == b"putcmd")
            case [b"check" | b"release" | b"exit" as verb]:
                yield FixedOrder(verb)
            case [b"invalidate-file" | b"tlq", _]:
                pass
            case [b"auth", *_]:
                raise WantsPassword("the manager wants a password")
            case _:
                raise ProtocolError(f"unknown order {lines.show(text)}")


def _tree() -> Grammar[None]:
    depth = 1
    while depth:
        text = yield LINE
        match text.split():
            case [b"put", name, size, mode]:
                yield from lines.with_body(Put(_entry_name(name), length(size), _mode(mode)))
            case [b"symlink", name, size]:
                target = yield from lines.text(length(size))
                yield Link(_entry_name(name), target.partition(b"\0")[0])
            case [b"dir", name]:
                if (depth := depth + 1) > _DEPTH_LIMIT:
                    raise ProtocolError(f"directories are nested more than {_DEPTH_LIMIT:,} deep")
                yield OpenDirectory(_entry_name(name))
            case [b"end"]:
                depth -= 1
                yield CLOSE_DIRECTORY
            case _:
                raise ProtocolError(f"{lines.show(text)} cannot be part of a directory")


def _task(task_id: int) -> Grammar[TaskBlock]:
    task, numbers, size = TaskBlock(task_id), dict[bytes, int](), 0
    while size < _TASK_LIMIT:
        text = yield LINE
        size += len(text)
        match text.split():
            case [b"cores" | b"memory" | b"disk" | b"gpus" | b"end_time" | b"wall_time" as key, value]:
                numbers[key] = max(0, number(value))
            case [b"cmd", count]:
                task.command = yield from lines.text(length(count))
            case [b"coprocess", count]:
                task.coprocess = yield from lines.text(length(count))
            case [b"category", *words]:
                task.category = b" ".join(words)
            case [b"env", count]:
                task.env.append((yield from lines.text(length(count) + 1))[:-1])
                size += len(task.env[-1])
            case [b"infile", cached, name, flags]:
                task.inputs.append(File(cached, unescape(name), number(flags)))
            case [b"outfile", cached, name, flags]:
                task.outputs.append(File(cached, unescape(name), number(flags)))
            case [b"dir", _, *_]:
                task.directories.append(text.lstrip()[4:])
            case [b"end"]:
                task.request = Request(*map(numbers.get, (b"cores", b"memory", b"disk", b"gpus")))
                task.end_time, task.wall_time = numbers.get(b"end_time", 0), numbers.get(b"wall_time", 0)
                return task
            case _:
                raise ProtocolError(f"{lines.show(text)} cannot be part of a task")
    raise ProtocolError(f"a task's description is over {_TASK_LIMIT:,} bytes")


def _entry_name(word: bytes) -> bytes:
    if b"/" in (name := unescape(word)) or not is_confined(name):
        raise ProtocolError(f"the name {lines.show(name)} leaves its directory")
    return name


def _mode(word: bytes) -> int:
    if not re.fullmatch(rb"[0-7]{1,8}", word):
        raise ProtocolError(f"{lines.show(word)} is not a file mode")
    return int(word, 8) & 0o777
