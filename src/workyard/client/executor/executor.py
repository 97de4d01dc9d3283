"""`workyard.Executor`: how one starts, is steered, and ends."""

import functools
import os
import typing
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, NoReturn

from workyard.auth.password import read_password
from workyard.client.executor.earlier import EarlierResult, earlier_results
from workyard.client.executor.futures_table import FuturesTable, on_own_thread
from workyard.client.executor.shutdown import Shutdown, end_if_idle
from workyard.client.executor.view import View
from workyard.client.future import Future
from workyard.client.launch import WorkerSource
from workyard.client.submission.functions import name_of
from workyard.client.submission.options import TaskOptions, check_whole, key_text
from workyard.model.amounts import parse_offered, parse_pool, warn_of_unused, worker_flags
from workyard.model.errors import BadInput
from workyard.model.policy import CategoryPolicy, Policy, Sizing
from workyard.model.resources import KINDS, Request, Resources
from workyard.model.settings import RUNS, ManagerSettings, check_name
from workyard.model.status import Snapshot
from workyard.model.steering import Reopen, SetCategory
from workyard.model.units import count
from workyard.pickling.chunks import describe
from workyard.snapshot.importing import note_use_of_executor
from workyard.wire.requests import Admit, GetStatus


class Executor(View):
    """Runs functions and commands on workers. docs/python.md is the manual.

    With no name it is private and has one worker on this machine. With a name it keeps a journal in
    `.workyard/NAME`, and `workyard worker NAME` joins it.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        resume: bool = False,
        local_cores: int | None = None,
        local_resources: Mapping[str, Any] | None = None,
        pool_resources: Mapping[str, float] | None = None,
        on_failures: Literal["halt", "continue"] = "halt",
        fast_abort: float = 0.0,
        factory: WorkerSource | None = None,
        port: int | tuple[int, int] | None = None,
        bind: str = "",
        advertise: str | Sequence[str] = (),
        catalog: str | None = None,
        password_file: str | os.PathLike[str] | None = None,
        insecure: bool = False,
        initializer: Callable[..., Any] | None = None,
        initargs: Sequence[Any] = (),
        stream_output: bool = False,
    ) -> None:
        if isinstance(name, int):
            raise BadInput("the first argument names the run", hint=f"Executor(local_cores={name})")
        if isinstance(factory, str | type):
            raise BadInput(f"{factory!r} is not a factory", hint='factory=workyard.Factory("slurm")')
        password = None if password_file is None else read_password(os.fspath(password_file))
        admit = Admit(password, insecure) if password is not None or insecure else None
        private = name is None and factory is None and port is None and not bind
        settings = ManagerSettings(
            name="" if name is None else check_name(name),
            private=private,
            directory=None if name is None else os.fsencode(os.path.abspath(f"{RUNS}/{name}")),
            resume=resume,
            bind=bind,
            ports=_ports(port),
            advertise=[advertise] if isinstance(advertise, str) else list(advertise),
            catalogs=_catalogs(catalog) if name else [],
            policy=Policy(
                on_failures=_choice(on_failures, "on_failures", ("halt", "continue")),
                fast_abort=_multiplier(fast_abort),
                pool_resources=Resources.of(parse_pool(pool_resources or {}, "pool_resources")),
                fixed_pool=private and not admit,
            ),
        )
        if resume and name is None:
            raise BadInput("only a named run keeps a journal to resume from", hint='Executor(name="...")')
        if factory:
            factory.check()
            settings.name = settings.name or f"run-{os.urandom(4).hex()}"
        cores: int | str | None = None if name or factory else "auto"
        if local_cores is not None:
            cores = check_whole(local_cores, "local_cores", int(settings.private))
        flags = worker_flags(*parse_offered(local_resources or {}, "local_resources"))
        if flags and not cores:
            raise BadInput("local_resources needs a worker on this machine", hint="give local_cores too")
        # None of these options keeps a blob.
        options = TaskOptions().with_(
            describe, initializer=initializer, initargs=initargs, stream_output=stream_output
        )
        if settings.directory:
            end_if_idle(settings.directory)
        self._adopt(
            FuturesTable(settings, local_cores=cores, worker_flags=flags, factory=factory, admit=admit),
            options,
        )
        self._shutdown.directory = settings.directory
        if pool_resources:
            self.on_drained(functools.partial(_warn_of_unused_pool, self._table))

    @classmethod
    def connect(cls, manager: str, *, resume: bool = False, catalog: str | None = None) -> "Executor":
        """Use a served or detached run, given its name, HOST:PORT or ssh://HOST/NAME.

        If the run has ended, `future` and `status` answer from its journal.
        """
        executor = cls.__new__(cls)
        executor._adopt(FuturesTable(str(manager), resume=resume, catalog=catalog, reads_journal=True))
        if executor._table.session.run.ended_at is not None:
            executor._caller = typing.cast(Any, _NoCaller(executor.name))
        return executor

    def _adopt(self, table: FuturesTable, options: TaskOptions | None = None) -> None:
        super().__init__(table, options or TaskOptions())
        self._choose_initializer()
        note_use_of_executor()
        self._shutdown = Shutdown(table)
        weakref.finalize(self, self._shutdown.begin).atexit = False

    @property
    def name(self) -> str:
        return self._table.session.run.name

    @property
    def port(self) -> int:
        return self._table.session.run.port

    def status(self) -> Snapshot:
        """The run's counters, as `workyard status` shows them, without the list of workers."""
        return self._table.session.ask(GetStatus(workers=False), Snapshot)  # type: ignore[no-any-return]

    def future(self, key: object) -> Future[Any]:
        """The future of the run's latest task with this `key`, whichever program submitted it."""
        self._table.check_process()
        return self._table.future_of(key_text(key, "key"))

    def detach(self) -> None:
        """Return once every task is in the journal, and leave the run to go on without this program."""
        if on_own_thread():
            raise BadInput("detach cannot be called from a callback, or from a map's input")
        self._shutdown.detach()

    def on_drained(self, callback: Callable[[], None]) -> None:
        """Call this at shutdown, once every task has ended and while `status` still answers."""
        self._shutdown.last_looks.append(callback)

    def results(self) -> list[EarlierResult]:
        """What earlier runs finished, if this one was started with `resume=True`."""
        return list(earlier_results(self._table.session))

    def configure(
        self,
        category: str | Callable[..., Any],
        *,
        sizing: Sizing = "auto",
        first_guess: dict[str, Any] | None = None,
        least: dict[str, Any] | None = None,
        most: dict[str, Any] | None = None,
        max_running: int | None = None,
        fast_abort: float | None = None,
    ) -> None:
        """Set a category's whole policy. Each dict may give `cores`, `memory`, `disk` and `gpus`."""
        policy = CategoryPolicy(
            sizing=_choice(sizing, "sizing", typing.get_args(Sizing)),
            first_guess=self._request(first_guess),
            least=self._request(least),
            most=self._request(most),
            max_running=None if max_running is None else check_whole(max_running, "max_running", 1),
            fast_abort=None if fast_abort is None else _multiplier(fast_abort),
        )
        self._table.session.set(SetCategory(_category(category), policy), _category(category))

    def reopen(self, category: str | Callable[..., Any]) -> bool:
        """Let a halted category run again. False if it was not halted."""
        return bool(self._table.session.ask(Reopen(_category(category)), bool))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            self._shutdown.cancel(running=False)
        if wait and not on_own_thread():
            self._shutdown.finish()
        else:
            self._shutdown.begin()

    def __enter__(self) -> "Executor":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._shutdown.leave(error)

    def __repr__(self) -> str:
        unfinished = count(len(self._table.session.unfinished), "unfinished task")
        return f"<workyard.Executor {self.name or '(private)'} on port {self.port}: {unfinished}>"

    def _request(self, sizes: dict[str, Any] | None) -> Request:
        if unknown := set(sizes or ()) - KINDS.keys():
            raise BadInput(f"{unknown.pop()!r} is not one of {', '.join(KINDS)}")
        return self._with(sizes or {}).template.request


class _NoCaller:
    """Refuses every task, before anything is written for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, _: str) -> NoReturn:
        from workyard.client.session.ended_run import has_ended

        raise has_ended(self._name)


def _warn_of_unused_pool(table: FuturesTable) -> None:
    """Only the manager knows of children's requests, and a later one not of those that had finished."""
    if not table.session.error:
        status = table.session.ask(GetStatus(workers=False), Snapshot)
        if status.tasks.submitted and status.run.epoch == 1:
            how = 'yard.options(resources={{"{}": 1}})'
            warn_of_unused(status.pool_resources.amounts, status.pool_resources_asked, how)


def _category(category: str | Callable[..., Any]) -> str:
    return category if isinstance(category, str) else name_of(category)


def _choice(value: Any, what: str, choices: Sequence[str]) -> Any:
    if value not in choices:
        raise BadInput(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def _multiplier(value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not (value == 0 or value >= 1):
        raise BadInput(f"fast_abort must be a multiple of the mean run time, 1 or more, not {value!r}")
    return float(value)


def _ports(port: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if not port:
        return None
    low, high = port if isinstance(port, tuple | list) and len(port) == 2 else (port, port)
    return check_whole(low, "port"), check_whole(high, "port")


def _catalogs(catalog: str | None) -> list[str]:
    if not (catalog or os.environ.get("CATALOG_HOST")):
        return []
    from workyard.catalog.client import catalog_hosts

    return [str(host) for host in catalog_hosts(catalog)]
