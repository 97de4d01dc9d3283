"""Turn a call or a command line into a task of a session.

What many tasks share goes in a `Spec`, made once for each function, options, directory and environment. The
task holds only its arguments. Futures among those become its parents.

For example, a thousand `submit(fit, n)` make one spec, and each task is a pickle of one number. An argument
whose class the script defines needs more than `fit` reaches, so such calls share a second, *widened* spec.
"""

import functools
import os
import pickle
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from workyard.client.future import Future
from workyard.client.session.handle import TaskHandle
from workyard.client.session.session import Session
from workyard.client.submission import interpreter
from workyard.client.submission.argument_files import files_among
from workyard.client.submission.functions import Functions, Packed
from workyard.client.submission.named_files import as_watched, is_group, program_of
from workyard.client.submission.options import TaskOptions
from workyard.client.submission.waiting_inputs import WaitingInputs
from workyard.model.data import INLINE_LIMIT
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.task import Extra, Parent, Spec, Task
from workyard.pickling.definitions.homes import Key
from workyard.pickling.generators.sending import Series
from workyard.pickling.loading import ATOMS, Keep
from workyard.pickling.mapped_arrays import travels_by_name
from workyard.snapshot.arguments import PickledArguments, Refer, call_of, dump_arguments, values_in
from workyard.snapshot.closures import Own
from workyard.system.umask import current_umask

if TYPE_CHECKING:
    from workyard.client.submission.command_files import CommandFiles

_NUMBERS = ATOMS - {str, bytes}
_SPECS_KEPT = 256
_INITIALIZERS_KEPT = 32


class MapCalls:
    """Makes the tasks of one `map`. All see a variable as the first to reach it did."""

    def __init__(
        self, call: Callable[..., TaskHandle], packed: Packed, spec: Spec, options: TaskOptions
    ) -> None:
        self.series = Series()
        self.wider: dict[frozenset[Key], tuple[Packed, Spec]] = {}
        self._call, self._packed, self._spec, self._options = call, packed, spec, options

    def mapped_arrays(self) -> list[Any]:
        """Those that the function reaches, and that travel by their files' names."""
        found = self._packed.snapshot.search.found.values()
        return [
            it for each in found if each.has_opaque for it in each.mutable.values() if travels_by_name(it)
        ]

    def make(self, args: tuple[Any, ...]) -> TaskHandle:
        return self._call(self._packed, self._spec, self._options, args, {}, None, self)


class Caller:
    """Makes handles, and leaves it to its user to enter them. Only futures of `owner` can be parents."""

    def __init__(self, session: Session, owner: object, functions: Functions | None = None) -> None:
        self._session, self._owner = session, owner
        self._journaled = bool(session.run.directory)
        self._functions = functions or Functions(session.spool.keep, self._journaled)
        self._initialized: dict[Hashable, Caller] = {}
        self.has_functions = False
        self._inputs = WaitingInputs()
        self._command_specs: dict[object, Spec] = {}
        self._command_files: tuple[object, CommandFiles] | None = None

    def with_initializer(self, function: Callable[..., Any], args: tuple[Any, ...]) -> "Caller":
        """One whose functions run in processes that have called this. It is reused while nothing changes."""
        self.has_functions = True
        key = id(function), *(repr(each) if type(each) in ATOMS - {bytes} else id(each) for each in args)
        caller = self._initialized.pop(key, None)
        if not caller or ((taken := caller._functions.initializer) and not taken.watch.holds()):
            caller = Caller(
                self._session,
                self._owner,
                self._functions.with_initializer(functools.partial(function, *args)),
            )
            caller._inputs = self._inputs
        self._initialized[key] = caller
        if len(self._initialized) > _INITIALIZERS_KEPT:
            self._initialized.pop(next(iter(self._initialized)), None)
        return caller

    def submit(
        self,
        function: Callable[..., Any],
        options: TaskOptions,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> TaskHandle:
        packed, own = self._functions.pack(function)
        key = (options.shape, os.getcwdb(), self._session.environment(), interpreter.now())
        spec = packed.specs.get(key) or self._function_spec(packed, key, options)
        if spec is None:
            return self.submit(function, options, args, kwargs)
        return self._call(packed, spec, options, args, kwargs, own, None)

    def map(self, function: Callable[..., Any], options: TaskOptions) -> MapCalls:
        packed, _ = self._functions.pack(function, is_for_many=True)
        key = (options.shape, os.getcwdb(), self._session.environment(), interpreter.now())
        spec = packed.specs.get(key) or self._function_spec(packed, key, options)
        return MapCalls(self._call, packed, spec, options) if spec else self.map(function, options)

    def _function_spec(self, packed: Packed, key: tuple[Any, ...], options: TaskOptions) -> Spec | None:
        """None if the function has to be packed again."""
        if options.template.nodes > 1:
            raise BadInput("only a command can run on several nodes", "call command() with mpirun or srun")
        self.has_functions = True
        if self._functions.has_moved(packed):
            return None
        fields = _fields(packed, key[3])
        if sites := key[3].sites:
            search = b":".join(filter(None, [sites, os.environb.get(b"PYTHONPATH")]))
            fields["env"] = {b"PYTHONPATH": search, **options.template.env}
        return self._new_spec(packed.specs, key, options, packed.name, fields)

    def _call(
        self,
        packed: Packed,
        spec: Spec,
        options: TaskOptions,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        own: Own,
        many: MapCalls | None,
    ) -> TaskHandle:
        if packed.is_plain and not (kwargs or own or options.has_extra):
            for argument in args:
                if type(argument) not in _NUMBERS:
                    break
            else:
                task = Task(next(self._session.ids), spec.id, pickle.dumps(args, 5), 0, options.priority)
                return TaskHandle(task.id, spec, task)
        parents = {id(future): self._parent(future) for future in options.after} if options.after else {}
        used: dict[int, int] = {}

        def refer(future: Any) -> int:
            parents[id(future)] = self._parent(future)
            return used.setdefault(id(future), len(used))

        extra = options.extra()
        self._functions.catch_up()
        call = call_of(args, kwargs, own)
        given = pickle_call(packed, call, self._functions, self._session.spool.keep, refer)
        needs, extra.parts = given.needs, given.parts
        if used:
            needs = needs.union(
                *(getattr(parents[key].handle.spec.function, "may_return", ()) for key in used)
            )
        if needs:
            packed, spec = (many and many.wider.get(needs)) or self._widen(packed, spec, needs)
            if many and len(many.wider) < _SPECS_KEPT:
                many.wider[needs] = packed, spec
        if packed.generators or given.generators:
            extra.streams = (many.series if many else Series()).next_table(
                packed.generators, given.generators
            )
        if self._journaled:
            files = files_among(values_in(call), given)
            extra.watched = [*files, *as_watched(spec, packed.files)]
        order = [*used, *(key for key in parents if key not in used)] if parents else ()
        return self._make(spec, options, given.body, extra, [parents[key] for key in order], len(used))

    def _widen(self, packed: Packed, spec: Spec, needs: frozenset[Key]) -> tuple[Packed, Spec]:
        """For arguments that bring classes or code of their own."""
        if (wide := self._functions.widen(packed, needs)) is packed:
            return packed, spec
        if spec.id not in wide.specs:
            if self._functions.has_moved(wide) or len(wide.specs) > _SPECS_KEPT:
                packed.wider.clear()
                wide = self._functions.widen(packed, needs)
            state = next((key[3] for key, it in packed.specs.copy().items() if it is spec), None)
            wide.specs[spec.id] = self._session.spec(spec, **_fields(wide, state or interpreter.now()))
        return wide, wide.specs[spec.id]

    def command(self, line: bytes, options: TaskOptions) -> TaskHandle:
        program = program_of(line)
        fields = {"place": (place := options.command_place)}
        key = (options.shape, os.getcwdb(), self._session.environment(), program, place, current_umask())
        spec = self._command_specs.get(key) or self._new_spec(
            self._command_specs, key, options, program, fields
        )
        extra = options.extra()
        if self._journaled:
            self._files_for(key[1], spec).watch(line, extra)
        parents = {id(future): self._parent(future) for future in options.after}
        return self._make(spec, options, line, extra, list(parents.values()), 0)

    def _files_for(self, here: bytes, spec: Spec) -> "CommandFiles":
        key = here, spec.program_env, spec.env
        if not self._command_files or key != self._command_files[0]:
            # Importing it takes 20 ms, which a program of functions is spared.
            from workyard.client.submission.command_files import CommandFiles

            self._command_files = key, CommandFiles(here, spec.env)
        return self._command_files[1]

    def _make(
        self,
        spec: Spec,
        options: TaskOptions,
        body: bytes,
        extra: Extra,
        parents: list[Future[Any]],
        used: int,
    ) -> TaskHandle:
        handles: list[TaskHandle] | tuple[()] = ()
        if parents:
            handles = [parent.handle for parent in parents]
            extra.parents = [Parent(parent.id, at < used) for at, parent in enumerate(handles)]
            for link, parent in zip(extra.parents, parents[:used], strict=False):
                link.stream, parent.uses = parent.uses, parent.uses + 1
        needed = options.has_extra or parents or extra.parts or extra.watched or extra.streams
        task = Task(next(self._session.ids), spec.id, body, 0, options.priority, extra if needed else None)
        handle = TaskHandle(task.id, spec, task, None, handles)
        if extra.inputs and not parents:
            self._inputs.check(handle, extra.inputs)
        return handle

    def _parent(self, future: Any) -> Future[Any]:
        if not isinstance(future, Future) or future.owner is not self._owner:
            raise BadInput(f"{future!r} is not a future of this executor", hint="wait for its result first")
        parent: Future[Any] = future
        return parent

    def _new_spec(
        self,
        table: dict[object, Spec],
        key: tuple[Any, ...],
        options: TaskOptions,
        name: str,
        fields: dict[str, Any],
    ) -> Spec:
        if len(table) > _SPECS_KEPT:
            table.clear()
        template, origin = options.template, self._session.origin(key[1])
        table[key] = self._session.spec(
            template, category=template.category or name, origin=origin, program_env=key[2], **fields
        )
        return table[key]


def _fields(packed: Packed, state: interpreter.Taken) -> dict[str, Any]:
    watched = packed.files if is_group(packed.files) else []
    return interpreter.with_state(packed.fields, state) | {"watched": watched}


def pickle_call(
    packed: Packed, call: Any, functions: Functions, keep: Keep, refer: Refer
) -> PickledArguments:
    if _is_small_and_plain(values_in(call)):
        return PickledArguments(pickle.dumps(call, 5), [])
    try:
        # A plain pickle would wait for that import to end.
        quick = None if functions.is_importing else packed.last_shape.pickle(call, functions.own)
        given = quick or dump_arguments(
            call, functions.own, keep, refer, functions.identify, packed.had_large_arguments
        )
    except WorkyardError:
        raise
    except Exception as error:
        has_own = type(call) is list and len(call) > 2
        what = f"the function {packed.name} or an argument" if has_own else f"an argument of {packed.name}"
        raise BadInput(f"{what} cannot be sent to a worker: {error}") from error
    packed.had_large_arguments = given.is_large
    return given


def _is_small_and_plain(values: tuple[Any, ...]) -> bool:
    bytes_left = INLINE_LIMIT // 4
    for value in values:
        if type(value) not in ATOMS or (type(value) is str and "@" in value):
            return False
        bytes_left -= 3 if type(value) in _NUMBERS else len(value)
    return bytes_left > 0
