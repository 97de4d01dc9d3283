"""No system at all, with the methods of those in `movers.py`. It marks the limit for any of them.

Nothing is scheduled, checked or journaled. With `secure`, a large file or array crosses a socket each way
under AES-GCM, without TLS's records. Otherwise a large input is copied, so that the task cannot change it,
its output is renamed, and an array is not moved at all. Small files are copied each way, on every core.
"""

import multiprocessing
import os
import socket
import tempfile
from contextlib import contextmanager

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_PIECE_BYTES = 1 << 18
_BLOCK_BYTES = 16
_ENVIRONMENT = dict(os.environb)


def _pieces_of(path):
    buffer = memoryview(bytearray(_PIECE_BYTES))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            yield buffer[:size]


def _over_socket(pieces):
    """The same bytes, from another process. Each piece lasts until the next."""
    cipher = Cipher(algorithms.AES(os.urandom(16)), modes.GCM(os.urandom(12)))
    sealed, plain = (memoryview(bytearray(_PIECE_BYTES + _BLOCK_BYTES)) for _ in range(2))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if not (sender := os.fork()):
            connection, encrypt = listener.accept()[0], cipher.encryptor().update_into
            for piece in pieces:
                connection.sendall(sealed[: encrypt(piece, sealed)])
            os._exit(0)
        connection, decrypt = socket.create_connection(listener.getsockname()), cipher.decryptor().update_into
    with connection:
        while size := connection.recv_into(sealed, _PIECE_BYTES, socket.MSG_WAITALL):
            yield plain[: decrypt(sealed[:size], plain)]
    os.waitpid(sender, 0)


def _send_file(source, target):
    with open(target, "xb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, os.path.getsize(source))
        file.writelines(_over_socket(_pieces_of(source)))


def _send_array(array):
    import numpy

    arrived, done = numpy.empty_like(array), 0
    source, target = memoryview(array).cast("B"), memoryview(arrived).cast("B")
    for piece in _over_socket(source[at : at + _PIECE_BYTES] for at in range(0, len(source), _PIECE_BYTES)):
        target[done : (done := done + len(piece))] = piece
    return arrived


def _copy_large(source, target):
    with open(source, "rb") as old, open(target, "xb") as new:
        os.posix_fallocate(new.fileno(), 0, size := os.path.getsize(source))
        os.sendfile(new.fileno(), old.fileno(), 0, size)


def _copy_small(source, target):
    old, new = os.open(source, os.O_RDONLY), os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.write(new, os.read(old, 1 << 15))
    os.close(old), os.close(new)


def _run(line, given, made, carry_in, carry_out, sandbox):
    program, *names = line.split()
    source, target = (f"{sandbox}/{name}" for name in names)
    carry_in(given, source)
    os.waitpid(os.posix_spawnp(program, [program, source, target], _ENVIRONMENT), 0)
    carry_out(target, made)


def _run_in_turn(jobs):
    sandbox = tempfile.mkdtemp(dir=".")
    for job in jobs:
        _run(*job, _copy_small, _copy_small, sandbox)
        os.unlink(f"{sandbox}/out")


class BareMover:
    def __init__(self, pool, cores, secure):
        self._pool, self._cores, self._secure = pool, cores, secure

    def run(self, jobs):
        if len(jobs) > 1:
            self._pool.map(_run_in_turn, [jobs[core :: self._cores] for core in range(self._cores)])
            return
        if os.path.isdir(jobs[0][1]):
            ways = self._copy_directory, self._copy_directory
        else:
            ways = (_send_file, _send_file) if self._secure else (_copy_large, os.rename)
        _run(*jobs[0], *ways, tempfile.mkdtemp(dir="."))

    def call(self, function, value):
        return _send_array(function(_send_array(value))) if self._secure else function(value)

    def _copy_directory(self, source, target):
        os.mkdir(target)
        self._pool.starmap(_copy_small, [(f"{source}/{it}", f"{target}/{it}") for it in os.listdir(source)])


@contextmanager
def start(trial, secure):
    with multiprocessing.get_context("fork").Pool(trial.cores) as pool:
        yield BareMover(pool, trial.cores, secure)
