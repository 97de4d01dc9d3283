"""Keep what a failed attempt wrote, where nobody will take it for a result. This blocks on the disk."""

import os
from collections import deque
from collections.abc import Iterable, Sequence

from workyard.journal.made import Made, is_directory
from workyard.manager.preserve.moving import inside, move_missing
from workyard.model.result import Result
from workyard.model.task import Output, Spec, show_id

_WITHOUT_JOURNAL = b".workyard-failed"
_REMEMBERED = 10_000


class KeptFiles:
    """Gives each attempt a directory. `journal_in` is empty for a run that leaves nothing else behind."""

    def __init__(self, journal_in: bytes, run: str) -> None:
        self._journal_in, self._run = journal_in, run.encode()
        self.delivered: deque[bytes] = deque(maxlen=_REMEMBERED)
        """The latest destinations of successes. A task that fails may share one, and must leave it alone."""

    def of(self, spec: Spec, result: Result, kind: bytes = b"failed") -> bytes:
        if above := os.path.dirname(spec.made_in) or self._journal_in:
            root = os.path.join(above, kind)
        else:
            root = os.path.join(spec.origin.path if spec.origin else os.getcwdb(), _WITHOUT_JOURNAL)
        return b"%s/%s/task-%s-attempt-%d" % (root, self._run, show_id(result.id).encode(), result.attempt)


def name_in(spec: Spec, output: Output) -> bytes:
    """What an output is called where it is kept: by a workflow's name for it, or else by the task's."""
    return output.path.removeprefix(spec.origin.path + b"/") if spec.made_in and spec.origin else output.name


def keep(directory: bytes, files: Iterable[tuple[bytes, bytes]]) -> None:
    """Move each path to its name in the directory."""
    # The deepest go first, so that none goes through a link that another has brought.
    for path, name in sorted(files, key=lambda file: -inside(directory, file[1]).count(b"/")):
        move_missing(path, inside(directory, name))


def keep_in_place(directory: bytes, made: Made, files: Sequence[tuple[bytes, bytes]]) -> None:
    """As `keep`, for a rule's outputs at their destinations. Of a directory, only what the rule made goes."""
    for path, name in files:
        if is_directory(path):
            made.clear(path, inside(directory, name))
    keep(directory, [file for file in files if os.path.isfile(file[0]) or os.path.islink(file[0])])
