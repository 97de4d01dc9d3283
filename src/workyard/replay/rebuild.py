"""Make a journaled task whole again, with its environment, its parents' values and its large arguments."""

import os
import shutil
from collections.abc import Callable

from msgspec.structs import replace

from workyard.blobs.store import BlobStore, replace_blobs
from workyard.journal.checksums import first_damaged
from workyard.journal.directory import RunDirectory
from workyard.journal.environments import Environments
from workyard.model.data import Blob
from workyard.model.errors import WorkyardError, say
from workyard.model.result import Result
from workyard.model.task import CHILD, Spec, Task, show_id
from workyard.observe.task_history import task_histories
from workyard.system.environment import pack


def restore_environment(directory: RunDirectory, spec: Spec) -> None:
    if not Environments(directory).restore(spec):
        say("the task's environment is gone, or was stored under another key, so it gets this shell's")
        spec.program_env = pack(os.environb)


def fill_in_parents(directory: RunDirectory, task: Task) -> None:
    parents = task.extra.parents if task.extra else []
    lacking = {parent.id for parent in parents if parent.result is None}
    histories = task_histories(directory, lacking) if lacking else {}
    for parent in parents:
        needs = f"task {show_id(task.id)} needs task {show_id(parent.id)}"
        if not (result := parent.result or (parent.id in histories and histories[parent.id].result)):
            raise WorkyardError(f"{needs}, which has not finished")
        if parent.uses_value and result.detail and result.detail.kept_on:
            raise WorkyardError(f"{needs}, whose result was temporary")
        parent.result = result if parent.uses_value or result.outcome else Result(result.id)


def carry_blobs(spec: Spec, task: Task, source: BlobStore, target: BlobStore) -> tuple[Spec, Task]:
    """Copies that name blobs in the spool of `target`'s first session."""
    carry = _carrier(task, source, target)
    function, modules, extra = replace_blobs([spec.function, spec.modules, task.extra], carry)
    return replace(spec, function=function, modules=modules), replace(task, extra=extra)


def _carrier(task: Task, source: BlobStore, target: BlobStore) -> Callable[[Blob], Blob]:
    carried: dict[bytes, Blob] = {}

    def carry(blob: Blob) -> Blob:
        if blob.digest not in carried:
            copies = (blob, Blob(blob.digest, blob.size, source.replay_key(blob.digest)))
            if not (whole := next((it for it in copies if not first_damaged(source, [it])), None)):
                raise WorkyardError(
                    f"the run no longer has the large arguments or the code of task {show_id(task.id)}",
                    hint="replay the task that submitted it"
                    if task.id & CHILD
                    else "a run keeps those of the first 100 tasks that fail, and 64 MB of the others'",
                )
            carried[blob.digest] = Blob(blob.digest, blob.size, target.new_argument_key(0))
            shutil.copyfile(source.path(whole), target.path(carried[blob.digest]))
        return carried[blob.digest]

    return carry
