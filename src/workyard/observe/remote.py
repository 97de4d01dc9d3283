"""Watch a run on another machine. Its journal is read there, and only what is shown travels."""

import functools
import threading
import time
import typing
from typing import Any, TypeVar

import msgspec

from workyard.client.remote.address import SshAddress
from workyard.client.remote.gateway import Gateway, call_with
from workyard.client.remote.link import Link, LinkLost
from workyard.model.errors import Refused, WorkyardError
from workyard.model.places import is_ssh
from workyard.observe import remote_outputs
from workyard.observe.dashboard.board import Board
from workyard.observe.runs import open_run
from workyard.observe.watch import RunWatch

Viewer = TypeVar("Viewer", Board, RunWatch)
_REDIAL_S = 5.0


def open_viewer(kind: type[Viewer], name: str | None, catalog: str | None) -> Viewer:
    """For an ssh address, an object with the same public methods, which are carried out on that host."""
    if name and is_ssh(name):
        return typing.cast(Viewer, _RemoteViewer(kind, SshAddress.parse(name), catalog))
    if issubclass(kind, Board):
        return Board(name, catalog)
    run = open_run(name, catalog)
    run.snapshot(workers=False)
    return RunWatch(run)


class ViewingGateway(Gateway):
    describe_run = staticmethod(remote_outputs.describe_run)
    succeeded = staticmethod(remote_outputs.succeeded)

    def open_viewer(self, kind: str, name: str | None, catalog: str | None) -> None:
        self._viewer = open_viewer(Board if kind == Board.__name__ else RunWatch, name, catalog)  # type: ignore[type-var]

    def view(self, method: str, arguments: msgspec.Raw) -> object:
        return call_with(getattr(self._viewer, method), arguments)


class _RemoteViewer:
    def __init__(self, kind: type, address: SshAddress, catalog: str | None) -> None:
        self._kind, self._address, self._catalog = kind, address, catalog
        self._lock = threading.Lock()
        self._error: WorkyardError | None = None
        self._failed_at = -_REDIAL_S
        self._link = self._open()

    def __getattr__(self, method: str) -> Any:
        return functools.partial(
            self._call, method, typing.get_type_hints(getattr(self._kind, method))["return"]
        )

    def _call(self, method: str, returns: Any, *arguments: object) -> Any:
        try:
            return self._live_link().call("view", method, arguments, returns=returns)
        except LinkLost:
            return self._live_link().call("view", method, arguments, returns=returns)

    def _live_link(self) -> Link:
        with self._lock:
            if self._link.lost.done():
                # Many refused logins would get the account locked.
                if self._error and (
                    isinstance(self._error, Refused) or time.monotonic() < self._failed_at + _REDIAL_S
                ):
                    raise self._error.with_traceback(None)
                try:
                    self._link = self._open()
                except WorkyardError as error:
                    self._error, self._failed_at = error, time.monotonic()
                    raise
            return self._link

    def _open(self) -> Link:
        link = Link(self._address)
        try:
            link.call("open_viewer", self._kind.__name__, self._address.name or None, self._catalog)
        except BaseException:
            link.close()
            raise
        return link
