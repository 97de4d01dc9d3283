"""What comes to a manager's port. `bytes(report)` encodes one, and `grammar()` reads them."""

import re
from enum import IntEnum
from typing import Any, cast

from msgspec import Struct

from workyard.model.data import INLINE_LIMIT
from workyard.model.errors import ProtocolError
from workyard.workqueue.wire import lines
from workyard.workqueue.wire.lines import LINE, Grammar, Piece, escape, length, line, number, unescape


class ResultCode(IntEnum):
    """The result codes that a worker sends. Death by a signal is SUCCESS, with the signal as exit code."""

    SUCCESS = 0
    INPUT_MISSING = 1
    RESOURCE_EXHAUSTION = 16
    END_TIME = 24
    UNKNOWN = 32
    FORSAKEN = 40
    MAX_WALL_TIME = 56
    DISK_FULL = 64


class Hello(Struct, gc=False):
    protocol: int
    host: bytes
    os: bytes
    arch: bytes
    release: bytes

    def __bytes__(self) -> bytes:
        return line(b"workqueue", self.protocol, self.host, self.os, self.arch, self.release)


class Info(Struct, gc=False):
    key: bytes
    value: bytes

    def __bytes__(self) -> bytes:
        return line(b"info", self.key, self.value)


class Feature(Struct, gc=False):
    name: bytes

    def __bytes__(self) -> bytes:
        return line(b"feature", escape(self.name))


class Resource(Struct, gc=False):
    name: bytes
    total: int
    smallest: int
    largest: int

    def __bytes__(self) -> bytes:
        return line(b"resource", self.name, self.total, self.smallest, self.largest)


class Tag(Struct, gc=False):
    """The last task that the worker has been sent. A stock manager waits for one."""

    id: int

    def __bytes__(self) -> bytes:
        return line(b"resource tag", self.id)


class CacheUpdate(Struct, gc=False):
    name: bytes
    size: int
    took_us: int

    def __bytes__(self) -> bytes:
        return line(b"cache-update", self.name, self.size, self.took_us)


class CacheInvalid(Struct, gc=False):
    name: bytes
    reason: bytes

    def __bytes__(self) -> bytes:
        return line(b"cache-invalid", self.name, len(self.reason)) + self.reason


class TaskEnded(Struct, gc=False):
    """A task's result. The body is its stdout and stderr, merged."""

    id: int
    code: int
    exit_code: int
    run_us: int
    size: int
    data: bytes | None = None

    def __bytes__(self) -> bytes:
        head = b"result %d %d %d %d %d\n" % (self.code, self.exit_code, self.size, self.run_us, self.id)
        return head + (self.data or b"")


class Grown(Struct, gc=False):
    """More of a watched output, which is named as in the sandbox."""

    id: int
    name: bytes
    offset: int
    size: int
    data: bytes | None = None

    def __bytes__(self) -> bytes:
        return line(b"update", self.id, self.name, self.offset, self.size) + (self.data or b"")


class ListedDirectory(Struct, gc=False):
    """In a listing, a path is the name that was asked for, then what lies under it. It is not encoded."""

    path: bytes

    def __bytes__(self) -> bytes:
        return line(b"dir", self.path, 0)


class ListedFile(Struct, gc=False):
    path: bytes
    size: int
    data: bytes | None = None

    def __bytes__(self) -> bytes:
        return line(b"file", self.path, self.size) + (self.data or b"")


class ListedFiles(Struct, gc=False):
    """Small files that came right after another, as paths and contents."""

    files: list[tuple[bytes, bytes]]

    def __bytes__(self) -> bytes:
        return b"".join(bytes(ListedFile(path, len(data), data)) for path, data in self.files)


class Missing(Struct, gc=False):
    path: bytes
    errno: int

    def __bytes__(self) -> bytes:
        return line(b"missing", self.path, self.errno)


class FixedReport(Struct, frozen=True, gc=False):
    """A report that is always the same line."""

    text: bytes

    def __bytes__(self) -> bytes:
        return self.text + b"\n"


class StatusRequest(Struct, gc=False):
    """Sent in place of a greeting."""

    topic: bytes
    http: bool = False

    def __bytes__(self) -> bytes:
        return b"GET /%s HTTP/1.1\r\n\r\n" % self.topic if self.http else line(self.topic)


ALIVE = FixedReport(b"alive")
AVAILABLE_RESULTS = FixedReport(b"available_results")
ASK_NAME = FixedReport(b"name")
END = FixedReport(b"end")
"""Closes a batch of results, or a listing."""

Greeting = Hello | Info | Feature | Resource | Tag
Listed = ListedDirectory | ListedFile | ListedFiles | Missing
Report = (
    Greeting | Listed | CacheUpdate | CacheInvalid | TaskEnded | Grown | Piece | FixedReport | StatusRequest
)


class OffersPassword(ProtocolError):
    """The peer began the password exchange with a manager that has none."""


def _small_files(data: bytes, start: int) -> tuple[list[tuple[bytes, bytes]], int]:
    """Those of the plainest form. This takes a fifth of the time that the grammar does."""
    files, match = [], _PLAIN_FILE.match
    while (found := match(data, start)) and (size := int(found[2])) <= INLINE_LIMIT:
        if (end := found.end() + size) > len(data):
            break
        files.append((found[1], data[end - size : end]))
        start = end
    return files, start


_PLAIN_FILE = re.compile(rb"file (\S{1,4000}) (\d{1,5})\n")
_SMALL_FILES = lines.Scan(_small_files)


def grammar() -> Grammar[None]:
    while True:
        text = yield LINE
        match text.split():
            case [b"file", _, *_, size]:
                yield from lines.with_body(ListedFile(_path(text), length(size)))
                if files := (yield _SMALL_FILES):
                    yield ListedFiles(cast(Any, files))
            case [b"end" | b"available_results" | b"alive" | b"name" as verb]:
                yield FixedReport(verb)
            case [b"info", key, value, *more]:
                yield Info(key, b" ".join([value, *more]))
            case [b"result", code, exit_code, size, run_us, task_id]:
                ended = TaskEnded(
                    number(task_id), number(code), number(exit_code), number(run_us), length(size)
                )
                yield from lines.with_body(ended)
            case [b"dir", _, *_, _]:
                yield ListedDirectory(_path(text))
            case [b"missing", _, *_, errno]:
                yield Missing(_path(text), number(errno))
            case [b"update", task_id, _, *_, offset, size]:
                name = text.split(None, 2)[2].rsplit(None, 2)[0]
                yield from lines.with_body(Grown(number(task_id), name, length(offset), length(size)))
            case [b"cache-invalid", name, size]:
                yield CacheInvalid(name, (yield from lines.text(length(size))))
            case [b"GET", path, version] if version.startswith(b"HTTP/"):
                while (yield LINE):
                    pass
                yield StatusRequest(path.removeprefix(b"/"), http=True)
            case [b"tlq", *_]:
                pass
            case _:
                yield _rare(text)


def _rare(text: bytes) -> Report:
    match text.split():
        case [b"workqueue", protocol, host, system, arch, release]:
            return Hello(number(protocol), host, system, arch, release)
        case [b"feature", name]:
            return Feature(unescape(name))
        case [b"resource", b"tag", task_id]:
            return Tag(number(task_id))
        case [b"resource", name, total, smallest, largest]:
            return Resource(name, number(total), number(smallest), number(largest))
        case [b"cache-update", name, size, took_us]:
            return CacheUpdate(name, number(size), number(took_us))
        case [topic] if topic.endswith(b"_status"):
            return StatusRequest(topic)
        case [b"auth", *_]:
            raise OffersPassword("it has a password, and this manager has none")
    raise ProtocolError(f"unknown line {lines.show(text)}")


def _path(text: bytes) -> bytes:
    """What lies between the first and last words, spaces and all."""
    return text.split(None, 1)[1].rstrip().rpartition(b" ")[0]
