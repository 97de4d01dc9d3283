"""`ndcctools.work_queue_dask`: a WorkQueue that is a Dask scheduler."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
from dask._task_spec import Alias, DataNode, convert_legacy_graph, cull
from dask.core import flatten
from dask.local import nested_get
from dask.utils import key_split

from workyard.model.errors import say
from workyard.workqueue.api import constants as wq
from workyard.workqueue.api import process
from workyard.workqueue.api.function_tasks import PythonTask
from workyard.workqueue.api.queue import WorkQueue

_MODES = {
    "fixed": wq.WORK_QUEUE_ALLOCATION_MODE_FIXED,
    "max": wq.WORK_QUEUE_ALLOCATION_MODE_MAX,
    "min waste": wq.WORK_QUEUE_ALLOCATION_MODE_MIN_WASTE,
    "max throughput": wq.WORK_QUEUE_ALLOCATION_MODE_MAX_THROUGHPUT,
}
# A lambda travels by value, so that a worker need not import this module.
_evaluate = lambda node, inputs: node(inputs)  # noqa: E731


class DaskWQExecutionError(Exception):
    """A node of the graph failed every time that it was tried."""


class PythonTaskDask(PythonTask):
    """One node of a graph. `key` is its key, and `inputs` the values that it needs."""

    def __init__(self, key: Any, node: Callable[[dict[Any, Any]], Any], inputs: dict[Any, Any]) -> None:
        super().__init__(_evaluate, node, inputs)
        self.key = key
        self._task.category = key_split(key)


class DaskWQFile:
    """A value that waits in a file instead of in memory."""

    def __init__(self, value: Any) -> None:
        descriptor, self.filename = tempfile.mkstemp(dir=process.staging_directory)
        with open(descriptor, "wb") as file:
            cloudpickle.dump(value, file)

    def load(self) -> Any:
        with open(self.filename, "rb") as file:
            return pickle.load(file)

    def __del__(self) -> None:
        if os.path.exists(self.filename):
            os.unlink(self.filename)


class DaskWQ(WorkQueue):
    def get(
        self,
        dsk: Any,
        keys: Any,
        *,
        environment: str | None = None,
        extra_files: Mapping[str, str] | None = None,
        env_vars: Mapping[str, Any] | None = None,
        low_memory_mode: bool = False,
        resources: Mapping[str, Any] | None = None,
        resources_mode: str | None = None,
        retries: int = 5,
        verbose: bool = False,
        **ignored: Any,
    ) -> Any:
        """Compute `keys` of the graph `dsk`. Give this method, or the queue itself, as `scheduler=`."""
        categories: set[str] = set()

        def prepare(task: PythonTaskDask) -> None:
            if task.category not in categories:
                categories.add(task.category)
                WorkQueue.specify_category_max_resources(self, task.category, resources)
                if resources_mode:
                    WorkQueue.specify_category_mode(self, task.category, _MODES[resources_mode])
                    WorkQueue.enable_monitoring(self)
            task.specify_environment(environment)
            for local_name, remote_name in (extra_files or {}).items():
                task.specify_input_file(local_name, remote_name)
            for name, value in (env_vars or {}).items():
                task.specify_environment_variable(name, value(self, task) if callable(value) else value)

        return _Walk(self, dsk, keys, prepare, retries, low_memory_mode, verbose).run()

    __call__ = get


class _Walk:
    """Submits each node when those that it needs are done, and drops a value when none needs it."""

    def __init__(
        self,
        queue: DaskWQ,
        dsk: Any,
        keys: Any,
        prepare: Callable[[PythonTaskDask], None],
        attempts: int,
        on_disk: bool,
        verbose: bool,
    ) -> None:
        self._engine, self._keys, self._prepare = queue._work_queue, keys, prepare
        self._attempts, self._on_disk, self._verbose = attempts, on_disk, verbose
        self._wanted = set(flatten(keys)) if isinstance(keys, list) else {keys}
        graph = convert_legacy_graph(dict(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__()))
        self._graph = cull(graph, list(self._wanted))
        self._users: dict[Any, set[Any]] = {key: set() for key in self._graph}
        self._missing = {key: set(node.dependencies) for key, node in self._graph.items()}
        for key, needed in self._missing.items():
            for other in needed:
                self._users[other].add(key)
        self._values: dict[Any, Any] = {}
        self._failures: Counter[Any] = Counter()
        self._running: set[int] = set()

    def run(self) -> Any:
        try:
            self._start([key for key, needed in self._missing.items() if not needed])
            while self._running:
                task = self._engine.wait(None, None, self._running)
                if isinstance(task, PythonTaskDask):
                    self._running.remove(task.id)
                    self._start(self._after(task))
        finally:
            self._engine.cancel(self._running)
        if not self._wanted <= self._values.keys():
            raise DaskWQExecutionError("the graph has a cycle")
        return nested_get(self._keys, {key: self._value(key) for key in self._wanted})

    def _start(self, keys: list[Any]) -> None:
        for key in keys:
            node = self._graph[key]
            inputs = {other: self._value(other) for other in node.dependencies}
            if isinstance(node, DataNode | Alias):
                keys += self._finish(key, node(inputs))
            else:
                self._prepare(task := PythonTaskDask(key, node, inputs))
                self._running.add(self._engine.submit(task))

    def _after(self, task: PythonTaskDask) -> list[Any]:
        if self._verbose:
            say(f"{task.key} ran on {task.hostname}: {task.result_str}")
        if not task._task.report.outcome:
            return self._finish(task.key, task.output)
        self._failures[task.key] += 1
        if self._failures[task.key] >= self._attempts:
            raise DaskWQExecutionError(f"{task.key} failed: {task.output!r}") from task.output
        return [task.key]

    def _finish(self, key: Any, value: Any) -> list[Any]:
        self._values[key] = DaskWQFile(value) if self._on_disk else value
        for other in self._graph[key].dependencies:
            self._users[other].discard(key)
            if not self._users[other] and other not in self._wanted:
                del self._values[other]
        for user in self._users[key]:
            self._missing[user].discard(key)
        return [user for user in self._users[key] if not self._missing[user]]

    def _value(self, key: Any) -> Any:
        return self._values[key].load() if self._on_disk else self._values[key]
