"""From a manager's name to the addresses to try."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workyard.catalog import client, registry
from workyard.catalog.client import CatalogHost
from workyard.catalog.dialect import Record, interfaces_in, to_ascii
from workyard.model.errors import BadInput, Unreachable

MANAGER_TYPES = ("wq_master", "wq_manager")
MANAGERS = 'type=="wq_master" or type=="wq_manager"'


@dataclass(frozen=True)
class Found:
    """One manager. A catalog keeps finished managers for a while, so it may not answer."""

    name: str
    hosts: tuple[str, ...]
    port: int
    native: bool
    """It is Workyard's. Otherwise it speaks only the Work Queue protocol."""
    ssl: bool = False
    """Work Queue connections to it use TLS."""
    record: Record | None = None
    """Its catalog record, if it was found in a catalog."""

    @property
    def addresses(self) -> list[tuple[str, int]]:
        return [(host, self.port) for host in self.hosts]


async def find(
    name: str, catalogs: Sequence[CatalogHost] = (), *, regex: bool = False, connection_mode: str = ""
) -> list[Found]:
    """The managers called `name`: the user's own live ones first, then those in `catalogs`, newest first.

    With `regex`, `name` is a Work Queue pattern for the whole name, and the catalog's matches are shuffled
    to spread workers over them. Raises `Unreachable` only if nothing was found and no catalog answered.
    """
    matches = name_matcher(name, regex=regex)
    found = _registered(matches)
    if not catalogs or (found and not regex):
        return found
    try:
        records = await manager_records(catalogs, name, regex=regex)
    except Unreachable:
        if not found:
            raise
        return found
    known = {(to_ascii(manager.name), manager.port) for manager in found}
    listed = [from_record(record, connection_mode) for record in records]
    if regex:
        random.shuffle(listed)
    return found + [manager for manager in listed if manager and (manager.name, manager.port) not in known]


async def manager_records(
    catalogs: Sequence[CatalogHost],
    name: str,
    *,
    regex: bool = False,
    timeout_s: float = client.QUERY_TIMEOUT_S,
) -> list[Record]:
    """The catalog records of the managers called `name`, the most recently heard from first."""
    matches = name_matcher(name, regex=regex)
    records = [
        record
        for record in await client.fetch(catalogs, MANAGERS, timeout_s)
        if record.get("type") in MANAGER_TYPES
        and isinstance(record.get("project"), str)
        and matches(record["project"])
    ]
    return sorted(
        records, key=lambda record: (_integer(record, "lastheardfrom"), _integer(record, "starttime"))
    )[::-1]


def name_matcher(name: str, *, regex: bool) -> Callable[[str], bool]:
    """Names are compared as they are published, so that one beyond ASCII is found too."""
    wanted = to_ascii(name)
    if not regex:
        return lambda other: to_ascii(other) == wanted
    from workyard import jx

    try:
        # Work Queue adds the anchors without grouping, so `a|b` means `^a|b$`.
        pattern = jx.compile_pattern(f"^{wanted}$")
    except jx.JxError as error:
        raise BadInput(f"bad manager name: {error}") from None
    # A name such as `c++` is no pattern for itself, but whoever typed it means that manager.
    return lambda other: to_ascii(other) == wanted or bool(pattern.search(to_ascii(other)))


def _registered(matches: Callable[[str], bool]) -> list[Found]:
    return [
        Found(
            run.name, tuple(host for host, _ in registry.addresses(run)), run.port, True, run.stock == "tls"
        )
        for run in registry.managers()
        if run.name and not run.private and matches(run.name)
    ]


def from_record(record: Record, connection_mode: str = "") -> Found | None:
    """Where a catalog record says that its manager listens, if it says so at all."""
    mode = (
        connection_mode
        or record.get("manager_preferred_connection")
        or record.get("master_preferred_connection")
    )
    if mode == "by_hostname":
        candidates = [record.get("name")]
    elif mode == "by_apparent_ip":
        candidates = [record.get("address")]
    else:
        candidates = [entry["address"] for entry in interfaces_in(record.get("network_interfaces"))]
        candidates.append(record.get("address"))
    hosts = tuple(dict.fromkeys(host for host in candidates if host and isinstance(host, str)))
    port = _integer(record, "port")
    if not hosts or not 0 < port < 65536:
        return None
    return Found(
        str(record.get("project")), hosts, port, "workyard" in record, record.get("ssl") is True, record
    )


def _integer(record: Record, key: str) -> int:
    value = record.get(key)
    return value if isinstance(value, int) else 0
