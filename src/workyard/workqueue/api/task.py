"""`Task`: a command, its files and its needs, and afterwards its results."""

import copy
import os
from typing import Any

from msgspec.structs import replace

from workyard.model.data import EntryKind, TreeEntry
from workyard.model.errors import BadInput
from workyard.model.task import Input
from workyard.workqueue.api import constants as wq
from workyard.workqueue.api.files import content, sandbox_name, with_bits
from workyard.workqueue.api.process import integer, label, no_effect, text
from workyard.workqueue.api.task_request import TaskRequest
from workyard.workqueue.api.task_results import TaskResults

PLACEMENT = "each task goes to a worker that has room for it"


def _state(order: TaskRequest, field: str, amount: int, what: str) -> None:
    order.request = replace(order.request, **{field: amount if integer(amount, what) >= 0 else None})


def _only_input(direction: int | None, what: str) -> None:
    if direction == wq.WORK_QUEUE_OUTPUT:
        raise ValueError(f"{what} can only be an input")


class Task(TaskResults):
    """A shell command, to be run in a sandbox of its own."""

    def __init__(self, command: str) -> None:
        self._task = TaskRequest("" if command is None else text(command, "a command"))

    def __del__(self) -> None:
        """Subclasses call this."""

    def clone(self) -> "Task":
        duplicate = copy.copy(self)
        duplicate._task = self._task.clone()
        return duplicate

    def specify_command(self, command: str) -> None:
        self._task.command_line = text(command, "a command")

    def specify_coprocess(self, coprocess: str) -> None:
        self._task.coprocess = label(coprocess, "a coprocess")

    def specify_tag(self, tag: str) -> None:
        self._task.tag = text(tag, "a tag")

    def specify_category(self, name: str) -> None:
        self._task.category = label(name or "default", "a category")

    def specify_feature(self, name: str) -> None:
        if name:
            self._task.features = tuple(sorted({*self._task.features, label(name, "a feature")}))

    def specify_requirement(self, value: object) -> None:
        """Not in stock, but SHADHO calls it. The same as `specify_feature`."""
        Task.specify_feature(self, str(value))

    def specify_resource(self, name: str, value: Any) -> None:
        """Not in stock, but SHADHO calls it. Any name but the four resources asks for the feature `value`."""
        fields = {"cores": "cores", "memory": "memory_mb", "disk": "disk_mb", "gpus": "gpus", "gpu": "gpus"}
        if name in fields and str(value).isdecimal():
            _state(self._task, fields[name], int(value), name)
        else:
            Task.specify_feature(self, str(value))

    def specify_cores(self, cores: int) -> None:
        _state(self._task, "cores", cores, "cores")

    def specify_memory(self, memory: int) -> None:
        _state(self._task, "memory_mb", memory, "memory")

    def specify_disk(self, disk: int) -> None:
        _state(self._task, "disk_mb", disk, "disk")

    def specify_gpus(self, gpus: int) -> None:
        _state(self._task, "gpus", gpus, "gpus")

    def specify_priority(self, priority: float) -> None:
        if not isinstance(priority, int | float) or priority != priority:
            raise TypeError(f"a priority must be a number, not {priority!r}")
        self._task.priority = float(priority)

    def specify_algorithm(self, algorithm: int) -> None:
        self._task.algorithm = integer(algorithm, "an algorithm")
        no_effect("specify_algorithm", PLACEMENT)

    def specify_max_retries(self, max_retries: int) -> None:
        self._task.max_attempts = max_retries + 1 if integer(max_retries, "max_retries") > 0 else 0

    def specify_running_time(self, useconds: int) -> None:
        self._task.timeout_s = useconds / 1e6 if useconds > 0 else None

    def specify_running_time_max(self, seconds: int) -> None:
        self._task.timeout_s = float(seconds) if seconds > 0 else None

    def specify_running_time_min(self, seconds: int) -> None:
        self._task.expected_s = max(0.0, seconds)

    def specify_end_time(self, useconds: int) -> None:
        self._task.deadline = useconds / 1e6 if useconds > 0 else None

    def specify_start_time_min(self, useconds: int) -> None:
        self._task.not_before = max(0.0, useconds / 1e6)

    def specify_environment_variable(self, name: str, value: str | None = None) -> None:
        if not text(name, "a variable's name") or "=" in name:
            raise BadInput(f"{name!r} cannot name an environment variable")
        setting = None if value is None else os.fsencode(text(value, "a variable's value"))
        self._task.env += ((os.fsencode(name), setting),)

    def specify_monitor_output(self, directory: str) -> None:
        self._task.monitor_directory = os.path.abspath(directory)

    def specify_snapshot_file(self, filename: str) -> None:
        no_effect("specify_snapshot_file", "each task's peaks are measured, and no snapshots")

    def specify_file(
        self,
        local_name: object,
        remote_name: object = None,
        type: int | None = None,
        flags: int | None = None,
        cache: bool | None = None,
        failure_only: bool | None = None,
    ) -> int:
        flags = with_bits(flags, cache, failure_only)
        return self._task.declared().add_path(local_name, remote_name, type, flags)

    def specify_input_file(
        self,
        local_name: object,
        remote_name: object = None,
        flags: int | None = None,
        cache: bool | None = None,
    ) -> int:
        return Task.specify_file(self, local_name, remote_name, wq.WORK_QUEUE_INPUT, flags, cache)

    def specify_output_file(
        self,
        local_name: object,
        remote_name: object = None,
        flags: int | None = None,
        cache: bool | None = None,
        failure_only: bool | None = None,
    ) -> int:
        return Task.specify_file(
            self, local_name, remote_name, wq.WORK_QUEUE_OUTPUT, flags, cache, failure_only
        )

    def specify_directory(
        self,
        local_name: object,
        remote_name: object = None,
        type: int | None = None,
        flags: int | None = None,
        recursive: bool = False,
        cache: bool | None = None,
        failure_only: bool | None = None,
    ) -> int:
        if recursive or type == wq.WORK_QUEUE_OUTPUT:
            return Task.specify_file(self, local_name, remote_name, type, flags, cache, failure_only)
        name = sandbox_name(remote_name or os.path.basename(str(local_name).rstrip("/")))
        return self._task.declared().add_input(
            Input(name, entries=[TreeEntry(b"", EntryKind.DIRECTORY, 0o700)])
        )

    def specify_buffer(
        self, buffer: str | bytes, remote_name: object, flags: int | None = None, cache: bool | None = None
    ) -> int:
        data = (
            buffer.encode(errors="surrogateescape") if isinstance(buffer, str) else bytes(memoryview(buffer))
        )
        return self._task.declared().add_input(content(sandbox_name(remote_name), data))

    def specify_url(
        self,
        url: str,
        remote_name: object,
        type: int | None = None,
        flags: int | None = None,
        cache: bool | None = None,
        failure_only: bool | None = None,
    ) -> int:
        _only_input(type, "a URL")
        cached = bool(with_bits(flags, cache) & wq.WORK_QUEUE_CACHE)
        return self._task.declared().add_input(Input(sandbox_name(remote_name), url=str(url), cache=cached))

    def specify_file_command(
        self,
        cmd: str,
        remote_name: object,
        type: int | None = None,
        flags: int | None = None,
        cache: bool | None = None,
        failure_only: bool | None = None,
    ) -> int:
        _only_input(type, "a command's file")
        if "%%" not in text(cmd, "a command"):
            raise BadInput(f"the command {cmd!r} has no %% to stand for the file that it makes")
        cached = bool(with_bits(flags, cache) & wq.WORK_QUEUE_CACHE)
        given = Input(sandbox_name(remote_name), command=os.fsencode(cmd), cache=cached)
        return self._task.declared().add_input(given)

    def specify_file_piece(
        self,
        local_name: object,
        remote_name: object = None,
        start_byte: int = 0,
        end_byte: int = 0,
        type: int | None = None,
        flags: int | None = None,
        cache: bool | None = None,
        failure_only: bool | None = None,
    ) -> int:
        _only_input(type, "a piece of a file")
        if not 0 <= integer(start_byte, "start_byte") <= integer(end_byte, "end_byte"):
            raise BadInput(f"bytes {start_byte} to {end_byte} are not a piece of a file")
        name = sandbox_name(remote_name or os.path.basename(str(local_name)))
        piece = (start_byte, end_byte - start_byte + 1)
        return self._task.declared().add_input(Input(name, os.fsencode(str(local_name)), piece=piece))
