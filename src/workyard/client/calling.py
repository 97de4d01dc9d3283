"""Turn a call or a command line into a job of a session."""

import os
import pickle
from collections.abc import Callable
from typing import Any

from workyard.client import interpreter
from workyard.client.command_files import CommandFiles, leave_out_declared
from workyard.client.functions import Functions
from workyard.client.future import Future
from workyard.client.job import Job
from workyard.client.named_files import as_watched, is_group, named_files, program_of
from workyard.client.options import Options
from workyard.client.session import Session
from workyard.client.waiting_inputs import WaitingInputs
from workyard.model.data import INLINE_LIMIT, Data
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.task import Extra, Parent, Spec, Task
from workyard.protocol.calls import ATOMS, Keep
from workyard.protocol.pickling import Refer, dump_arguments

_NUMBERS = ATOMS - {str, bytes}
_SPECS_KEPT = 256


class Caller:
    """Makes jobs, and leaves it to its user to enter them. Only futures of `owner` can be parents."""

    def __init__(self, session: Session, owner: object) -> None:
        self._session, self._owner = session, owner
        self._journaled = bool(session.run.directory)
        self._pack = Functions(session.spool.keep, self._journaled).pack
        self.has_functions = False
        self._inputs = WaitingInputs()
        self._command_specs: dict[object, Spec] = {}
        self._command_files: tuple[object, CommandFiles] = None, CommandFiles(b"/", {})

    def function_spec(self, function: Callable[..., Any], options: Options, given: tuple[Any, ...]) -> Spec:
        packed = self._pack(function, given)
        key = (options.shape, os.getcwdb(), self._session.environment(), state := interpreter.now())
        if spec := packed.specs.get(key):
            return spec
        self.has_functions = True
        return self._new_spec(
            packed.specs, key, options, packed.name, interpreter.with_state(packed.fields, state)
        )

    def call(self, spec: Spec, options: Options, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job:
        carried = getattr(spec.function, "files", ())
        if not (kwargs or options.has_extra or carried):
            for argument in args:
                if type(argument) not in _NUMBERS:
                    break
            else:
                task = Task(next(self._session.ids), spec.id, pickle.dumps(args, 5), 0, options.priority)
                return Job(task.id, spec, task)
        parents = {id(future): self._parent(future) for future in options.after}
        used: dict[int, int] = {}

        def refer(future: Any) -> int:
            parents[id(future)] = self._parent(future)
            return used.setdefault(id(future), len(used))

        extra = options.extra()
        body, extra.parts = pickle_call(spec.category, args, kwargs, self._session.spool.keep, refer)
        if self._journaled:
            extra.watched = [*named_files((*args, *kwargs.values())), *as_watched(spec, carried)]
        order = [*used, *(key for key in parents if key not in used)]
        return self._job(spec, options, body, extra, [parents[key] for key in order], len(used))

    def command(self, line: bytes, options: Options) -> Job:
        program = program_of(line)
        key = (options.shape, os.getcwdb(), self._session.environment(), program, options.command_place)
        fields = {"place": options.command_place}
        spec = self._command_specs.get(key) or self._new_spec(
            self._command_specs, key, options, program, fields
        )
        extra = options.extra()
        if self._journaled:
            extra.watched = self._files_for(spec).named_in(line)
            leave_out_declared(extra)
        parents = {id(future): self._parent(future) for future in options.after}
        return self._job(spec, options, line, extra, list(parents.values()), 0)

    def _files_for(self, spec: Spec) -> CommandFiles:
        key = os.getcwdb(), spec.program_env, spec.env
        if key != self._command_files[0]:
            self._command_files = key, CommandFiles(key[0], spec.env)
        return self._command_files[1]

    def _job(
        self, spec: Spec, options: Options, body: bytes, extra: Extra, parents: list[Job], used: int
    ) -> Job:
        extra.parents = [Parent(parent.id, at < used) for at, parent in enumerate(parents)]
        needed = options.has_extra or parents or extra.parts or extra.watched
        task = Task(next(self._session.ids), spec.id, body, 0, options.priority, extra if needed else None)
        job = Job(task.id, spec, task, None, parents or ())
        if extra.inputs and not parents:
            self._inputs.check(job, extra.inputs)
        return job

    def _parent(self, future: Any) -> Job:
        if not isinstance(future, Future) or future.owner is not self._owner:
            raise BadInput(f"{future!r} is not a future of this executor", hint="wait for its result first")
        job: Job = future.job
        return job

    def _new_spec(
        self,
        table: dict[object, Spec],
        key: tuple[Any, ...],
        options: Options,
        name: str,
        fields: dict[str, Any],
    ) -> Spec:
        if len(table) > _SPECS_KEPT:
            table.clear()
        template, origin = options.template, self._session.origin(key[1])
        if is_group(carried := getattr(fields.get("function"), "files", ())):
            fields = {**fields, "watched": carried}
        table[key] = self._session.spec(
            template, category=template.category or name, origin=origin, program_env=key[2], **fields
        )
        return table[key]


def pickle_call(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], keep: Keep, refer: Refer
) -> tuple[bytes, list[Data]]:
    if _is_small_and_plain((*args, *kwargs.values()) if kwargs else args):
        return pickle.dumps([args, kwargs] if kwargs else args, 5), []
    try:
        return dump_arguments(args, kwargs, keep, refer)
    except WorkyardError:
        raise
    except Exception as error:
        raise BadInput(f"an argument of {name} cannot be sent to a worker: {error}") from error


def _is_small_and_plain(values: tuple[Any, ...]) -> bool:
    room = INLINE_LIMIT // 4
    for value in values:
        if type(value) not in ATOMS:
            return False
        room -= 3 if type(value) in _NUMBERS else len(value)
    return room > 0
