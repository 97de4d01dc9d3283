"""How to run a workflow: what `workyard flow` and `makeflow` both turn their flags into."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from workyard.flow.rules import Format
from workyard.flow.wrappers import Wrapping
from workyard.model import settings as model
from workyard.model.records import Record
from workyard.model.resources import Request, Resources
from workyard.wire.requests import Admit


class RemoteWorkers(Struct, kw_only=True):
    """Workers on other machines, for the rules that are not local."""

    manager_settings: model.ManagerSettings = field(default_factory=model.ManagerSettings)
    """The name and addresses of the manager that is started for them."""
    admit: Admit | None = None
    served: str = ""
    """A running manager to use, instead of starting one."""
    factory: Any = None
    catalog: str | None = None
    port_file: str = ""
    priority: int = 0
    shared: tuple[str, ...] = ()
    """Directories that every worker sees at the same path."""
    in_place: bool = False
    """Whether rules run in this directory, through a shared filesystem, and not in sandboxes."""
    whole_worker: bool = False
    """Whether a rule that states no resources takes a whole worker, as under Work Queue."""
    send_environment: bool = False


class StorageOptions(Struct, kw_only=True):
    """When intermediate files are deleted: see `flow.storage`."""

    limit_bytes: int = 0
    on_demand: bool = False
    """Only while the working directory has too many files, or its disk too little room."""
    most_files: int | None = None
    least_free_bytes: int = 0


class FlowOptions(Struct, kw_only=True):
    path: str
    format: Format
    arguments: dict[str, Any] = {}
    targets: list[str] = []
    """The files to make. If there are none, every rule is wanted."""
    pool: RemoteWorkers | None = None
    wrapping: Wrapping = field(default_factory=Wrapping)
    defaults: Request = Request()
    """Resources for the rules that state none."""
    local_cores: int | None = None
    local_memory_mb: int | None = None
    local_disk_mb: int | None = None
    local_resources: list[str] = []
    """As flags for the worker."""
    pool_resources: Resources = Resources()
    pin: bool = False
    max_running: int | None = None
    grace_s: float | None = None
    checkpoint: bool = False
    retries: int = 0
    halt_doomed: bool = True
    fast_abort: float = 0.0
    output_wait_s: float | None = None
    check_sources: bool = True
    refuse_empty_outputs: bool = False
    keep_failed_outputs: bool = True
    force: bool = False
    """Delete even those files of an output directory that may be the user's."""
    sandbox: bool = False
    """Run even local rules in a directory that holds only their inputs."""
    link_inputs: bool = False
    """Link large inputs into the sandboxes of workers that see them."""
    link_writable: bool = False
    """Even those that a rule could change."""
    storage: StorageOptions | None = None
    on_records: Callable[[list[Record]], None] | None = None
    """Hears of each rule's task and each worker, for a debug log."""
    resume: bool = True
    trusts_log: bool = False
    """The rules that stock's log shows as finished had the commands that they have now."""
    dry_run: bool = False
    quiet: bool = False
    on_submitted: Callable[[Any], None] | None = None
    """Called with the session, the first time that no more rules can be submitted."""
    log: str = ""
    """Stock's log, if not FILE.makeflowlog."""
    shell: str = ""
    pipefail: bool = True
    as_stock: bool = False
    """Print stock's lines, keep its log, and start afresh once that log is deleted."""
    depth: int = 0
    """How many workflows this one is inside."""

    @property
    def log_path(self) -> str:
        return self.log or f"{self.path}.makeflowlog"

    @property
    def run_name(self) -> str:
        """After the file, so that a workflow resumes wherever its rules ran before.

        Several rules may run one sub-workflow at once, with different arguments, so those count there.
        """
        whole = os.path.relpath(self.path) + (repr(self.arguments) if self.depth else "") + self.log
        name = re.sub(r"[^A-Za-z0-9_.+-]", "_", os.path.basename(self.path)).lstrip(".+-")[:80] or "flow"
        return name if name == whole else f"{name}-{hashlib.sha256(os.fsencode(whole)).hexdigest()[:8]}"

    @property
    def directory(self) -> Path:
        return Path(model.RUNS, self.run_name).absolute()

    @property
    def made_in(self) -> bytes:
        return os.fsencode(self.directory / "made")
