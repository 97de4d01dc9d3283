"""Make each row's task."""

from typing import Any

from workyard.client.session.handle import TaskHandle
from workyard.client.session.session import Session
from workyard.client.submission.command_files import leave_out_declared
from workyard.client.submission.named_files import program_of
from workyard.client.submission.options import TaskOptions
from workyard.model.errors import BadInput
from workyard.model.policy import CategoryPolicy
from workyard.model.steering import SetCategory
from workyard.model.task import SESSION_SHIFT, Extra, Place, Spec, Task
from workyard.run.fields import Row, shown
from workyard.run.needs import Cells, never_large
from workyard.run.plan import RunPlan

_MOST_CATEGORIES = 1000
_SIZES_KEPT = 4096
_INLINE_BLOCK_BYTES = 512
"""A block that rides in its task stays in the journal, so only one about as small as the task does."""


def read_options(plan: RunPlan, given: dict[str, Any]) -> TaskOptions:
    return TaskOptions().with_(never_large, env=plan.env, **plan.needs.fixed, **given)


class TaskMaker:
    """`pacing` is for --halt and --delay, under which the run's tasks form one category.

    A served manager has other clients, whose tasks must not share that category.
    """

    def __init__(
        self,
        plan: RunPlan,
        options: TaskOptions,
        session: Session,
        pacing: CategoryPolicy | None,
        is_served: bool,
    ) -> None:
        self._plan, self._options, self._session = plan, options, session
        self._specs: dict[str, Spec] = {}
        self._sized: dict[tuple[int, Cells], Spec] = {}
        title = options.template.category or plan.title.encode(errors="backslashreplace").decode()
        if pacing:
            title = title or "commands"
            if is_served:
                title += f" (client {session.first_id >> SESSION_SHIFT})"
            session.set(SetCategory(title, pacing))
        # A resumed run keeps its id, and so its order.
        plan.shuffle_by(session.run.run)
        self._uses_slot = plan.fields.uses_slot
        self._spec = self._spec_for(title) if title else None
        self._named = plan.names.finder(options.template.env)

    @property
    def has_one_category(self) -> bool:
        return self._spec is not None

    def make(self, row: Row, number: int) -> TaskHandle:
        block, row = (row[0], ()) if self._plan.blocks else (b"", row)
        command, extra = self._plan.command(row, number), self._extra(row, number)
        if block:
            extra = extra or Extra()
            extra.parts = [block if len(block) <= _INLINE_BLOCK_BYTES else self._session.spool.keep([block])]
        if (workdir := self._plan.workdir) or self._uses_slot:
            # The worker changes the directory itself, so that a simple command still needs no shell.
            extra, command = extra or Extra(), shown(command)
            extra.script = self._plan.bare_command(row, number)
            extra.workdir = workdir(row, number) if workdir else b""
        spec = self._spec or self._spec_of_program(row[0])
        if self._plan.needs.varies:
            spec = self._sized_for(spec, row, number)
        task_id = next(self._session.ids)
        task = Task(task_id, spec.id, command, 0, self._options.priority, extra)
        return TaskHandle(task_id, spec, task, (row, number))

    def _spec_for(self, category: str) -> Spec:
        if category not in self._specs:
            session = self._session
            self._specs[category] = session.spec(
                self._options.template,
                category=category,
                origin=session.origin(),
                program_env=session.environment(),
                place=Place.AUTO if self._plan.files.declared else Place.ORIGIN,
                first_slot=int(self._uses_slot),
                reports_start=bool(self._plan.flags.joblog or self._plan.flags.results),
            )
        return self._specs[category]

    def _sized_for(self, spec: Spec, row: Row, number: int) -> Spec:
        needs = self._plan.needs
        key = spec.id, needs.cells(row, number)
        if key not in self._sized:
            if len(self._sized) >= _SIZES_KEPT:
                self._sized.clear()
            own = self._options.with_(never_large, **needs.options(key[1], number)).template
            fields = ("request", "nodes", "states_nodes", "features", "timeout_s", "expected_s")
            self._sized[key] = self._session.spec(spec, **{name: getattr(own, name) for name in fields})
        return self._sized[key]

    def _spec_of_program(self, command: bytes) -> Spec:
        program = program_of(command)
        is_known = program in self._specs or len(self._specs) < _MOST_CATEGORIES
        return self._spec_for(program if is_known else "other")

    def _extra(self, row: Row, number: int) -> Extra | None:
        watched = self._named(row, number)
        if not self._plan.files.declared:
            return Extra(watched=watched) if watched else None
        files = self._plan.files.of(row, number)
        try:
            extra = TaskOptions().with_(never_large, **files).extra()
        except BadInput as error:
            raise BadInput(f"task {number}: {error.args[0]}", hint="give each file as NAME=PATH") from None
        extra.watched = watched
        leave_out_declared(extra)
        return extra
