"""Find the earlier task that a submission repeats, and say whether its result still stands.

Identical tasks pair off in order: if the last run submitted `f(1)` twice and this one does so three times,
the first two take its two results, and the third is new. This reads files, so it runs on a thread.
"""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from workyard.blobs.digests import DigestCache
from workyard.blobs.store import BlobStore
from workyard.journal.checksums import first_damaged
from workyard.journal.ids import IdTable
from workyard.journal.run_state import RunState
from workyard.journal.task_table import TaskEntry
from workyard.manager.files.tracking.named import NamedFiles
from workyard.manager.files.tracking.reads import ReadFiles
from workyard.manager.files.tracking.tracker import Tracker
from workyard.manager.resume import identity
from workyard.manager.resume.identity_index import IdentityIndex
from workyard.model.children import KEY_BYTES, root_name
from workyard.model.data import Stamp
from workyard.model.result import Outcome, Result, blobs_of
from workyard.model.task import SESSION_SHIFT, Extra, Spec, Task, When
from workyard.model.units import show_path
from workyard.pickling.interpreter.state import arguments_differ

_PLAIN = Extra()


class ResumeVerdict(NamedTuple):
    entry: TaskEntry | None
    reason: str = ""
    """Why the earlier task cannot stand for this one; empty if it can, whether or not it has ended."""
    evidence: str = ""


class Matcher:
    def __init__(
        self,
        run_state: RunState,
        contents: DigestCache,
        tracker: Tracker,
        own: int,
        directory: str,
        store: BlobStore,
    ) -> None:
        """`own` is the submitting session, and `directory` is where the journal lies now."""
        self._own, self._directory, self._store = own, directory, store
        self._run_state = run_state
        self._contents = contents
        self._specs: dict[int, bytes] = {}
        self._identity_index = IdentityIndex()
        self._named = NamedFiles(run_state, tracker)
        self._read = ReadFiles(run_state, tracker, self._named)
        self._confirmed: dict[bytes, bytes] = {}
        """The marks that files were found to match. Good only for one batch of submissions."""
        self._deleted: dict[bytes, Stamp] = {}
        """How the outputs that may stay deleted were left."""
        self._firsts = IdTable()
        self._children: dict[bytes, dict[bytes, int]] = {}
        """The latest task of each name, by its parent's name. See `Extra.lineage`."""
        if any(spec.depth for spec in run_state.specs.values()):
            for entry in self._oldest_first():
                if entry.spec.depth:
                    self._note_child(entry.task)
        taken = IdTable((earlier, new) for new, earlier in run_state.reused.items(own))
        self._unindexed = (
            entry
            for entry in self._oldest_first()
            if not entry.spec.depth and entry.task.id >> SESSION_SHIFT != own and entry.task.id not in taken
        )

    def _oldest_first(self) -> Iterator[TaskEntry]:
        """But a client that started afresh comes before all that preceded it."""
        afresh, sessions = self._run_state.afresh, self._run_state.sessions_with_entries()
        ordered = sorted(sessions, key=lambda number: -number if number in afresh else number)
        return itertools.chain.from_iterable(map(self._run_state.in_order, ordered))

    def begin_batch(self) -> None:
        """Files may have changed since the last submissions."""
        self._confirmed.clear()
        self._named.forget()
        self._read.forget()

    def children_of(self, parent: bytes, names: list[bytes]) -> list[Result | None]:
        """For each, the earlier result, unless that is a success which no longer stands."""
        self.begin_batch()
        known, results = self._children.get(parent, {}), []
        for name in names:
            entry = self._run_state.entries.get(known.get(name, 0))
            result = entry.result if entry else None
            if entry and result and not result.outcome and self._why_not(entry, entry.spec, entry.task)[0]:
                result = None
            results.append(result)
        return results

    def _note_child(self, task: Task) -> None:
        lineage = task.extra.lineage if task.extra else b""
        self._children.setdefault(lineage[:KEY_BYTES], {})[lineage[KEY_BYTES:]] = task.id

    def _why_not_below(self, entry: TaskEntry) -> tuple[str, str] | None:
        """A result also rests on the files that the task's descendants read."""
        lineage = entry.task.extra.lineage if entry.task.extra else b""
        parents = [lineage[KEY_BYTES:] or root_name(entry.first)]
        while parents:
            for name, task_id in self._children.get(parents.pop(), {}).items():
                parents.append(name)
                child = self._run_state.entries.get(task_id)
                if child and child.result and not child.result.outcome:
                    reason = self._named.why_not(child, child.task) or self._read.why_not(child)
                    if reason:
                        return reason
        return None

    @functools.cached_property
    def _labelled(self) -> dict[str, int]:
        tasks = (entry.task for entry in self._run_state.in_order())
        return {task.extra.label: task.id for task in tasks if task.extra and task.extra.label}

    def _spec_identity(self, spec: Spec) -> bytes:
        if spec.id not in self._specs:
            self._specs[spec.id] = identity.of_spec(
                spec, self._run_state.directories.get(spec.id, self._directory)
            )
        return self._specs[spec.id]

    def _identity(self, spec: Spec, task: Task) -> bytes:
        parents = [self._first(parent.id) for parent in task.extra.parents] if task.extra else []
        return identity.of_task(spec, self._spec_identity(spec), task, parents)

    def _take(self, spec: Spec, task: Task) -> TaskEntry | None:
        """Tasks mostly come as they came before. For as long as they do, none needs hashing."""
        if entry := next(self._unindexed, None):
            if identity.is_plainly_same(entry.spec, entry.task, spec, task) and self._spec_identity(
                entry.spec
            ) == self._spec_identity(spec):
                return entry
            for other in itertools.chain([entry], self._unindexed):
                self._identity_index.add(self._identity(other.spec, other.task), other.task.id)
        earlier_id = self._identity_index.take(self._identity(spec, task))
        return None if earlier_id is None else self._run_state.entries.get(earlier_id)

    def _first(self, task_id: int) -> int:
        if entry := self._run_state.entries.get(task_id):
            return entry.first
        if task_id >> SESSION_SHIFT < self._own:
            return self._firsts_of_remade.get(task_id, task_id)
        return self._firsts.get(task_id, task_id)

    @functools.cached_property
    def _firsts_of_remade(self) -> dict[int, int]:
        """What was made from such a task's outputs still names it as a parent."""
        entries = self._run_state.entries
        return {old: entry.first for entry in entries for old in (entry.task.extra or _PLAIN).remakes}

    def match(self, spec: Spec, task: Task, aliases: IdTable) -> ResumeVerdict:
        """`aliases` maps the session's ids to those of the earlier tasks that stood for them."""
        extra = task.extra or _PLAIN
        for parent in extra.parents:
            parent.id = aliases.get(parent.id, parent.id)
        if (entry := self._take(spec, task)) is None:
            return ResumeVerdict(None, *self._why_new(spec, task))
        self._firsts[task.id] = entry.first
        return ResumeVerdict(entry, *self._why_not(entry, spec, task))

    def why_start_over(self, entry: TaskEntry, inputs: list[Stamp], spec: Spec, task: Task) -> str:
        """Why `task` cannot go on from a checkpoint of `entry`, whose attempt began with these inputs."""
        as_then = replace(entry, worker="any", inputs=inputs, result=None, files=None)
        reason, evidence = self._why_not(as_then, spec, task)
        return f"{reason} ({evidence})" if evidence else reason

    def _why_new(self, spec: Spec, task: Task) -> tuple[str, str]:
        label = task.extra.label if task.extra else ""
        earlier = self._run_state.entries.get(self._labelled.get(label, 0)) if label else None
        if earlier is None:
            return "new or changed", ""
        if earlier.task.body != task.body:
            return "command changed", ""
        if earlier.spec.env != spec.env:
            return "environment changed", ""
        return "inputs, outputs or parents changed", ""

    def _why_not(self, entry: TaskEntry, spec: Spec, task: Task) -> tuple[str, str]:
        result, extra = entry.result, task.extra or _PLAIN
        if result and result.outcome is not Outcome.SUCCESS:
            return "unfinished" if result.outcome in (
                Outcome.CANCELLED,
                Outcome.HALTED,
            ) else "failed before", ""
        if extra is not _PLAIN or entry.files or entry.inputs:
            earlier = (entry.task.extra or _PLAIN).parents
            for old, new in zip(earlier, extra.parents, strict=True):
                if old.id != new.id and not self._has_remade(new.id, old.id):
                    return "a parent runs again", ""
            if (result or entry.worker) and (name := self._changed_input(entry, extra)):
                return "an input changed", show_path(name)
            if result and (
                name := self._changed_output(entry.files or [], extra) or self._remade(entry, extra)
            ):
                return "an output is missing or changed", show_path(name)
            if (result or entry.worker) and (reason := self._named.why_not(entry, task)):
                return reason
        if result and self._children and (reason := self._why_not_below(entry)):
            return reason
        if result and (result.reads or result.detail):
            read_arguments = result.detail and result.detail.read_arguments
            if read_arguments and arguments_differ(entry.spec.interpreter, spec.interpreter):
                return "the program's arguments changed", ""
            return self._read.why_not(entry) or why_not_whole(self._store, result)
        return "", ""

    def _has_remade(self, task_id: int, earlier_id: int) -> bool:
        """If so, what was made from the earlier task's outputs stands as long as the new ones are alike."""
        entry = self._run_state.entries.get(task_id)
        return bool(entry and entry.result and entry.task.extra and earlier_id in entry.task.extra.remakes)

    @functools.cached_property
    def _last_makers(self) -> dict[bytes, int]:
        makers: dict[bytes, int] = {}
        for entry in self._run_state.entries:
            for output in (entry.worker and entry.task.extra and entry.task.extra.outputs) or ():
                if output.shallow:
                    makers[output.name] = max(entry.task.id, makers.get(output.name, 0))
        return makers

    def _remade(self, entry: TaskEntry, extra: Extra) -> bytes:
        """The name of a shallow output that a later task has written, which no digest would show."""
        for output in extra.outputs or ():
            if output.shallow and self._last_makers.get(output.name, 0) > entry.task.id:
                return output.name
        return b""

    def _matches(self, path: bytes, stamp: Stamp, shallow: bool) -> bool:
        # One task's output is the next one's input, and many tasks share an input.
        if self._confirmed.get(path) == stamp.mark:
            return True
        if left := self._deleted.get(path):
            return shallow or left.mark == stamp.mark or left.digest == stamp.digest
        if (matches := self._contents.matches(path, stamp, shallow)) and not shallow:
            self._confirmed[path] = stamp.mark
        return matches

    def _changed_input(self, entry: TaskEntry, extra: Extra) -> bytes:
        stamps = iter(entry.inputs or ())
        for given in extra.inputs or ():
            if given.path and not (
                (stamp := next(stamps, None)) and self._matches(given.path, stamp, given.shallow)
            ):
                return given.name or given.path
        return b""

    def _changed_output(self, files: list[Stamp], extra: Extra) -> bytes:
        stamps = iter(files)
        for output in extra.outputs or ():
            stamp = next(stamps, None)
            if output.deleted and stamp:
                self._deleted[output.path] = stamp
            elif output.when is not When.FAILURE and not (
                stamp and self._matches(output.path, stamp, output.shallow)
            ):
                return output.name or output.path
        return b""


def why_not_whole(store: BlobStore, result: Result) -> tuple[str, str]:
    if not (blobs := blobs_of(result)):
        return "", ""
    if not all(blob.key for blob in blobs):
        return "the result was not kept", ""
    if path := first_damaged(store, blobs):
        return "the stored result is damaged or gone", show_path(os.path.realpath(path))
    return "", ""
