"""One `ssh` process with a gateway at its far end, and the calls that are on their way through it."""

import contextlib
import itertools
import os
import re
import select
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec

from workyard import __version__
from workyard.client.remote.address import SshAddress
from workyard.client.remote.protocol import GREETING, Call, Passed, Reply
from workyard.client.session.sender import bodies, reader
from workyard.model.errors import BadInput, Refused, Unreachable, WorkyardError, printable
from workyard.system.process_limit import start_thread
from workyard.wire.framing import frame

_OPTIONS = ("-Tx", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oServerAliveInterval=15")
# Ctrl-C reaches ssh too, which must live to carry the cancelling. Only in this session can it prompt.
_IGNORING_CTRL_C = ("sh", "-c", 'trap "" INT; exec "$@"', "workyard")
# Many accounts set PATH only in a login shell, and ssh starts none for a command.
_FIND = 'command -v "$0" >/dev/null || exec bash -lc "$1" "$0"; eval "$1"'
_START = '"$0" gateway || { s=$?; "$0" --version 2>&-; exit $s; }'
_SSH_FAILED, _NOT_FOUND = 255, (126, 127)
_REFUSALS = re.compile("Permission denied|Too many authentication failures|Host key verification failed")
_QUIET_S = 3.0
_LONGEST_PAUSE_S = 30.0
_decode = msgspec.msgpack.Decoder(Reply | Passed).decode


class LinkLost(Unreachable):
    """The call may or may not have been carried out."""


def _command(address: SshAddress) -> list[str]:
    try:
        ssh = shlex.split(os.environ.get("WORKYARD_SSH", "")) or ["ssh"]
    except ValueError as error:
        raise BadInput(f"WORKYARD_SSH is not a command: {error}") from None
    if not shutil.which(ssh[0]):
        raise Refused(f"there is no program {ssh[0]!r} here", hint="install OpenSSH, or mend WORKYARD_SSH")
    home = "~/" * address.program.startswith("~/")
    program = home + shlex.quote(address.program.removeprefix(home))
    remote = f"sh -c {shlex.quote(_FIND)} {program} {shlex.quote(_START)}"
    port = ["-p", address.port] if address.port else []
    return [*_IGNORING_CTRL_C, *ssh, *_OPTIONS, *port, "--", address.host, remote]


class Link:
    """Raises Unreachable or Refused. It waits as long as ssh does, as for a password, or until `give_up`."""

    def __init__(self, address: SshAddress, give_up: threading.Event | None = None) -> None:
        self.address = address
        self.lost: Future[None] = Future()
        self.on_passed: Callable[[Passed], object] = lambda _: None
        """Called on the thread that reads, so it must not wait for a reply."""
        self._tokens = itertools.count()
        self._calls: dict[int, tuple[Future[Any], Any]] = {}
        self._sending = threading.Lock()
        command = _command(address)
        self._socket, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile() as errors:
            self._ssh = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors
            )
            theirs.close()
            try:
                self._await_greeting(errors.fileno(), give_up or threading.Event())
                start_thread(self._read, "workyard-ssh")
            except BaseException:
                self.close()
                self._socket.close()
                raise

    @classmethod
    def again(cls, address: SshAddress, say: Callable[[str], None], give_up: threading.Event) -> "Link":
        """Keep trying. A refused login ends that, since many of them would get the account locked."""
        say(f"lost the connection to {address.host}, where the run goes on; trying again")
        pause_s = 0.1
        while not give_up.wait(pause_s):
            with contextlib.suppress(Unreachable):
                link = cls(address, give_up)
                say(f"connected to {address.host} again")
                return link
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        raise WorkyardError("the session is closed")

    def start(
        self, method: str, *arguments: object, returns: Any = Any, in_order: bool = True
    ) -> Future[Any]:
        reply: Future[Any] = Future()
        self._calls[token := next(self._tokens)] = reply, returns
        self.send(Call(token, method, msgspec.Raw(msgspec.msgpack.encode(arguments)), in_order))
        if self.lost.done():
            self._abandon_calls()
        return reply

    def call(self, method: str, *arguments: object, returns: Any = Any) -> Any:
        return self.start(method, *arguments, returns=returns, in_order=False).result()

    def send(self, message: Call | Passed) -> None:
        # The thread that reads sees a failure too.
        with self._sending, contextlib.suppress(OSError):
            self._socket.sendall(frame(message), socket.MSG_NOSIGNAL)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._ssh.terminate()
        self._ssh.wait()

    def _await_greeting(self, errors: int, give_up: threading.Event) -> None:
        printed, shown, quiet_until = b"", 0, time.monotonic() + _QUIET_S
        while not (found := re.search(rb"workyard gateway (.*)\n", printed)):
            if give_up.is_set():
                raise WorkyardError("the session is closed")
            if select.select([self._socket], [], [], 0.2)[0]:
                if not (more := self._socket.recv(1 << 16)):
                    raise self._failure(printed, os.pread(errors, 1 << 20, 0).decode(errors="replace"))
                printed = printed[-1000:] + more
            elif time.monotonic() > quiet_until and (said := os.pread(errors, 1 << 16, shown)):
                # It may be waiting for the user, as in "approve this login on your phone".
                shown += len(said)
                print(printable(said.decode(errors="replace").replace("\r", "")), end="", file=sys.stderr)
        if found[0] != GREETING:
            raise self._other_version(found[1])

    def _failure(self, printed: bytes, errors: str) -> WorkyardError:
        host, status = self.address.host, self._ssh.wait()
        lines = [printable(line.strip()) for line in errors.splitlines() if line.strip()]
        reason = lines[-1] if lines else f"exit status {status}"
        if status == _SSH_FAILED or status < 0:
            kind = Refused if _REFUSALS.search(errors) else Unreachable
            return kind(f"cannot log in to {host}: {reason}", hint=f"see that `ssh {host}` works")
        if status in _NOT_FOUND:
            return Refused(
                f"{host} has no program {self.address.program!r}",
                hint=f"install Workyard there, or say where it is: ssh://{host}/NAME?workyard=PATH",
            )
        if status == 2 and (version := re.search(rb"workyard (\S+)\n", printed)):
            return self._other_version(version[1])
        return Refused(f"{self.address.program} did not start on {host}: {reason}")

    def _other_version(self, theirs: bytes) -> Refused:
        return Refused(
            f"{self.address.host} has Workyard {printable(theirs.decode(errors='replace'))}, which does not "
            f"work with the {__version__} here",
            hint="install the same release on both sides",
        )

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError), reader(self._socket) as stream:
                for body in bodies(stream):
                    if isinstance(message := _decode(body), Passed):
                        self.on_passed(message)
                        continue
                    value = msgspec.msgpack.decode(
                        message.value, type=Any if message.error else self._calls[message.token][1]
                    )
                    reply, _ = self._calls.pop(message.token)
                    if message.error:
                        reply.set_exception(message.error.error())
                    else:
                        reply.set_result(value)
        finally:
            self.close()
            with self._sending:
                self._socket.close()
            self.lost.set_result(None)
            self._abandon_calls()

    def _abandon_calls(self) -> None:
        with contextlib.suppress(KeyError):
            while True:
                _, (reply, _) = self._calls.popitem()
                reply.set_exception(LinkLost(f"lost the connection to {self.address.host}"))
