"""Keeping the workers of one host off each other's CPUs and items."""

import socket


class Claims:
    """Only one process on a host can bind an abstract name, and it is free again when that one dies."""

    def __init__(self) -> None:
        self._sockets: dict[str, socket.socket] = {}

    def take(self, name: str) -> bool:
        """False if another worker has it."""
        if name not in self._sockets:
            claim = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            try:
                claim.bind(f"\0workyard-{name}")
            except OSError:
                claim.close()
                return False
            self._sockets[name] = claim
        return True

    def is_taken(self, name: str) -> bool:
        """By any worker. Unlike a trial `take`, asking cannot make another worker's `take` fail."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            return not probe.connect_ex(f"\0workyard-{name}")

    def release(self, name: str) -> None:
        if claim := self._sockets.pop(name, None):
            claim.close()
