"""A child's spec and files. A worker is trusted only with what a child may choose for itself."""

import itertools
import math
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from workyard.model.children import Call
from workyard.model.data import Blob, Data
from workyard.model.errors import Refused
from workyard.model.task import Extra, Input, Output, Place, Spec, child_id
from workyard.system.trees import is_confined

_CHOSEN = (
    *("request", "features", "nodes", "states_nodes", "pin", "timeout_s", "expected_s", "grace_s"),
    *("retries", "retry_delay_s", "retry_on_loss", "ok_exit", "shell", "pipefail", "checkpoint"),
    "category_is_chosen",
)
_OF_ANY_CHILD = ("origin", "program_env", "umask", "inherited_env", "keeps_failed")
_OF_A_CALL = (
    *("function", "code", "initializer", "initializer_at", "modules", "python", "interpreter"),
    *("check_versions", "versions"),
)
_EXECUTOR = "workyard.nested.executor"
_KEPT = 4096
_decode = msgspec.msgpack.Decoder(Spec).decode


class ChildSpecs:
    def __init__(self, first_number: int) -> None:
        self._numbers = itertools.count(first_number)
        self._specs: dict[object, Spec] = {}

    def spec_for(self, root: Spec, parent: Spec, call: Call) -> Spec:
        """A call has its root's snapshot, and names its own function. So a whole tree shares processes."""
        key = root.id, parent.depth, call.options, call.name, call.is_command, *parent.env.items()
        if (spec := self._specs.get(key)) is None:
            if len(self._specs) >= _KEPT:
                self._specs.clear()
            spec = self._specs[key] = self._make(root, parent, call)
        return spec

    def _make(self, root: Spec, parent: Spec, call: Call) -> Spec:
        try:
            options = _decode(call.options)
        except msgspec.DecodeError as error:
            raise Refused(f"a child's options cannot be read: {error}") from None
        if options.nodes < 1 or (options.nodes > 1 and not call.is_command):
            raise Refused("only a command can run on several nodes")
        fields = {name: getattr(options, name) for name in _CHOSEN}
        fields |= {name: getattr(root, name) for name in _OF_ANY_CHILD}
        if call.is_command:
            fields["place"] = Place(options.place)
        else:
            fields |= {name: getattr(root, name) for name in _OF_A_CALL}
            # With this among them, each of a deep tree's many processes is a copy of one that imported it.
            fields["libraries"] = (*root.libraries, _EXECUTOR)
        return Spec(
            id=child_id(root.id, next(self._numbers)),
            category=options.category or call.name,
            depth=parent.depth + 1,
            env=parent.env | options.env,
            **fields,
        )


def check(call: Call) -> None:
    extra = call.extra or Extra()
    names = [file.name for file in (*(extra.inputs or ()), *(extra.outputs or ()))]
    if not all(map(is_confined, names)):
        raise Refused("the name of a child's file must stay in its directory")
    if len(call.after) != len(extra.parents) or not math.isfinite(call.priority or 0):
        raise Refused("a child is not well formed")


def extra_for(given: Extra, stored: Callable[[Blob], Blob], place: Callable[[int], bytes]) -> Extra:
    """No path of the worker's is read or written here. `place` gives where each output is kept."""

    def data(piece: Data) -> Data:
        return stored(piece) if isinstance(piece, Blob) else piece

    inputs = given.inputs and [
        Input(file.name, url=file.url, entries=[replace(it, data=data(it.data)) for it in file.entries])
        for file in given.inputs
    ]
    outputs = given.outputs and [Output(file.name, place(at)) for at, file in enumerate(given.outputs)]
    return Extra(
        parts=list(map(data, given.parts)),
        inputs=inputs,
        outputs=outputs,
        watched=given.watched,
        key=given.key,
        streams=given.streams,
    )
