"""A slot's private directory: inputs in, outputs out. It is made once, and reused while it stays clean.

For each task, `open` empties it and copies the inputs in, `collect` packs the outputs and looks for files
that would be lost, and `close` ends the task's use of it. It lies at `fence/above/sandbox`, and `fence` is
read-only. So `echo > ../x` is noticed afterwards, and `echo > ../../x` fails. For a task that lists
`../../x`, it is moved one level down for as long as that runs.
"""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Sequence

from workyard.blobs.sandbox_rules import is_strict, source_key, staged_inputs
from workyard.model.data import Blob, TreeEntry
from workyard.model.errors import WorkyardError
from workyard.model.reports import (
    describe,
    detail_of,
    fail,
    over_limit,
    refuse_leftovers,
    refuse_strays,
    report_missing,
    show_names,
    usage_of,
)
from workyard.model.result import Outcome, Result
from workyard.model.settings import RUNS
from workyard.model.task import Extra, Input, Output, Place, Spec, Task, When
from workyard.model.units import MB
from workyard.shell.stages import NOT_STARTED
from workyard.system.trees import Children, Member, ancestors, children_of, is_confined, is_within, walk
from workyard.worker.machine import disk
from workyard.worker.machine.workspace import Workspace, uncopied_key
from workyard.worker.task.linked_inputs import LinkedInputs
from workyard.worker.task.outbox import Outbox

_TICK_S = 2
_ABOVE, _NAME = b"/fence/above", b"sandbox"
_RUNS = RUNS.encode()
_TEMP = b".workyard-tmp"
"""The TMPDIR that lies inside a numbered sandbox."""


def sandbox_path(workspace: Workspace, directory: bytes, spec: Spec, task: int) -> bytes:
    """Where a task's sandbox is while it runs in the slot with that directory."""
    if spec.numbered_sandbox:
        return workspace.numbered_sandbox(task)
    return directory + _ABOVE + b"/above" * (spec.levels_above - 1) + b"/" + _NAME


def resting_path(directory: bytes) -> bytes:
    return directory + _ABOVE + b"/" + _NAME


def _mark(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _files(members: list[Member]) -> list[bytes]:
    return [name for name, status in members if not stat.S_ISDIR(status.st_mode)]


def _remembered(known: dict[bytes, list[Member]], directory: bytes) -> list[Member]:
    if directory not in known:
        known[directory] = children_of(directory)
    return known[directory]


class Sandbox:
    def __init__(self, workspace: Workspace, directory: bytes, outbox: Outbox) -> None:
        self.path = self._rest = resting_path(directory)
        self._above = os.path.dirname(self._rest)
        self.variables: dict[bytes, bytes] = {}
        self._workspace, self._directory, self._outbox = workspace, directory, outbox
        self._links = LinkedInputs(directory + b"/links")
        self._levels_above = 0
        self._made_numbered: bool | None = None
        self._clean, self._spoiled = True, False
        self._staged: dict[bytes, tuple[int, int]] | None = None
        """The marks of what the task found, if they are needed. None if it ran in another process."""

    def open(self, spec: Spec, task: Task, era: int) -> None:
        self.clear()
        # A cleaner of /tmp may have taken the empty directory.
        if self._made_numbered not in (None, spec.numbered_sandbox) or not os.access(self._rest, os.F_OK):
            self._remove()
        self._clean = False
        if self._made_numbered is None:
            os.makedirs(self._rest)
            # What goes to `..` is found afterwards. What goes to `../..` is refused.
            os.chmod(os.path.dirname(self._above), 0o500)
            self._made_numbered, self.variables = spec.numbered_sandbox, {}
            if spec.numbered_sandbox:
                os.mkdir(self._rest + b"/" + _TEMP)
        if spec.numbered_sandbox:
            self._take_name(self._workspace.numbered_sandbox(task.id))
        elif spec.levels_above > 1:
            self.path = sandbox_path(self._workspace, self._directory, spec, task.id)
            os.renames(self._rest, self.path)
        self._levels_above, self._spoiled = spec.levels_above, bool(spec.levels_above)
        inputs = staged_inputs(task)
        # A directory goes in before any input that is named inside it.
        for file in sorted(inputs, key=lambda file: file.name.count(b"/")):
            self._stage(file, task, era, spec)
        if task.extra:
            self._prepare_outputs(spec, task.extra)
        self._staged = {}
        if task.extra and (spec.mirrors_origin or is_strict(spec, task)):
            self._staged = self._backdate()

    def collect(self, spec: Spec, task: Task, result: Result, limit_mb: int = 0) -> None:
        """Add the outputs and the disk used to the result, and fail it if the files are not as declared."""
        self._levels_above = spec.levels_above
        if not self._return_for_copies(result):
            self._collect(spec, task, result, limit_mb)
        if spec.links_inputs:
            self._links.check_unchanged(result)

    def _return_for_copies(self, result: Result) -> bool:
        """Hand the task back if it might have ended otherwise with files in place of links."""
        if not self._links or result.outcome not in (Outcome.SUCCESS, Outcome.EXIT):
            return False
        if (detail := detail_of(result)).exit_code in NOT_STARTED:
            return False
        staged = self._staged or {}
        made = (
            self.path + b"/" + name
            for name, status in disk.listing(self.path)
            if stat.S_ISREG(status.st_mode) and staged.get(name) != _mark(status)
        )
        if names := self._links.in_doubt(made):
            fail(result, Outcome.RETURNED, f"it needs a copy of {show_names(names)}")
            detail.inputs_to_copy = names
        return bool(names)

    def _collect(self, spec: Spec, task: Task, result: Result, limit_mb: int) -> None:
        outputs = task.extra.outputs if task.extra else None
        strays = [] if spec.numbered_sandbox else self._strays(task)
        if not outputs and not strays and self._is_empty():
            self._clean = not self._spoiled
            return
        # The outputs are part of what is measured, so each directory is read once for both.
        children = functools.partial(_remembered, {})
        present = [member for member in disk.listing(self.path, children) if member[0] != _TEMP]
        used_mb = usage_of(result).disk_mb = sum([status.st_blocks for _, status in present]) * 512 / MB
        if 0 < limit_mb < used_mb and result.outcome is not Outcome.MEMORY:
            fail(result, Outcome.DISK, *over_limit("disk", used_mb, limit_mb))
        if strays and result.outcome is Outcome.SUCCESS and spec.place is Place.AUTO and outputs != []:
            refuse_strays(result, strays)
        elif strays and result.outcome is Outcome.SUCCESS and spec.levels_above:
            summary = f"left files that would have been thrown away: {show_names(strays)}"
            fail(
                result,
                Outcome.LEFTOVERS,
                summary,
                "Above its sandbox, only a rule's listed outputs come back.",
            )
        if outputs:
            self._send(spec, outputs, result, present, children)
        elif result.outcome is Outcome.SUCCESS and is_strict(spec, task):
            staged = self._staged or {}
            untouched = {name for name, status in present if staged.get(name) == _mark(status)}
            refuse_leftovers(result, _files(present), untouched)
        if spec.mirrors_origin and (unlisted := self._unlisted(task, present, result)):
            self._mend_links(unlisted)
            detail = detail_of(result)
            detail.outputs = [*detail.outputs, self._pack_or_fail(result, b".", children, unlisted)]

    def close(self) -> None:
        """Give up the task's name for the directory, which its next attempt may want."""
        path, self.path = self.path, self._rest
        if path != self._rest:
            try:
                os.rename(path, self._rest)
            except OSError:
                self._clean = False

    def clear(self) -> None:
        self._links.clear()
        # Removing and making a directory can cost more than a short task, so it is emptied if it can be.
        if not self._clean:
            temp = _TEMP if self._made_numbered else b""
            emptied = disk.empty(self._rest, temp) and (not temp or disk.empty(self._rest + b"/" + temp))
            if self._spoiled or not emptied:
                self._remove()
            self._clean, self._spoiled = True, False

    def _remove(self) -> None:
        disk.remove(os.path.dirname(self._above))
        self._made_numbered = None

    def _strays(self, task: Task) -> list[bytes]:
        """The files that the task wrote beside its directory, and does not list."""
        with contextlib.suppress(OSError):
            if os.listdir(self._above) == [_NAME]:
                return []
        self._spoiled = True
        outputs = (task.extra and task.extra.outputs) or ()
        own = {self.path, *(os.path.normpath(self.path + b"/" + one.name) for one in staged_inputs(task))}
        own.update(os.path.normpath(self.path + b"/" + one.name) for one in outputs)
        paths = (self._above + b"/" + name for name in _files(disk.listing(self._above)))
        return [
            os.path.relpath(path, self.path)
            for path in paths
            if own.isdisjoint((path, *ancestors(path))) and b"/__pycache__/" not in path
        ]

    def _take_name(self, path: bytes) -> None:
        try:
            os.rename(self._rest, path)
        except OSError:
            disk.remove(path)
            os.rename(self._rest, path)
        self.path = path
        self.variables = dict.fromkeys((b"TMPDIR", b"TEMP", b"TMP"), path + b"/" + _TEMP)

    def _is_empty(self) -> bool:
        try:
            if self._made_numbered:
                return os.listdir(self.path) == [_TEMP] and not os.listdir(self.path + b"/" + _TEMP)
            return not os.listdir(self.path)
        except OSError:
            return False

    def _inside(self, name: bytes) -> bytes:
        if is_confined(name):
            return self.path + b"/" + name
        if not is_within(plain := os.path.normpath(name), self._levels_above):
            raise WorkyardError(f"the name {show_names([name])} leaves the sandbox")
        return os.path.normpath(self.path + b"/" + plain)

    def _make_parent(self, name: bytes) -> bytes:
        target = self._inside(name)
        if (parent := target.rpartition(b"/")[0]) != self.path:
            top = self._above if self._levels_above else self.path
            if not (os.path.realpath(parent) + b"/").startswith(top + b"/"):
                raise WorkyardError(f"{show_names([name])} lies behind a link")
            os.makedirs(parent, exist_ok=True)
        return target

    def _prepare_outputs(self, spec: Spec, extra: Extra) -> None:
        for name in extra.directories:
            self._make_parent(name + b"/any")
        for output in extra.outputs or ():
            if output.staged and b"/" in output.name:
                if spec.place is Place.AUTO:
                    self._make_parent(output.name)
                elif (
                    spec.mirrors_origin and not output.shallow and os.path.lexists(self._inside(output.name))
                ):
                    # An input directory has brought the old output, which must not pass for a new one.
                    disk.remove(self._make_parent(output.name))

    def _unlisted(self, task: Task, present: list[Member], result: Result) -> list[Member]:
        """What the task made or changed besides its outputs, with the directories that lead there."""
        listed = {output.name for output in (task.extra and task.extra.outputs) or ()} | {_RUNS}
        if self._staged is None:
            listed.update(file.name for file in staged_inputs(task))
        staged, wanted = self._staged or {}, set[bytes]()
        for name, status in present:
            if name in listed or staged.get(name) == _mark(status):
                continue
            if stat.S_ISDIR(status.st_mode):
                is_new = name not in staged and result.outcome is Outcome.SUCCESS
            else:
                is_new = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            if is_new and listed.isdisjoint(ancestors(name)) and b"__pycache__" not in name.split(b"/"):
                wanted.update((name, *ancestors(name)))
        return [(b"", os.stat(self.path)), *(one for one in present if one[0] in wanted)] if wanted else []

    def _mend_links(self, members: list[Member]) -> None:
        """That of `ln -s $PWD/a b` would lead nowhere at home, nor would a linked input that was moved."""
        for path in (self.path + b"/" + name for name, status in members if stat.S_ISLNK(status.st_mode)):
            if (target := os.readlink(path)).startswith(self.path + b"/"):
                mended = os.path.relpath(target, os.path.dirname(path))
            else:
                mended = self._links.original(target)
            if mended:
                with contextlib.suppress(PermissionError):
                    os.unlink(path)
                    os.symlink(mended, path)

    def _backdate(self) -> dict[bytes, tuple[int, int]]:
        """Mark the inputs, and make them look older, so that a change within one clock tick shows too."""
        marks, earlier = {}, time.time() - _TICK_S
        for name, status in disk.listing(self.path):
            if stat.S_ISREG(status.st_mode):
                os.utime(path := self.path + b"/" + name, (earlier, earlier))
                status = os.stat(path)
            marks[name] = _mark(status)
        return marks

    def _stage(self, file: Input, task: Task, era: int, spec: Spec) -> None:
        from workyard.blobs import archive

        def place(blob: Blob, path: bytes, mode: int) -> None:
            member = path[len(target) + 1 :]
            if not (
                spec.links_inputs and self._links.add(file, member, blob, path, mode, spec.links_writable)
            ):
                self._place(blob, path, mode)

        target = self._make_parent(file.name)
        if b"/" in file.name:
            disk.remove(target)  # The directory that holds it may be an input too.
        if file.entries:
            archive.unpack(archive.expand(file.entries, self._workspace.read), target, place)
        elif file.url or file.command:
            from workyard.worker.task.sources import obtain

            disk.copy(
                obtain(file, self._workspace.cached(source_key(file, task, era)), self._directory), target
            )
        else:
            disk.copy(file.path, target)

    def _place(self, blob: Blob, path: bytes, mode: int) -> None:
        try:
            os.link(self._workspace.cached(uncopied_key(blob.digest)), path)
        except FileNotFoundError:
            disk.copy_file(self._workspace.cached(blob.digest), path, mode)
        else:
            os.chmod(path, mode)

    def _send(
        self, spec: Spec, outputs: list[Output], result: Result, present: list[Member], children: Children
    ) -> None:
        succeeded = result.outcome is Outcome.SUCCESS
        wanted = {When.ALWAYS, When.SUCCESS if succeeded else When.FAILURE}
        there = {name for name, status in present if stat.S_ISREG(status.st_mode)}
        unseen = (out.name for out in outputs if out.staged and out.name not in there)
        absent = {name for name in unseen if not os.path.exists(self._inside(name))}
        missing = [out.name for out in outputs if out.name in absent and out.when in wanted - {When.FAILURE}]
        if missing and (succeeded or (spec.exit_is_result and result.outcome is Outcome.EXIT)):
            report_missing(result, missing, _files(present))
            wanted.add(When.FAILURE)
        sent: list[list[TreeEntry]] = []
        for output in outputs:
            is_due = (
                output.staged and (output.when in wanted or spec.keeps_failed) and output.name not in absent
            )
            sent.append(self._pack_or_fail(result, output.name, children) if is_due else [])
        detail_of(result).outputs = sent

    def _pack_or_fail(
        self, result: Result, name: bytes, children: Children, members: Sequence[Member] = ()
    ) -> list[TreeEntry]:
        """With `members`, those of the whole sandbox. A task that has failed already keeps its own cause."""
        try:
            root = self.path if members else self._inside(name)
            return self._pack(result.id, root, members or walk(root, children))
        except OSError as error:
            what = "the files that it left" if members else show_names([name])
            detail = detail_of(result)
            if detail.outcome in (Outcome.SUCCESS, Outcome.OUTPUT_MISSING):
                fail(result, Outcome.OUTPUT_STORE, f"cannot send {what}", describe(error))
            else:
                detail.message += f"\ncannot send {what}: {describe(error)}"
            return []

    def _pack(self, task: int, root: bytes, members: Sequence[Member]) -> list[TreeEntry]:
        from workyard.blobs import archive

        def add(path: bytes) -> Blob:
            real = os.path.realpath(path)
            private = real.startswith(self.path + b"/") and os.stat(real).st_nlink == 1
            return self._outbox.add(task, real, private=private)

        return archive.pack(root, lambda data: self._outbox.keep(task, [data]), add, members)
