"""A directory input that is listed when its task is dispatched, and read only as it is sent."""

import os
import stat
from collections.abc import Sequence

from blake3 import blake3

from workyard.manager.files.digests import FileState
from workyard.model.data import RANDOM_NAME_BYTES, Blob, EntryKind, TreeEntry
from workyard.system.trees import Member

_MANY_FILES = 200


class UnreadDirectory(Blob, frozen=True):
    """A directory of many files, for a link in this process that reads them as it sends them."""

    members: Sequence[Member] = ()


def unread(path: bytes, seen: FileState) -> list[TreeEntry]:
    """Empty if it is small, or if reading might fail, which is then better found out at once."""
    user, members = os.geteuid(), seen.members
    kinds = {(status.st_mode, status.st_uid) for _, status in members} if len(members) > _MANY_FILES else ()
    if not kinds or not all(
        stat.S_IFMT(mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        and mode & (0o400 if owner == user else 0o004)
        for mode, owner in kinds
    ):
        return []
    name = (
        blake3(path + seen.mark).digest(RANDOM_NAME_BYTES) if seen.settled else os.urandom(RANDOM_NAME_BYTES)
    )
    return [
        TreeEntry(
            b"",
            EntryKind.PACK,
            0,
            UnreadDirectory(name, sum([status.st_size for _, status in members]), path, members),
        )
    ]
