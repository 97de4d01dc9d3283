"""What can be chosen about a catalog server, with the defaults."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workyard.catalog.client import CatalogHost


@dataclass(frozen=True)
class CatalogSettings:
    history_dir: Path
    name: str = field(default_factory=socket.gethostname)
    lifetime_s: float = 1800.0
    keep_s: float = 30 * 86400.0
    keep_mb: int = 1024
    max_records: int = 100_000
    query_timeout_s: float = 60.0
    upstream: Sequence[CatalogHost] = ()
    upstream_interval_s: float = 300.0
    update_log: Path | None = None
