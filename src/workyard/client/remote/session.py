"""A session with a manager that shares no file, variable or key with this program."""

import contextlib
import glob
import os
import threading
from collections.abc import Callable
from typing import Any

from workyard.blobs.publish import describe
from workyard.blobs.store import BlobStore
from workyard.client.remote.address import SshAddress
from workyard.client.remote.awaited_outputs import AwaitedOutputs
from workyard.client.remote.bridge import Bridge
from workyard.client.remote.downloads import Drafts, publish_outputs
from workyard.client.remote.link import Link, LinkLost
from workyard.client.remote.task_paths import TaskFiles
from workyard.client.session.handle import TaskHandle
from workyard.client.session.reconnect import Reconnector
from workyard.client.session.session import Session
from workyard.model.data import Named, Use
from workyard.model.errors import BadInput, Unreachable
from workyard.model.reports import detail_of
from workyard.model.result import Outcome, Result, failure, replace_stored
from workyard.model.task import Extra, Origin, Place, Spec
from workyard.model.units import show_path
from workyard.wire.messages import Open, Opened
from workyard.wire.requests import FindKey, Query

_MAY_YET_COME = Outcome.LOST, Outcome.OUTPUT_STORE


class RemoteSession(Session):
    def __init__(self, manager: str, **how: Any) -> None:
        self._address = SshAddress.parse(manager)
        if not self._address.name:
            raise BadInput(f"{manager} names no run", hint=f"workyard status {manager} lists them")
        if how.get("factory"):
            raise BadInput(
                "workers cannot be started from this end of ssh",
                hint=f"on {self._address.host}: workyard factory {self._address.name}",
            )
        if how.get("local_cores"):
            raise BadInput(
                "a worker on this machine cannot join a run over ssh",
                hint="leave out --local-cores",
            )
        super().__init__(manager, **how)

    @property
    def _awaited(self) -> AwaitedOutputs:
        return AwaitedOutputs(self.run.run)

    def _new_reconnector(self, manager: Any, greeting: Open, catalog: str | None) -> Reconnector:
        self._bridge = Bridge(self._is_awaited, self._is_wanted, self._publish, self._on_notice)
        self._ssh = _SshReconnector(self._address, self._bridge, greeting, catalog, self._on_notice)
        return self._ssh

    def _new_store(self, root: bytes) -> BlobStore:
        return self._bridge.transfers.store

    def origin(self, path: bytes | None = None) -> Origin:
        """No worker takes this for a directory that it sees, even if it has one with the same path."""
        return Origin(path or os.getcwdb(), "", 0, 0)

    def _publish(self, files: TaskFiles, drafts: Drafts, result: Result) -> list[str]:
        return publish_outputs(drafts)

    def _is_awaited(self, task_id: int) -> bool:
        return task_id in self.unfinished or task_id in self.followed

    def _is_wanted(self, task_id: int) -> bool:
        return task_id not in self._cancelled and not self._closing.is_set()

    def enter(self, handle: TaskHandle) -> None:
        if (task := handle.task) and task.extra:
            if not handle.spec.function:
                self._refuse_what_stays_here(handle.spec, task.extra)
            try:
                handle.task = self._bridge.paths.translate(handle.spec, task, task.extra)
            except OSError as error:
                self.unfinished[task.id], why = handle, f"cannot read the input {describe(error)}"
                self._deliver([failure(task.id, 0, Outcome.INPUT_MISSING, why)])
                return
            if task.extra.key is not None and (files := self._bridge.paths.unfinished.get(task.id)):
                self._awaited.add(files)
        super().enter(handle)

    def ask(self, query: Query, answer_type: Any = Any, timeout_s: float | None = None) -> Any:
        answer = super().ask(query, answer_type, timeout_s)
        if isinstance(query, FindKey) and (note := self._awaited.of_key(query.key)) and answer.id in note.ids:
            self._bridge.paths.unfinished.setdefault(answer.id, note.files(answer.id))
        return answer

    def detach(self) -> None:
        with self.delivering:
            for files in list(self._bridge.paths.unfinished.values()):
                if (extra := files.task.extra) and extra.key is None:
                    self._awaited.add(files)
        super().detach()

    def _refuse_what_stays_here(self, spec: Spec, extra: Extra) -> None:
        """Without a file or a variable that it names, a command may well succeed with a wrong answer."""
        assert spec.origin
        host = self._address.host
        for named in (Named(one) if isinstance(one, bytes) else one for one in extra.watched):
            path = named.path
            if named.use is Use.VARIABLE:
                if path in os.environb and path not in spec.env and path not in self._ssh.variables:
                    name = path.decode()
                    raise BadInput(
                        f"the command uses ${name}, which is set here and not on {host}",
                        hint=f"send it with --env {name}, or the option env=",
                    )
            elif spec.place is Place.ORIGIN and _is_under(named, spec.origin.path):
                raise BadInput(
                    f"the command names {show_path(os.path.relpath(path))}, which is here and not on {host}",
                    hint="declare its files with --input and --output, or inputs= and outputs=; "
                    "if it needs none, say --no-outputs or inputs=[]",
                )

    def _deliver(self, results: list[Result]) -> None:
        for result in [one for one in results if one.detail]:
            replace_stored(detail_of(result), self._bridge.transfers.store.while_held)
        with self.delivering:
            for result in results if (with_files := self._bridge.paths.unfinished) else ():
                if (files := with_files.pop(result.id, None)) and result.outcome not in _MAY_YET_COME:
                    self._awaited.remove(files)
            super()._deliver(results)


def _is_under(named: Named, directory: bytes) -> bool:
    """Whether it is a file that exists there."""
    if not named.path.startswith(directory + b"/"):
        return False
    return bool(glob.glob(named.path)) if named.use is Use.PATTERN else os.path.exists(named.path)


class _SshReconnector(Reconnector):
    """A link outlasts its manager, so a manager's restart asks for no second password."""

    def __init__(
        self,
        address: SshAddress,
        bridge: Bridge,
        greeting: Open,
        catalog: str | None,
        say: Callable[[str], None],
    ) -> None:
        super().__init__(address.text, greeting, catalog, say)
        self.variables: set[bytes] = set()
        """The names of those that a login there has, such as HOME."""
        self._address, self._bridge = address, bridge
        self._ssh: Link | None = None
        self._closing: threading.Event | None = None

    def reopen(self, closing: threading.Event) -> Opened:
        self._closing = closing
        if self._ssh and self._ssh.lost.done():
            self.link.close()
            with contextlib.suppress(Unreachable):
                self._connect()
                return self._greet()
        return super().reopen(closing)

    def release(self) -> None:
        super().release()
        self._end()

    def _end(self) -> None:
        if self._ssh:
            self._ssh.close()
        self._bridge.close()

    def _connect(self) -> None:
        address = self._address
        if not self._ssh:
            self._ssh = Link(address)
        elif self._closing and self._ssh.lost.done():
            self._ssh = Link.again(address, self._say, self._closing)
        try:
            self._greeting.name, variables = self._ssh.call(
                "dial", address.name, self._catalog, self._fallback
            )
        except BaseException as error:
            if not self._closing:
                self._end()
            if isinstance(error, Unreachable) and not isinstance(error, LinkLost):
                listed = address.text.replace(f"/{address.name}", "")
                raise Unreachable(
                    f"on {address.host}, {error.args[0]}", f"workyard status {listed}"
                ) from None
            raise
        self.variables, self.link = set(variables), self._bridge.join(self._ssh)
