"""What a certificate says: who holds it, and the host names that TLS checks it against."""

from typing import NamedTuple

MANAGER_HOST = "manager.workyard"
PASSWORD_HOST = "password.workyard"
"""What a worker calls the manager when its keys derive from a Work Queue password."""
WORKER_HOST = "worker.workyard"


class Peer(NamedTuple):
    role: str
    project: str = ""
    """For a ticket, the digest of the one name that it may join."""
    serial: int = 0
