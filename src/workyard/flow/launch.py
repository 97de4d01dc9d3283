"""The manager and workers that a workflow runs on."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from workyard.client.session.session import Session
from workyard.flow.options import FlowOptions, RemoteWorkers
from workyard.model.errors import BadInput
from workyard.model.places import is_ssh
from workyard.model.policy import Policy
from workyard.model.settings import ManagerSettings, check_name
from workyard.system.atomic_write import write_whole
from workyard.wire.messages import Progress
from workyard.wire.requests import Announce


def _settings(options: FlowOptions, resume: bool) -> ManagerSettings:
    pool = None if options.dry_run else options.pool
    # Names are shared by all of a user's runs, and many workflows have the same file name.
    name = (
        (pool.manager_settings.name or f"{options.run_name[:80]}-{os.getpid()}") if pool else options.run_name
    )
    return replace(
        pool.manager_settings if pool else ManagerSettings(),
        name=check_name(name),
        private=pool is None,
        directory=os.fsencode(options.directory),
        resume=resume,
        dry_run=options.dry_run,
        policy=Policy(
            on_failures="halt" if options.halt_doomed else "continue",
            fast_abort=options.fast_abort,
            max_running=options.max_running,
            pool_resources=options.pool_resources,
        ),
    )


def _worker_flags(options: FlowOptions, feature: str) -> list[str]:
    values = {
        "--memory": options.local_memory_mb,
        "--disk": options.local_disk_mb,
        "--catalog": options.pool and options.pool.served and options.pool.catalog,
    }
    flags = [f"{flag}={value}" for flag, value in values.items() if value]
    return [*flags, *options.local_resources, "--feature", feature, *["--exclusive"] * bool(options.pool)]


@contextmanager
def open_session(
    options: FlowOptions,
    *,
    resume: bool,
    local_feature: str,
    on_notice: Callable[[str], None],
    on_progress: Callable[[Progress], None] | None,
) -> Iterator[Session]:
    """With a `local_feature`, a worker that has it is started on this machine."""
    pool, is_real = options.pool or RemoteWorkers(), not options.dry_run
    kind: type[Session] = Session
    if is_ssh(pool.served):
        from workyard.flow.over_ssh import RemoteFlowSession

        kind = RemoteFlowSession
        if local_feature or pool.in_place:
            raise BadInput(
                "LOCAL rules, sub-workflows and --in-place need this directory, which is not seen over ssh",
                hint="do without them, or run the workflow on the cluster",
            )
    with kind(
        pool.served or _settings(options, resume),
        resume=resume,
        local_cores=(options.local_cores or "auto") if local_feature and is_real else None,
        worker_flags=_worker_flags(options, local_feature),
        factory=pool.factory if is_real else None,
        admit=pool.admit if is_real else None,
        catalog=pool.catalog,
        on_notice=on_notice,
        on_resumed=lambda _: None,  # A workflow's report has its own tally.
        on_progress=on_progress,
        on_records=options.on_records,
    ) as session:
        if pool.priority and is_real:
            session.set(Announce(priority=pool.priority))
        if pool.port_file and is_real:
            write_whole(Path(pool.port_file), b"%d\n" % session.run.port)
        yield session
