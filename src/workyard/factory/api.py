"""`workyard.Factory`: a factory that runs beside a program, on a thread."""

import atexit
import pickle
import subprocess
import threading
from collections.abc import Callable
from typing import Any

from workyard.client.launch import module_command, reap_later
from workyard.factory.backends import open_backend
from workyard.factory.directory import root_for
from workyard.factory.link import ManagerLink, follow
from workyard.factory.planner import Planner
from workyard.factory.runner import FactoryLoop, Handover
from workyard.factory.script import Launch
from workyard.factory.settings import how_time_was_read, read_settings
from workyard.model.errors import BadInput, WorkyardError, say
from workyard.model.status import RunInfo


class Factory:
    """Workers on demand, for `Executor(factory=...)`.

    `on` is slurm, condor, pbs, sge, lsf, kubernetes, ssh, local, or allocation for the nodes of the job that
    the program is in. The settings are the flags of `workyard factory`:
    max_workers, min_workers, max_queued, cores, memory, disk, gpus, resources,
    features, time,
    idle_timeout, poll, account, partition, directives, setup, wrapper, env, worker_options, environment,
    ship, scratch, hosts, image and namespace.
    """

    def __init__(self, on: str, **settings: Any) -> None:
        self.settings = read_settings(on, **settings)
        if reading := how_time_was_read(settings.get("time")):
            say(reading)
        self._sample = open_backend(self.settings, "wy00000000", root_for(self.settings) / "NAME")
        self._running: tuple[FactoryLoop, threading.Thread] | None = None

    def __repr__(self) -> str:
        return f"Factory({self.settings.on!r})"

    def script(self, name: str = "NAME") -> str:
        """The job that would be submitted for tasks of one core, without its ticket."""
        backend = self._sample
        if backend.ships == "always" or self.settings.ship:
            backend.worker_file = backend.directory.parent / "workers" / "workyard-worker"
        request = Planner(self.settings, backend.site()).standard_request()
        return backend.describe(request, 1, Launch.by_ticket(name, "(the ticket goes here)"))

    def check(self) -> None:
        """Raise BadInput if this machine cannot submit such jobs."""
        self._sample.check()

    def longest_job_s(self) -> float:
        """The most wall time that it can ask for."""
        return self.settings.time or self._sample.site().time_s

    def start(self, run: RunInfo, failed: Callable[[Exception], None]) -> None:
        """Serve this run until `stop`. If the factory gives up, `failed` is called from its thread.

        The program counts on this factory, so tasks that none of its jobs can hold fail rather than wait.
        """
        if self._running:
            raise BadInput("this Factory already serves an Executor", hint="make one for each")
        self.check()

        self._run = run

        def serve() -> None:
            try:
                runner.run()
            except Exception as error:
                failed(error)

        runner = FactoryLoop(self.settings, link := ManagerLink(run.name, follow(run)))
        runner.on_unfit = link.fail_unfit
        self._running = runner, threading.Thread(target=serve, name="workyard-factory", daemon=True)
        self._running[1].start()
        atexit.register(self.stop)

    def detach(self) -> None:
        """Hand the jobs over to a process of its own, which serves the run until it ends."""
        assert self._running
        runner = self._running[0]
        runner.hands_over = True
        self.stop()
        process = subprocess.Popen(
            module_command("workyard.factory.detached"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        reap_later(process)
        assert process.stdin and process.stdout
        with process.stdin as handover:
            pickle.dump(Handover(self.settings, runner.directory, self._run), handover)
        with process.stdout as ready:
            if not ready.read():
                raise WorkyardError("the factory could not go on without this program")

    def stop(self) -> None:
        """Cancel this factory's jobs."""
        if running := self._running:
            runner, thread = running
            runner.stopping.set()
            if thread is not threading.current_thread():
                thread.join()
            self._running = None
            atexit.unregister(self.stop)
