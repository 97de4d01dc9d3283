"""The factory's connection to one Workyard manager, which may come, go and come back."""

from collections.abc import Callable
from typing import Any, Protocol

from workyard.auth.tickets import issue_ticket
from workyard.catalog import registry
from workyard.client.session.connection import Connection, Target
from workyard.factory.planner import Workload
from workyard.factory.script import Launch
from workyard.factory.view import ManagerView, view_of
from workyard.model.errors import Unreachable
from workyard.model.status import FactoryStatus, RunInfo, Snapshot
from workyard.model.steering import Drain, FailUnfit
from workyard.wire.requests import GetStatus, Query, ReportFactory


class DemandSource(Protocol):
    """Where demand comes from."""

    name: str

    def exchange(self, report: FactoryStatus | None) -> ManagerView | None:
        """Tell the manager, and hear from it. None if there is no manager just now."""

    def launch(self) -> Launch: ...

    def drain(self, worker: str) -> None: ...

    def close(self) -> None: ...


def ticket_for(run: RunInfo) -> str:
    """It holds the addresses too, so a node needs neither our home directory nor a catalog."""
    hosts = ["127.0.0.1"] if run.private else run.addresses or [run.host]
    return issue_ticket(run.name, [(host, run.port) for host in hosts]).text()


def follow(run: RunInfo) -> Callable[[], RunInfo]:
    """A manager that was restarted may have another port."""
    return lambda: next((each for each in registry.managers() if each.run == run.run), run)


class ManagerLink:
    def __init__(
        self, name: str, locate: Callable[[], Target] | None = None, catalog: str | None = None
    ) -> None:
        self.name = name
        self._locate = locate or (lambda: name)
        self._catalog = catalog
        self._connection: Connection | None = None
        self._launch = Launch(())
        self.run: RunInfo | None = None

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def exchange(self, report: FactoryStatus | None) -> ManagerView | None:
        snapshot = self._ask(ReportFactory(report) if report else GetStatus(), Snapshot)
        return snapshot and view_of(snapshot)

    def launch(self) -> Launch:
        return self._launch

    def drain(self, worker: str) -> None:
        self._ask(Drain(worker), int)

    def fail_unfit(self, workload: Workload, message: str) -> None:
        least = workload.least or workload.size
        self._ask(FailUnfit(workload.category, least, tuple(workload.features), message, workload.nodes), int)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _ask(self, query: Query, expected: Any) -> Any:
        try:
            if self._connection is None:
                self._connection = Connection(self._locate(), catalog=self._catalog)
                self.run = self._connection.run
                self._launch = Launch.by_ticket(self.run.name, ticket_for(self.run))
            return self._connection.ask(query, expected)
        except Unreachable:
            self.close()
            return None
