"""Walk and remove directory trees. Everything here blocks on the disk."""

import itertools
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import AnyStr

UNSAFE_PARTS = frozenset((b"", b".", b".."))

Member = tuple[bytes, os.stat_result]
"""A path relative to the root, which is itself the empty one, and a status."""
Children = Callable[[bytes], list[Member]]
_Identities = frozenset[tuple[int, int]]


def is_confined(name: bytes) -> bool:
    """Whether a relative name stays under its directory."""
    return b"\0" not in name and UNSAFE_PARTS.isdisjoint(name.split(b"/"))


def split_upward(name: bytes) -> tuple[int, bytes]:
    """How many times a name starts with `../`, and the rest."""
    levels = 0
    while name.startswith(b"../", 3 * levels):
        levels += 1
    return levels, name[3 * levels :]


def is_within(name: bytes, levels_above: int) -> bool:
    """Whether a relative name is confined, but for starting with `../` that many times at most."""
    levels, rest = split_upward(name)
    return levels <= levels_above and is_confined(rest)


def path_of(root: bytes, name: bytes) -> bytes:
    return root + b"/" + name if name else root


def ancestors(path: bytes) -> Iterator[bytes]:
    """The directories on the way to a path, nearest first."""
    while path := path.rpartition(b"/")[0]:
        yield path


def likely_paths(directory: AnyStr, texts: Sequence[AnyStr]) -> list[AnyStr]:
    """Leaves out those that begin with no entry of the directory. One listing is quicker than many looks."""
    try:
        with os.scandir(directory) as entries:
            names = {entry.name for entry in itertools.islice(entries, len(texts))}
    except OSError:
        return list(set(texts))
    if len(names) == len(texts):
        return list(set(texts))
    if isinstance(directory, str):
        slash, names = "/", names | {"", ".", "..", "~"}
    else:
        slash, names = b"/", names | {b"", b".", b".."}
    if slash not in directory[:0].join(texts):
        return list(names.intersection(texts))
    return [text for text in set(texts) if text.partition(slash)[0] in names]


def remove(path: str | bytes) -> bool:
    """Whether anything went. A link goes, and not what it points to. A pipe or a device stays."""
    try:
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode):
            shutil.rmtree(path)
        elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            os.unlink(path)
        else:
            return False
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def children_of(directory: bytes) -> list[Member]:
    """What a directory holds, in order, less what vanishes meanwhile. Links are not followed."""
    found: list[Member] = []
    if names := sorted(os.listdir(directory)):
        descriptor = os.open(directory, os.O_PATH)
        try:
            for name in names:
                try:  # noqa: SIM105 (`suppress` would add a quarter to the time)
                    found.append((name, os.lstat(name, dir_fd=descriptor)))
                except FileNotFoundError:
                    pass
        except OSError as error:
            error.filename = path_of(directory, name)
            raise
        finally:
            os.close(descriptor)
    return found


def walk(root: bytes, children: Children = children_of) -> list[Member]:
    """Everything at `root`, in order, with each directory's content right after it.

    A link that stays inside the tree is kept as a link. Any other would dangle elsewhere, so it is followed.
    """
    members: list[Member] = []
    pending: list[tuple[bytes, Iterator[Member], _Identities]] = [
        (b"", iter([(b"", os.stat(root))]), frozenset())
    ]
    while pending:
        prefix, rest, above = pending[-1]
        for name, status in rest:
            name = prefix + name
            if stat.S_ISLNK(status.st_mode):
                status = _link_status(root, name, status, above)
            members.append((name, status))
            if stat.S_ISDIR(status.st_mode):
                inside = above | {(status.st_dev, status.st_ino)}
                pending.append((name and name + b"/", iter(children(path_of(root, name))), inside))
                break
        else:
            pending.pop()
    return members


def _link_status(root: bytes, name: bytes, own: os.stat_result, above: _Identities) -> os.stat_result:
    """The link's own status if it is to stay a link, or else that of its target."""
    if not os.path.exists(path := path_of(root, name)):
        return own
    lands = os.path.normpath(os.path.join(os.path.dirname(name), os.readlink(path)))
    if is_confined(lands) and os.path.realpath(path).startswith(os.path.realpath(root) + b"/"):
        return own
    followed = os.stat(path)
    return own if (followed.st_dev, followed.st_ino) in above else followed
