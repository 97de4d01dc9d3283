"""The methods that submit work, bound to one set of options."""

import concurrent.futures
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from workyard.client.executor.futures_table import FuturesTable
from workyard.client.executor.mapping import Feeder, MapResults
from workyard.client.future import Future, Value
from workyard.client.submission.options import TaskOptions, check_whole, command_line
from workyard.pickling.loading import CommandResult


class View(concurrent.futures.Executor):
    """Shutting a view down does nothing: its tasks belong to the executor that it came from."""

    _max_workers = 4096
    """Dask keeps no more than this many tasks in an executor."""

    def __init__(self, table: FuturesTable, options: TaskOptions, executor: "View | None" = None) -> None:
        self._table, self._options, self._executor = table, options, executor
        self._caller = table.caller

    def options(self, **options: Any) -> "View":
        """A view whose tasks have these options as well. docs/reference/python.md lists them."""
        view = View(self._table, self._with(options), self._executor or self)
        if options.keys() & {"initializer", "initargs"}:
            view._choose_initializer()
        else:
            view._caller = self._caller
        return view

    def submit(self, fn: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Future[Value]:
        """Call `fn` on a worker. A future among the arguments is waited for, and replaced by its result."""
        return self._table.enter(self._caller.submit(fn, self._options, args, kwargs))

    def map(
        self,
        fn: Callable[..., Value],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> MapResults[Value]:
        """Results in order. Calls are batched by their measured time, so `chunksize` changes nothing."""
        self._table.check_open()
        window = None if buffersize is None else check_whole(buffersize, "buffersize", 1)
        feeder = Feeder(self._table, self._caller.map(fn, self._options), iterables, window)
        results: MapResults[Value] = MapResults(feeder, timeout)
        try:
            feeder.start()
        except BaseException:
            feeder.close()  # After Ctrl-C the caller has no results to close.
            raise
        return results

    def command(self, command: str | bytes | Sequence[Any], /, **options: Any) -> Future[CommandResult]:
        """Run a shell command line, or a list of words that no shell will interpret."""
        return self._table.enter(self._caller.command(command_line(command), self._with(options)))

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "it uses the executor, which works only in the program that made it; "
            "a task submits through workyard.current_executor()"
        )

    def _choose_initializer(self) -> None:
        if self._options.initializer is not None:
            self._caller = self._table.caller.with_initializer(
                self._options.initializer, self._options.initargs
            )

    def _with(self, options: dict[str, Any]) -> TaskOptions:
        return self._options.with_(self._table.session.spool.keep, **options) if options else self._options
