"""The far end of a link. It passes messages to and from a manager, and reads and writes files for the client.

It keeps nothing that matters, so a new one carries on where a lost one stopped. It has the rights of the
user who logged in, and no others.
"""

import contextlib
import functools
import os
import shutil
import socket
import stat
import subprocess
import sys
import threading
import typing
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path

import msgspec

from workyard.blobs import archive, publish
from workyard.blobs.digests import DigestCache
from workyard.client.remote.protocol import (
    GREETING,
    MANAGER,
    STDERR,
    STDOUT,
    Call,
    Passed,
    Reply,
    framed,
)
from workyard.client.session.ended_run import Fallback, reach
from workyard.client.session.sender import bodies, reader
from workyard.model.data import Blob, Data, TreeEntry
from workyard.model.errors import BadInput, WorkyardError
from workyard.system.atomic_write import write_whole
from workyard.system.process_limit import start_thread
from workyard.wire.framing import frame
from workyard.wire.messages import Problem

Listing = tuple[list[TreeEntry], dict[bytes, bytes]]
"""A file or directory, and by digest the paths of its blobs."""


class Gateway:
    """The client calls the public methods, other than `serve`, by name."""

    def __init__(self) -> None:
        self._out = open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(2, 1)
        self._sending = threading.Lock()
        self._manager: socket.socket | None = None
        self._input = os.pipe()
        self._command: subprocess.Popen[bytes] | None = None

    def serve(self) -> None:
        """Until the client has gone."""
        self._out.write(GREETING)
        self._out.flush()
        for message in map(msgspec.msgpack.Decoder(Call | Passed).decode, bodies(sys.stdin.buffer)):
            if isinstance(message, Passed):
                assert self._manager
                with contextlib.suppress(OSError):
                    self._manager.sendall(framed(message.data))
            elif message.in_order:
                self._answer(message)
            else:
                start_thread(functools.partial(self._answer, message))
        if self._command:
            self._command.terminate()

    def dial(self, name: str, catalog: str | None, fallback: Fallback) -> tuple[str, list[bytes]]:
        """The name to greet the manager with, and the names of this login's variables."""
        name, self._manager = reach(name, catalog, fallback)
        start_thread(functools.partial(self._pass_messages, self._manager))
        return name, list(os.environb)

    def run(self, words: list[bytes], columns: int, reads_input: bool) -> int:
        """Run a `workyard` command as this one was started, and pass on what it prints."""
        self._command = command = subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:-1], *words],
            stdin=self._input[0] if reads_input else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | ({"COLUMNS": str(columns)} if columns else {}),
        )
        errors = start_thread(functools.partial(self._pass_output, STDERR, command.stderr))
        self._pass_output(STDOUT, command.stdout)
        errors.join()
        return command.wait()

    def feed(self, data: bytes) -> None:
        """Add to that command's input, or with no data, end it."""
        if data:
            os.write(self._input[1], data)
        else:
            os.close(self._input[1])

    def sizes(self, directories: list[bytes]) -> dict[bytes, int]:
        """Of their files, by path. They are made if need be."""
        for directory in directories:
            os.makedirs(directory, 0o700, exist_ok=True)
        return {entry.path: entry.stat().st_size for one in directories for entry in os.scandir(one)}

    def exists(self, path: bytes) -> bool:
        return os.path.lexists(path)

    def write(self, part: bytes, offset: int, data: bytes) -> None:
        with open(os.open(part, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)

    def finish(self, part: bytes, digest: bytes, path: bytes) -> None:
        """Give what was written its name, if it is whole."""
        if archive.describe_file(part).digest != digest:
            os.unlink(part)
            raise BadInput("it changed after its task was submitted")
        os.rename(part, path)

    def place(self, path: bytes, entries: list[TreeEntry], blobs: bytes) -> None:
        """Build an input, unless it is there. `blobs` is a directory of files that are named by digest."""

        def find(blob: Blob) -> bytes:
            return b"%s/%s" % (blobs, blob.digest.hex().encode())

        def read(data: Data) -> bytes:
            return data if isinstance(data, bytes) else archive.read_small(find(data), data.size)

        def link(blob: Blob, target: bytes, mode: int) -> None:
            status = os.stat(find(blob))
            is_free = status.st_nlink == 1 or stat.S_IMODE(status.st_mode) == mode
            (os.link if is_free else shutil.copyfile)(find(blob), target)
            os.chmod(target, mode)

        if os.path.lexists(path):
            return
        draft = publish.new_draft(publish.resolve(path), b"", "input", 0)
        try:
            archive.unpack(archive.expand(entries, read), draft, link)
            os.rename(draft, path)
        except OSError:
            if not os.path.lexists(path):  # Another client may have been quicker.
                raise
        finally:
            publish.clear([draft])

    def listing(self, path: bytes, scratch: bytes, unless: bytes) -> Listing | None:
        """None if `unless` is the digest of its stamp."""
        if unless and DigestCache(scratch).stamp(path).digest == unless:
            return None
        paths = {}
        os.makedirs(scratch, 0o700, exist_ok=True)

        def describe(file: bytes) -> Blob:
            paths[(blob := archive.describe_file(file)).digest] = file
            return blob

        def keep(data: bytes) -> Blob:
            blob = Blob(archive.digest_of(data), len(data))
            paths[blob.digest] = b"%s/%s" % (scratch, blob.digest.hex().encode())
            write_whole(Path(os.fsdecode(paths[blob.digest])), data)
            return blob

        return archive.pack(path, keep, describe), paths

    def read(self, path: bytes, offset: int, size: int) -> bytes:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def delete(self, paths: list[bytes]) -> None:
        publish.clear(paths)

    def _answer(self, call: Call) -> None:
        value, problem = b"\xc0", None
        try:
            value = msgspec.msgpack.encode(call_with(getattr(self, call.method), call.arguments))
        except OSError as error:
            problem = Problem(publish.describe(error), kind="WorkyardError")
        except Exception as error:
            problem = Problem.of(error if isinstance(error, WorkyardError) else WorkyardError(repr(error)))
        self._send(Reply(call.token, msgspec.Raw(value), problem))

    def _pass_messages(self, manager: socket.socket) -> None:
        with contextlib.suppress(OSError), reader(manager) as stream:
            for body in bodies(stream):
                self._send(Passed(MANAGER, body))
        self._send(Passed(MANAGER, b""))

    def _pass_output(self, stream: int, pipe: object) -> None:
        assert isinstance(pipe, BufferedReader)
        while data := pipe.read1():
            self._send(Passed(stream, data))

    def _send(self, message: Reply | Passed) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._out.write(frame(message))
            self._out.flush()


def call_with(method: Callable[..., object], arguments: msgspec.Raw) -> object:
    """The arguments are decoded as the method's annotations say."""
    return method(*_decoder(method).decode(arguments))


@functools.cache
def _decoder(method: object) -> "msgspec.msgpack.Decoder[tuple[object, ...]]":
    kinds = tuple(kind for name, kind in typing.get_type_hints(method).items() if name != "return")
    return msgspec.msgpack.Decoder(tuple.__class_getitem__(kinds))
