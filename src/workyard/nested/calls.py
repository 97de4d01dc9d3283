"""Turn a call or a command line into a child.

A child runs under the snapshot of the task at the top of its tree, which has all the code that can be reached
from there. So its body names its function, or holds it whole if it is a lambda or a closure.
"""

import os
import pickle
import reprlib
import types
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future as AnyFuture
from hashlib import blake2b
from typing import Any

import msgspec

from workyard.client.session.handle import TaskHandle
from workyard.client.submission.command_files import CommandFiles
from workyard.client.submission.functions import name_of
from workyard.client.submission.named_files import as_watched, named_files
from workyard.client.submission.options import TaskOptions
from workyard.client.submission.strings import strings_in
from workyard.model.children import KEY_BYTES, MOST_DEPTH, Call
from workyard.model.data import Blob
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.task import Extra, Parent, Spec
from workyard.nested import variables
from workyard.nested.conversation import Conversation
from workyard.nested.futures import ChildFuture
from workyard.nested.transfers import pieces_of
from workyard.pickling.definitions.homes import home_of
from workyard.pickling.dumping import ResultPickler, dump
from workyard.pickling.generators import sending
from workyard.pickling.loading import ATOMS, parent_value
from workyard.worker.task.current import CurrentTask

_NUMBERS = ATOMS - {str, bytes}
_MOST_INLINE_BYTES = 64 << 20


class TooDeep(BadInput, RecursionError):
    pass


class _Pickler(ResultPickler):
    def __init__(self, refer: Callable[[Any], int]) -> None:
        super().__init__()
        self._refer = refer
        self.generators: list[sending.Met] = []

    def reduce_generator(self, generator: Any) -> Any:
        return sending.reduce_given(generator, self.generators)

    def reduce_future(self, future: AnyFuture[Any]) -> Any:
        return parent_value, (self._refer(future),)


class ChildCaller:
    def __init__(self, conversation: Conversation, parent: CurrentTask) -> None:
        self._conversation, self._spec = conversation, parent._spec
        self._streams = parent._task.extra.streams if parent._task.extra else b""
        # A task that goes on from a checkpoint does not repeat its calls, so an equal one is a new child.
        self._salt = (
            os.urandom(8) if self._spec.checkpoint and os.listdir(parent.checkpoint_dir or "") else b""
        )
        self._equal_calls: Counter[bytes] = Counter()

    def submit(
        self,
        function: Callable[..., Any],
        options: TaskOptions,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> ChildFuture[Any]:
        self._check_depth()
        if not callable(function):
            raise BadInput(f"{reprlib.repr(function)} is not a function", hint="write submit(f, x), not f(x)")
        if options.template.nodes > 1:
            raise BadInput("only a command can run on several nodes", "call command() with mpirun or srun")
        call, name = [args, kwargs, None, function], name_of(function)
        variables.check(function, name)
        is_plain = not (kwargs or options.has_extra or self._streams or self._spec.watched)
        is_named = type(function) is types.FunctionType and home_of(function)
        if is_plain and is_named and _NUMBERS.issuperset(map(type, args)):
            return self._enter(Call(b"", options.shape, name, False, pickle.dumps(call, 5)), options)
        used: dict[ChildFuture[Any], int] = {}
        pickler = _Pickler(lambda future: used.setdefault(self._sibling(future), len(used)))
        extra = self._extra(options)
        try:
            body, extra.parts = dump(call, self._conversation.transfers.keep, pickler=pickler)
        except WorkyardError:
            raise
        except Exception as error:
            raise BadInput(f"{name} or an argument cannot be sent to a worker: {error}") from error
        if self._spec.code:
            extra.watched = list(named_files(strings_in((*args, *kwargs.values()))))
            extra.watched += as_watched(self._spec, ())
        child = Call(b"", options.shape, name, False, body, extra=extra)
        return self._enter(child, options, list(used), pickler.generators)

    def command(self, line: bytes, name: str, options: TaskOptions) -> ChildFuture[Any]:
        self._check_depth()
        extra = self._extra(options)
        if self._spec.code and self._spec.origin:
            CommandFiles(self._spec.origin.path, options.template.env, once=True, has_key=False).watch(
                line, extra
            )
        shape = msgspec.msgpack.encode(msgspec.structs.replace(options.template, place=options.command_place))
        return self._enter(Call(b"", shape, name, True, line, extra=extra), options)

    def _check_depth(self) -> None:
        if self._spec.depth >= MOST_DEPTH:
            raise TooDeep(
                f"tasks are nested {MOST_DEPTH:,} deep, which is the limit",
                hint="check that the recursion has a base case, or write a loop",
            )

    def _extra(self, options: TaskOptions) -> Extra:
        extra = options.extra()
        extra.inputs = extra.inputs and list(map(self._conversation.transfers.pack, extra.inputs))
        return extra

    def _sibling(self, future: Any) -> ChildFuture[Any]:
        if not isinstance(future, ChildFuture) or future.owner is not self._conversation:
            raise BadInput(f"{future!r} is not a future of this executor", hint="wait for its result first")
        sibling: ChildFuture[Any] = future
        return sibling

    def _enter(
        self,
        call: Call,
        options: TaskOptions,
        used: list[ChildFuture[Any]] | None = None,
        generators: list[sending.Met] | None = None,
    ) -> ChildFuture[Any]:
        call.priority = options.priority if options.states_priority else None
        content = call.body + options.shape + self._salt
        if extra := call.extra:
            if self._conversation.transfers.size_of(call) > _MOST_INLINE_BYTES:
                raise BadInput("a child's inputs have too many small files", hint="give it an archive")
            self._link(call, extra, used or [], options.after)
            content += _content_of(call, extra)
        digest = blake2b(content, digest_size=KEY_BYTES).digest()
        self._equal_calls[digest] = count = self._equal_calls[digest] + 1
        call.key = (
            digest if count == 1 else blake2b(b"%b %d" % (digest, count), digest_size=KEY_BYTES).digest()
        )
        if extra and not call.is_command and (generators or self._streams):
            extra.streams = sending.table_for_child(self._streams, generators or [], call.key)
            call.key = blake2b(call.key + extra.streams, digest_size=KEY_BYTES).digest()
        if extra == Extra():
            call.extra = None
        elif extra:
            self._conversation.transfers.hold(call)
        future: ChildFuture[Any] = ChildFuture()
        future.handle = _Handle(0, Spec(id=0, category=options.template.category or call.name), None)
        future.owner, future.key = self._conversation, call.key
        self._conversation.enter(future, call)
        return future

    def _link(self, call: Call, extra: Extra, used: list[ChildFuture[Any]], after: list[Any]) -> None:
        siblings = list(dict.fromkeys([*used, *map(self._sibling, after)]))
        call.after = [sibling.key for sibling in siblings]
        extra.parents = [Parent(0, at < len(used), None, it.uses) for at, it in enumerate(siblings)]
        for sibling in used:
            sibling.uses += 1


class _Handle(TaskHandle):
    @property
    def name(self) -> str:
        """Its id comes with its result."""
        return super().name if self.id else f"a child ({self.spec.category})"


def _content_of(call: Call, extra: Extra) -> bytes:
    """What makes it the same child in another attempt, which has other directories and uploads."""
    pieces = [piece.digest if isinstance(piece, Blob) else piece for piece in pieces_of(call)]
    inputs = [(it.name, it.url, [entry.path for entry in it.entries]) for it in extra.inputs or ()]
    outputs = [output.name for output in extra.outputs or ()]
    return msgspec.msgpack.encode((pieces, inputs, outputs, call.after, extra.key))
