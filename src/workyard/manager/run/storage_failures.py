"""Decide whether a result that cannot be stored ends the run, or only its task.

Failing the task throws its work away, and if the fault is the disk's, that of every task after it. But
an output's path can also be one task's mistake, which should not end a million others.
"""

import errno
import os
from collections import Counter

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE)
MOST_IN_A_ROW = 3


class StorageFailures:
    def __init__(self, own_directory: bytes) -> None:
        self._own = own_directory + b"/"
        self._streaks: Counter[str] = Counter()

    def is_general(self, error: OSError) -> bool:
        """Whether the error itself shows that it is no fault of one task's."""
        path = error.filename2 or error.filename
        is_own = isinstance(path, str | bytes) and os.fsencode(path).startswith(self._own)
        return is_own or error.errno in _OF_THE_DISK

    def note_success(self, category: str) -> None:
        self._streaks.pop(category, None)

    def is_streak(self, category: str) -> bool:
        """Count a task whose outputs could not be stored. True if that makes too many in a row."""
        self._streaks[category] += 1
        return self._streaks[category] % MOST_IN_A_ROW == 0


def next_step(error: OSError) -> str:
    return "make room" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "make it writable"
