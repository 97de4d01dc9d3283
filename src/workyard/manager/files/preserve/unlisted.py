"""Let a rule's sandbox stand in for the working directory, so that a worker leaves what a local run would.

`s.bam: ; make-bam && index s.bam` also writes `s.bam.bai`. That comes back, and takes its place if the place
is free, or holds the rule's own earlier file. Otherwise it is held apart, and the user is told.

Here a worker chooses the names, which it must not be able to use to plant a start-up file or a key. So
nothing goes through a link, into a hidden directory that is there already, or under a hidden name in the
home directory, unless one of the rule's listed files lies that way. Everything here blocks on the disk.
"""

import os
import threading
from collections.abc import Container, Sequence

from blake3 import blake3

from workyard.journal.output_owners import is_directory
from workyard.journal.provenance import Product, unlisted_mark
from workyard.manager.files.preserve.moving import inside, move, move_aside
from workyard.manager.files.preserve.products import first_few, provenance_of, say_moved
from workyard.model.reports import detail_of, show_names
from workyard.model.result import Result
from workyard.model.task import Extra, Output, Spec, Task
from workyard.model.units import show_path
from workyard.system.trees import ancestors

# Two rules may return a file of one name at the same moment.
_ONE_AT_A_TIME = threading.Lock()


def directories_for(spec: Spec, outputs: Sequence[Output], coming: Container[bytes] = ()) -> list[bytes]:
    """The directories above a rule's outputs that it would find here, but for those that it is to make.

    `coming` names those that other rules have yet to make.
    """
    if not (nested := [one.name for one in outputs if one.staged and b"/" in one.name]) or not spec.origin:
        return []
    own = {output.name for output in outputs}
    above = {name for inner in nested for name in ancestors(inner)} - own
    return [
        name
        for name in sorted(above)
        if own.isdisjoint(ancestors(name))
        and (os.path.isdir(spec.origin.path + b"/" + name) or name in coming)
    ]


class Merger:
    """Puts one success's files among those that are there. `apart` is for those whose place is taken."""

    def __init__(self, spec: Spec, task: Task, apart: bytes) -> None:
        assert spec.origin
        self._spec = spec
        self._displaced: list[bytes] = []
        """The paths for which a file was held apart."""
        self._notices: list[str] = []
        extra = task.extra or Extra()
        self._apart, self._origin = apart, spec.origin.path + b"/"
        self._provenance = provenance_of(spec)
        self._outputs = dict.fromkeys(output.path for output in extra.outputs or ())
        # The first is what the rule is known by from now on.
        self._makers = [path.removeprefix(self._origin) for path in self._outputs] or [
            blake3(task.body).digest(16)
        ]
        listed = [*self._outputs, *(given.path for given in extra.inputs or ())]
        self._ways = {way for path in listed for way in (path, *ancestors(path))}
        self._placed: list[Product] = []

    def merge_all(self, own: Sequence[tuple[bytes, bytes]], unlisted: bytes, result: Result) -> list[str]:
        """`own` has the drafts and paths of listed directories that hold others' files too. Gives notices."""
        for draft, directory in own:
            os.makedirs(os.path.realpath(directory), exist_ok=True)
            self._merge_tree(draft, directory, is_own=True)
        if os.path.isdir(unlisted):
            self._merge_tree(unlisted, self._origin[:-1], is_own=False)
        if self._displaced:
            detail = detail_of(result)
            names = [os.path.relpath(path, self._origin) for path in self._displaced]
            detail.kept_in = self._apart
            note = f"the place of {show_names(names)} was not free, so that is in {show_path(self._apart)}"
            detail.message = "\n".join(filter(None, (detail.message, note)))
        return first_few(self._spec, self._notices)

    def _merge_tree(self, draft: bytes, directory: bytes, *, is_own: bool) -> None:
        """`is_own` says that the directory is a listed output, in which only listed files are others'."""
        with _ONE_AT_A_TIME:
            self._merge(draft, directory, is_own, is_open=True)
            placed, self._placed = self._placed, []
            self._provenance.add(placed)

    def _merge(self, draft: bytes, directory: bytes, is_own: bool, is_open: bool) -> None:
        for name in sorted(os.listdir(draft)):
            source, path = draft + b"/" + name, directory + b"/" + name
            is_free = is_open and not self._provenance.is_listed(path + b"/") and self._may_use(path, is_own)
            if path in self._outputs:
                continue  # It comes on its own.
            if is_directory(source):
                self._merge(source, path, is_own, is_free and _make_directory(path))
            elif not (is_free and self._place(source, path, is_own)) and not _are_alike(source, path):
                move(source, inside(self._apart, path.removeprefix(self._origin)))
                self._displaced.append(path)

    def _may_use(self, path: bytes, is_own: bool) -> bool:
        if path in self._ways:
            return True
        directory, name = os.path.split(path)
        if os.path.islink(path) and os.path.isdir(path):
            return False
        if is_own or not name.startswith(b"."):
            return True
        at_home = os.path.realpath(directory) == os.path.realpath(os.path.expanduser(b"~"))
        return not (at_home or os.path.isdir(path))

    def _place(self, source: bytes, path: bytes, is_own: bool) -> bool:
        if self._provenance.is_listed(path):
            return False
        if os.path.lexists(path):
            product = self._provenance.of(path)
            if product and product.maker:
                may_replace, is_as_left = product.maker in self._makers, product.mark == unlisted_mark(path)
            else:
                may_replace, is_as_left = is_own or self._was_made_here(path), False
            if not (may_replace and (os.path.isfile(path) or os.path.islink(path))):
                return False
            if not (is_as_left or _are_alike(source, path)):
                self._notices.append(say_moved(path, move_aside(path)))
        # An index must not look older than the file that it describes, which may have arrived later.
        os.utime(source, follow_symlinks=False)
        try:
            move(source, path)
        except PermissionError:
            return False
        self._placed.append(Product(path, unlisted_mark(path), maker=self._makers[0]))
        return True

    def _was_made_here(self, path: bytes) -> bool:
        """Whether it was written while this rule last ran in the working directory."""
        earlier = self._provenance.of(next(iter(self._outputs), b""))
        return bool(earlier and earlier.ran and earlier.ran[0] <= os.lstat(path).st_mtime <= earlier.ran[1])


def _make_directory(path: bytes) -> bool:
    try:
        os.makedirs(path, exist_ok=True)
    except (FileExistsError, PermissionError):
        return False
    return True


def _are_alike(source: bytes, path: bytes) -> bool:
    import filecmp

    try:
        if os.path.islink(source):
            return os.readlink(source) == os.readlink(path)
        return filecmp.cmp(source, path, shallow=False)
    except OSError:
        return False
