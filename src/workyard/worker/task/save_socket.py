"""How a command saves its checkpoint: it connects to its slot, which answers with a dot or with an error."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator

from workyard.model.errors import WorkyardError

_SAVED = b"."


@contextlib.contextmanager
def _address(directory: bytes) -> Iterator[str]:
    """A socket's path may have only 107 bytes."""
    descriptor = os.open(directory, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/save"
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def listening(directory: bytes) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener, _address(directory) as address:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address)
        listener.bind(address)
        listener.listen()
        yield listener


def answer(listener: socket.socket, save: Callable[[], None]) -> None:
    with contextlib.suppress(OSError), listener.accept()[0] as connection:
        try:
            save()
        except WorkyardError as error:
            connection.sendall(str(error).encode(), socket.MSG_NOSIGNAL)
        else:
            connection.sendall(_SAVED, socket.MSG_NOSIGNAL)


def ask(directory: bytes) -> None:
    """Returns once the manager holds the checkpoint. Raises WorkyardError."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            with _address(directory) as address:
                connection.connect(address)
            said = connection.makefile("rb").read()
        except OSError as error:
            hint = "a function calls current_task().save_checkpoint()"
            raise WorkyardError(f"cannot reach the command's worker: {error.strerror}", hint) from None
    if said != _SAVED:
        raise WorkyardError(said.decode() or "the command's worker has gone")
