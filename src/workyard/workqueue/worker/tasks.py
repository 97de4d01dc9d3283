"""A stock manager's task in Workyard's terms, and how it ended in Work Queue's."""

import errno
import itertools
import os
from collections.abc import Mapping

from workyard.blobs.sandbox_rules import confined
from workyard.model.data import Blob, EntryKind, TreeEntry
from workyard.model.errors import BadInput
from workyard.model.offer import Offer
from workyard.model.reports import detail_of
from workyard.model.resources import Allocation, Request
from workyard.model.result import Outcome, Result
from workyard.model.task import STOCK_OPTIONS, Extra, Input, Output, Place, Spec, When
from workyard.worker.engine import Engine
from workyard.workqueue.wire import orders
from workyard.workqueue.wire.lines import show
from workyard.workqueue.wire.reports import ResultCode, TaskEnded
from workyard.workqueue.worker.store import Stored

_SPEC_LIMIT = 1000
_KILLED = 9
_CODES = {
    Outcome.TIMEOUT: (ResultCode.MAX_WALL_TIME, _KILLED),
    Outcome.DEADLINE: (ResultCode.END_TIME, _KILLED),
    Outcome.MEMORY: (ResultCode.RESOURCE_EXHAUSTION, _KILLED),
    Outcome.DISK: (ResultCode.RESOURCE_EXHAUSTION, _KILLED),
    Outcome.INPUT_MISSING: (ResultCode.INPUT_MISSING, 1),
    Outcome.STAGING: (ResultCode.INPUT_MISSING, 1),
    Outcome.RETURNED: (ResultCode.FORSAKEN, 0),
    Outcome.EVICTED: (ResultCode.FORSAKEN, 0),
    Outcome.LOST: (ResultCode.FORSAKEN, 0),
}


class Specs:
    """Gives the engine one Spec for each kind of task."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._ids: dict[object, int] = {}
        self._numbers = itertools.count(1)

    def id_of(self, block: orders.TaskBlock) -> int:
        key = (block.category, block.coprocess, block.wall_time, *block.env)
        if key not in self._ids:
            if len(self._ids) == _SPEC_LIMIT:
                self._ids.clear()
            spec = _spec(next(self._numbers), block)
            self._engine.define([spec], reset=not self._ids)
            self._ids[key] = spec.id
        return self._ids[key]


def _spec(spec_id: int, block: orders.TaskBlock) -> Spec:
    settings = (variable.partition(b"=") for variable in block.env)
    return Spec(
        id=spec_id,
        category=block.category.decode(errors="replace"),
        env={name: value if equals else None for name, equals, value in settings},
        place=Place.SANDBOX,
        timeout_s=block.wall_time or None,
        enforce=False,
        coprocess=block.coprocess.decode(errors="replace").removeprefix(orders.COPROCESS),
        **STOCK_OPTIONS,
    )


def allocation(request: Request, offer: Offer) -> Allocation | None:
    """None if the task could never fit."""
    most = offer.largest or offer.resources
    return Allocation.of(request.amounts or most.amounts) if request.fits(most) else None


def files(block: orders.TaskBlock, objects: Mapping[bytes, Stored | orders.Produce]) -> Extra:
    """Raises BadInput for a name that leaves the sandbox, or an object that was never sent."""
    inputs = [_input(file, objects.get(file.cached)) for file in block.inputs]
    empty = [TreeEntry(b"", EntryKind.DIRECTORY, 0o777)]
    # A stock manager names a directory again when an input lies in it.
    filled = {os.path.dirname(item.name) for item in inputs} | {item.name for item in inputs}
    inputs[:0] = [
        Input(name, entries=empty) for name in map(confined, block.directories) if name not in filled
    ]
    outputs = [
        Output(confined(file.name), b"", When.ALWAYS, watch=bool(file.flags & orders.WATCH))
        for file in block.outputs
    ]
    return Extra(inputs=inputs, outputs=outputs)


def _input(file: orders.File, source: Stored | orders.Produce | None) -> Input:
    name, cache = confined(file.name), bool(file.flags & orders.CACHE)
    if source is None:
        raise BadInput(f"the input {show(name)}: {os.strerror(errno.ENOENT)}")
    if isinstance(source, Stored):
        return Input(name, source.path)
    if source.is_command:
        return Input(name, command=source.source, cache=cache)
    return Input(name, url=source.source.decode(errors="replace"), cache=cache)


def ending(result: Result) -> tuple[TaskEnded, Blob | None]:
    """The report, and the blob that is its body if that is large. A missing output is not its concern."""
    detail = detail_of(result)
    if detail.outcome in _CODES:
        code, exit_code = _CODES[detail.outcome]
    elif detail.exit_code is None:
        code, exit_code = ResultCode.SUCCESS, int(detail.outcome is not Outcome.SUCCESS)
    else:
        code, exit_code = ResultCode.SUCCESS, abs(detail.exit_code)
    ended = TaskEnded(result.id, code, exit_code, int(result.run_s * 1e6), 0, b"")
    if code is ResultCode.FORSAKEN:
        return ended, None
    if isinstance(detail.stdout, Blob):
        ended.size = detail.stdout.size
        return ended, detail.stdout
    never_ran = detail.exit_code is None and exit_code == 1
    ended.data = detail.message.encode(errors="replace") if never_ran else detail.stdout
    ended.size = len(ended.data)
    return ended, None
