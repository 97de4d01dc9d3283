"""Bytes and files as they travel: small ones inside a message, large ones by name."""

from enum import IntEnum

from msgspec import Struct

INLINE_LIMIT = 32 * 1024
"""Data up to this many bytes may ride in a message. Anything larger is a Blob."""
HASH_LIMIT = 256 << 20
"""A larger file is not read just to be recognised later: its size and times stand for it."""
LINK_LIMIT = 16 << 20
"""A larger input of a rule is linked into its sandbox where it can be, and so is not read either."""
DIGEST_BYTES, FILE_NAME_BYTES, RANDOM_NAME_BYTES = 32, 24, 16
"""The length of a `Blob.digest` tells whether it comes from content, from a file's status, or from chance."""
CHECKSUM_BYTES, CHECKSUMMED_NAME_BYTES = 16, 40
"""A random name may end in the content's XXH3 checksum, which is only for checking the stored copy later.

Nothing is looked up by a checksum. On data in the processor's cache it took 0.02 s a GB, and a digest 0.16 s.
"""


class Blob(Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """Content that is fetched over a bulk connection, by its BLAKE3 digest or by a name."""

    digest: bytes
    size: int
    key: bytes = b""
    """Which copy this is, in the `BlobStore` that chose the key. Empty if no store has it."""


Data = bytes | Blob


class EntryKind(IntEnum):
    FILE = 0
    DIRECTORY = 1
    LINK = 2  # `data` is the target
    PACK = 3  # `data` is an encoded list of further entries, so that a large tree is a few blobs


class TreeEntry(Struct, array_like=True, gc=False):
    """One item of a file or directory tree. The root has the empty path, and parents come first."""

    path: bytes
    kind: EntryKind
    mode: int
    data: Data = b""


class Use(IntEnum):
    """What a task does with something that it names, as far as can be told."""

    ARGUMENT = 0  # a file or directory, which it may read or write
    READ = 1  # a script, or what follows `<`
    PROGRAM = 2
    WRITE = 3  # what follows `>`
    APPEND = 4  # what follows `>>`
    PATTERN = 5  # every path that a wildcard matches
    VARIABLE = 6
    LISTING = 7  # only the names that a wildcard matches
    GROUP = 8  # all of `Spec.watched`
    COMMAND = 9  # a name that only PATH can turn into a program
    FILES = 10  # a directory, then many arguments that may be paths from it, with a NUL before each
    MENTION = 11  # a file whose name is in a script. It counts unless tasks are seen to write it.


class Named(Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """Something that a task names. Its result is reused only while that stays the same."""

    path: bytes
    """Absolute. For a variable, its name."""
    use: Use = Use.ARGUMENT
    digest: bytes = b""
    """Of a variable's value, under the user's key."""


class Change(IntEnum):
    NONE = 0
    GREW = 1  # it was made, or added to
    REWRITTEN = 2  # any other, deletion included


class Stamp(Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """What a file or tree looked like. While `mark` is unchanged, so is the content."""

    path: bytes
    mark: bytes
    """A digest of sizes and times; empty if the path did not exist."""
    digest: bytes = b""
    """A digest of the content, where it was read."""
    use: Use = Use.ARGUMENT
    """This and the rest are only for what a task named or read, whose marks are those of `system.marks`."""
    change: Change = Change.NONE
    """What happened to it while the task ran."""
    at: float = 0.0
    """When the manager looked. 0.1.0 left this out."""
    session: int = 0
    """The run's newest session at that time."""


class Reads(Struct, array_like=True, gc=False, omit_defaults=True):
    """Files that a function's process opened. Each batch refers to the one before, back to its start."""

    stamps: list[Stamp]
    token: int = 0
    previous: int = 0
    session: int = 0
    """The run's newest session, filled in by the manager."""


class Tally(Struct, array_like=True, gc=False):
    """How often tasks of one kind were seen to leave a file alone, to add to it and to rewrite it."""

    spared: int = 0
    grew: int = 0
    rewrote: int = 0


class FileHistory(Struct, array_like=True, gc=False):
    """The latest series of changes that the run's own tasks made to a file, with no other in between."""

    path: bytes
    use: Use
    first: bytes | None
    """Its mark before them. None if they undo what earlier tasks did."""
    last: bytes
    since: float
    session: int
    """The newest session in which one was made."""
    tallies: dict[int, Tally]
    gone: bool = False
    """A task then deleted it."""
    open: bool = False
    """Tasks may have written more since `last` was seen."""
