"""A loopback link between workers and a run's current manager, which a test can stall or cut."""

import contextlib
import math
import socket
import threading
import time

from workyard.catalog import registry

_HOST = "127.0.0.2"
"""Another loopback address, so that the two ends do not see one host and copy files without the link."""


class Link:
    def __init__(self, name):
        self._name = name
        self._server = socket.create_server((_HOST, 0))
        self.address = f"{_HOST}:{self._server.getsockname()[1]}"
        self.stall_after = math.inf
        """A connection that has carried this many bytes one way carries no more until `resume`."""
        self.bytes_per_s = math.inf
        """For each connection and direction."""
        self.stalled = threading.Event()
        self._resumed = threading.Event()
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._server.accept()
                try:
                    port = next(run.port for run in registry.managers() if run.name == self._name)
                    far = socket.create_connection(("127.0.0.1", port), source_address=(_HOST, 0))
                except (StopIteration, OSError):
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        carried = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16 if self.bytes_per_s == math.inf else 4096):
                sink.sendall(data)
                time.sleep(len(data) / self.bytes_per_s)
                carried += len(data)
                if carried > self.stall_after:
                    self.stalled.set()
                    self._resumed.wait()
        _end(source, sink)

    def resume(self):
        self.stall_after = math.inf
        self._resumed.set()

    def cut(self):
        """End every connection. New ones get through."""
        _end(*self._sockets)

    def close(self):
        self.resume()
        _end(self._server, *self._sockets)
        for each in (self._server, *self._sockets):
            each.close()


def _end(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
