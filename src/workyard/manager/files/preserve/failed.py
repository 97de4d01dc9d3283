"""Keep what a failed attempt wrote, where nobody will take it for a result. This blocks on the disk."""

import os
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from workyard.journal.output_owners import OutputOwners, is_directory
from workyard.manager.files.preserve.moving import inside, move_missing
from workyard.model.data import Stamp
from workyard.model.reports import describe, detail_of, say_kept_in
from workyard.model.result import Result
from workyard.model.task import Output, Spec, show_id

_WITHOUT_JOURNAL = b".workyard-failed"
_REMEMBERED = 10_000


class KeptFiles:
    """Gives each attempt a directory. `journal_in` is empty for a run that leaves nothing else behind."""

    def __init__(self, journal_in: bytes, run: str) -> None:
        self._journal_in, self._run = journal_in, run.encode()
        self._delivered: deque[bytes] = deque(maxlen=_REMEMBERED)
        """The latest successes' destinations. A task that fails may share one, and must leave it alone."""

    def note_delivered(self, outputs: Sequence[Output]) -> None:
        self._delivered.extend([output.path for output in outputs])

    def of(self, spec: Spec, result: Result, kind: bytes = b"failed") -> bytes:
        if above := os.path.dirname(spec.made_in) or self._journal_in:
            root = os.path.join(above, kind)
        else:
            root = os.path.join(spec.origin.path if spec.origin else os.getcwdb(), _WITHOUT_JOURNAL)
        return b"%s/%s/task-%s-attempt-%d" % (root, self._run, show_id(result.id).encode(), result.attempt)

    def keep_failed(
        self,
        spec: Spec,
        result: Result,
        outputs: Sequence[Output],
        drafts: Mapping[int, bytes],
        before: Sequence[Stamp],
    ) -> None:
        """Move an attempt's files to its directory, and say so in its result.

        `drafts` has what came back, by the output's position; one past the last has the unlisted files.
        `before` is what was at each destination when the attempt began.
        """
        detail, directory = detail_of(result), self.of(spec, result)
        names = [*(_name_of(spec, output) for output in outputs), b"."]
        files, said = [(draft, names[index]) for index, draft in drafts.items()], [detail.message]
        try:
            if spec.made_in:
                own = zip(outputs, names, strict=False)
                in_place = [(one.path, name) for one, name in own if not (one.keep or one.shallow)]
                keep_in_place(directory, OutputOwners(spec.made_in), in_place)
            else:
                unsent = (pair for pair in enumerate(before) if pair[0] not in drafts)
                files += [(old.path, names[index]) for index, old in unsent if self._is_new_file(old)]
            _keep(directory, files)
        except OSError as error:
            said.append(f"not all that it had written could be kept: {describe(error)}")
        if os.path.isdir(directory):
            detail.kept_in = directory
            said.append(say_kept_in(directory))
        detail.message = "\n".join(filter(None, said))

    def _is_new_file(self, before: Stamp) -> bool:
        """Whether the attempt wrote straight to this destination. A directory may be there for others."""
        path = before.path
        is_new = not before.mark and os.path.isfile(path) and not os.path.islink(path)
        return is_new and path not in self._delivered


def _name_of(spec: Spec, output: Output) -> bytes:
    """What an output is called where it is kept: by a workflow's name for it, or else by the task's."""
    return output.path.removeprefix(spec.origin.path + b"/") if spec.made_in and spec.origin else output.name


def _keep(directory: bytes, files: Iterable[tuple[bytes, bytes]]) -> None:
    """Move each path to its name in the directory."""
    # The deepest go first, so that none goes through a link that another has brought.
    for path, name in sorted(files, key=lambda file: -inside(directory, file[1]).count(b"/")):
        move_missing(path, inside(directory, name))


def keep_in_place(directory: bytes, made: OutputOwners, files: Sequence[tuple[bytes, bytes]]) -> None:
    """Move a rule's outputs away from their destinations. Of a directory, only what the rule made goes."""
    for path, name in files:
        if is_directory(path):
            made.clear(path, inside(directory, name))
    _keep(directory, [file for file in files if os.path.isfile(file[0]) or os.path.islink(file[0])])
