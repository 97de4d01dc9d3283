"""The manager and workers that a workflow runs on."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from workyard.client.launch import module_command, unasked_cores
from workyard.client.session.session import Session
from workyard.flow.options import Options, Pool
from workyard.model.policy import Policy
from workyard.model.settings import ManagerSettings, check_name
from workyard.system.atomic_write import write_whole
from workyard.wire.messages import Progress
from workyard.wire.requests import Announce


def _settings(options: Options, resume: bool) -> ManagerSettings:
    pool = None if options.dry_run else options.pool
    # Names are shared by all of a user's runs, and many workflows have the same file name.
    name = (
        (pool.manager_settings.name or f"{options.run_name[:80]}-{os.getpid()}") if pool else options.run_name
    )
    return replace(
        pool.manager_settings if pool else ManagerSettings(),
        name=check_name(name),
        private=pool is None,
        admit=not (pool and pool.admit),
        directory=os.fsencode(options.directory),
        resume=resume,
        dry_run=options.dry_run,
        policy=Policy(
            on_failures="halt" if options.halt_doomed else "continue",
            fast_abort=options.fast_abort,
            max_running=options.max_running,
        ),
    )


def _worker_flags(options: Options, feature: str) -> list[str]:
    sizes = {"--memory": options.local_memory_mb, "--disk": options.local_disk_mb}
    flags = [f"{flag}={size}" for flag, size in sizes.items() if size]
    return [*flags, "--feature", feature, *["--exclusive"] * bool(options.pool)]


@contextmanager
def open_session(
    options: Options,
    *,
    resume: bool,
    local_feature: str,
    on_notice: Callable[[str], None],
    on_progress: Callable[[Progress], None] | None,
) -> Iterator[Session]:
    """With a `local_feature`, a worker that has it is started on this machine."""
    pool = options.pool or Pool()
    wants_worker = bool(local_feature) and not options.dry_run
    flags = _worker_flags(options, local_feature)
    with ExitStack() as stack:
        session = Session(
            pool.served or _settings(options, resume),
            resume=resume,
            local_cores=(options.local_cores or "auto") if wants_worker else None,
            worker_flags=flags,
            catalog=pool.catalog,
            on_notice=on_notice,
            on_resumed=lambda _: None,  # A workflow's report has its own tally.
            on_progress=on_progress,
        )
        stack.enter_context(session)
        if pool.served and wants_worker:
            cores = options.local_cores or unasked_cores(on_notice)
            flags += [f"--cores={cores}"] * bool(cores) + [f"--catalog={pool.catalog}"] * bool(pool.catalog)
            # It leaves when its standard input is closed.
            command = module_command("workyard", "worker", pool.served, "--local", *flags)
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True))
        if options.pool and not options.dry_run:
            _open_to_workers(session, pool)
            if pool.factory:
                pool.factory.start(session.run, session.workers_failed)
                stack.callback(pool.factory.stop)
        yield session


def _open_to_workers(session: Session, pool: Pool) -> None:
    if pool.priority:
        session.set(Announce(priority=pool.priority))
    if pool.admit:
        session.set(pool.admit)
    if pool.port_file:
        write_whole(Path(pool.port_file), b"%d\n" % session.run.port)
