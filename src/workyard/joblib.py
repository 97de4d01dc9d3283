"""Importing this makes `joblib.parallel_config(backend="workyard")` work, and so scikit-learn's `n_jobs`."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import joblib
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from workyard.client.executor.executor import Executor
from workyard.client.submission.functions import name_of

_GROWING_POOL_JOBS = 64


@functools.lru_cache(256)
def _runner(name: str) -> Callable[[Any], Any]:
    """Runs a batch, and gives its tasks the default category of the function that it calls."""

    def run(batch: Any) -> Any:
        return batch()

    run.__qualname__ = name
    return run


@functools.cache
def _private_executor() -> Executor:
    # joblib stops at the first failure by itself, and this executor serves later calls too.
    return Executor(on_failures="continue")


os.register_at_fork(after_in_child=_private_executor.cache_clear)


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs on `executor`, or on a private one. Other keywords are those of `Executor.options`."""

    default_n_jobs = -1
    supports_retrieve_callback = supports_inner_max_num_threads = True
    MIN_IDEAL_BATCH_DURATION = 0.02
    MAX_IDEAL_BATCH_DURATION = 0.5

    def __init__(
        self, executor: Executor | None = None, nesting_level: int | None = None, **options: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        self._executor = executor or _private_executor()
        self._options = options
        self._view = self._executor.options(**options)
        self._least_jobs = 2 if executor is None else _GROWING_POOL_JOBS
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """joblib would take 1 to mean this process, and asks once, perhaps before any worker has come."""
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # A task's own executor cannot ask for status.
        known = isinstance(self._executor, Executor) and self._executor.status().pool.total.cores
        cores = known or joblib.cpu_count()
        return max(self._least_jobs, int(cores) + 1 + (n_jobs or -1))

    def configure(self, n_jobs: int = 1, parallel: Any = None, **given: Any) -> int:
        self.parallel = parallel
        options = self._options | {name: given[name] for name in ("initializer", "initargs") if name in given}
        if self.inner_max_num_threads:
            counts = dict.fromkeys(self.MAX_NUM_THREADS_VARS, str(self.inner_max_num_threads))
            options["env"] = counts | dict(options.get("env") or {})
        self._view = self._executor.options(**options)
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Any, callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        future: Future[Any]
        try:
            future = self._view.submit(_runner(name_of(func.items[0][0])), func)
        except Exception as error:
            # joblib submits from callbacks, and would wait for ever for a batch that raised there.
            future = Future()
            future.set_exception(error)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if callback:
            future.add_done_callback(callback)
        return future

    apply_async = submit  # its name before joblib 1.5

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._unfinished):
            future.cancel()

    def terminate(self) -> None:
        self.reset_batch_stats()


joblib.register_parallel_backend("workyard", Backend)
