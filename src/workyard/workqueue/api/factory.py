"""The Work Queue module's `Factory`: work_queue_factory as a child process."""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from workyard.auth.keys import write_private
from workyard.client.launch import module_command
from workyard.model.errors import WorkyardError

_CHANGEABLE = frozenset(
    "autosize capacity condor_requirements cores disk factory_timeout foremen_name manager_name "  # noqa: SIM905
    "max_workers memory min_workers tasks_per_worker timeout workers_per_cycle".split()
)
_FIXED = frozenset(
    "amazon_config batch_options batch_type catalog config_file debug debug_file debug_file_size env "  # noqa: SIM905
    "extra_options gpus k8s_image k8s_worker_image mesos_master mesos_path mesos_preload password python_env "
    "python_package run_factory_as_manager runos scratch_dir ssl worker_binary wrapper wrapper_input".split()
)
_NOT_FLAGS = {"config_file", "mesos_master", "mesos_path", "mesos_preload"}
_SWITCHES = {"run_factory_as_manager", "ssl"}


class Factory:
    """Options are attributes, named as the flags of work_queue_factory are, with `_` for `-`."""

    _options: dict[str, Any]

    def __init__(
        self,
        batch_type: str = "local",
        manager: Any = None,
        manager_host_port: str | None = None,
        manager_name: str | None = None,
        factory_binary: str | None = None,
        worker_binary: str | None = None,
        log_file: str = os.devnull,
    ) -> None:
        self._options = {"batch_type": batch_type, "worker_binary": worker_binary}
        self._address: list[str] = []
        self._log_file = log_file
        self._running: tuple[subprocess.Popen[bytes], tempfile.TemporaryDirectory[str]] | None = None
        if manager_name:
            self._options["manager_name"] = manager_name
        elif manager_host_port:
            self._address = manager_host_port.rsplit(":", 1)
        elif manager is not None:
            self._address = [socket.gethostname(), str(manager.port)]
        else:
            raise ValueError("a Factory needs one of manager, manager_host_port and manager_name")

    def __getattr__(self, name: str) -> Any:
        if name not in _CHANGEABLE | _FIXED:
            raise AttributeError(f"{name} is not an option of Factory")
        return self._options[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
            return
        if name not in _CHANGEABLE | _FIXED:
            raise AttributeError(f"{name} is not an option of Factory")
        if self._running and name in _FIXED:
            raise AttributeError(f"{name} cannot be changed while the factory runs")
        self._options[name] = value
        if self._running:
            self._write_config(self._running[1].name)

    def start(self) -> None:
        if self._running:
            raise RuntimeError("the factory is already running")
        # Imported here, so that importing the module stays quick.
        from workyard.workqueue.commands.work_queue_factory import read_command_line

        directory = tempfile.TemporaryDirectory(prefix="workyard-factory-")
        words = ["--parent-death", f"--config-file={self._write_config(directory.name)}"]
        words += [*self._flags(), *self._address]
        try:
            read_command_line(words)
        except (WorkyardError, OSError) as error:
            directory.cleanup()
            raise RuntimeError(f"the factory cannot start: {error}") from None
        # Its stderr stays the program's, as that is where it says why no workers come.
        with open(self._log_file, "ab") as log:
            command = module_command("workyard.workqueue.dropin", "work_queue_factory", *words)
            self._running = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log), directory

    def stop(self) -> None:
        if not self._running:
            raise RuntimeError("the factory is not running")
        (process, directory), self._running = self._running, None
        process.terminate()
        process.wait()
        directory.cleanup()

    def __enter__(self) -> "Factory":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def specify_environment(self, env: str) -> None:
        """Accepted with no effect, as in stock. Set `python_env`."""

    specify_package = specify_environment

    def _flags(self) -> list[str]:
        flags = []
        for name, value in self._options.items():
            flag = f"--{name.replace('_', '-')}"
            if name in _SWITCHES:
                flags += [flag] * bool(value)
            elif name in _FIXED - _NOT_FLAGS and value is not None:
                flags += [f"{flag}={each}" for each in (value if isinstance(value, list) else [value])]
        return flags

    def _write_config(self, directory: str) -> Path:
        theirs = self._options.get("config_file")
        options = json.loads(Path(theirs).read_bytes()) if theirs else {}
        options |= {name: value for name, value in self._options.items() if name in _CHANGEABLE}
        write_private(path := Path(directory, "config.json"), json.dumps(options))
        return path
