"""A snapshot as it travels. `Spec.function` is an encoded Manifest, followed by the blobs that it names."""

import msgspec

from workyard.pickling.definitions.homes import Key


class VariableEntry(msgspec.Struct, array_like=True, gc=False):
    """One variable."""

    key: Key
    version: int
    uses: list[Key]
    """The variables that its value holds, or that its code names."""
    may_change: list[Key]
    """Those in which its code may keep what it works out."""


class VariableGroup(msgspec.Struct, array_like=True, gc=False):
    """Variables that are pickled together, because they share objects. Most groups have one."""

    entries: list[VariableEntry]
    serial: int
    """Groups with the same serial have the same pickle. It is 0 for one that is left to the import."""
    pieces: list[bytes | int]
    """Each is there, or is a place in `Spec.function`."""
    can_be_copied: bool
    """It is left to the import, and a worker should keep a copy with which to undo what tasks do to it."""
    is_needed: bool
    """If not, a worker that cannot load it goes on without it."""


class Manifest(msgspec.Struct, array_like=True):
    modules: list[str]
    """To import first, in this order."""
    groups: list[VariableGroup]
    """In the order in which they can be loaded."""
    function: Key
    spares: int
    """The place in `Spec.function` of a manifest of the script's other definitions, or 0."""
    script: bytes
    """The script's path, if it has one."""
    is_afresh: bool
    """The function carries data as an argument would, so each call loads its own copy."""
    hidden: list[str] = []
    """The script's variables of which a process may have an old value, and which the call must not see."""
    provided: list[Key] = []
    """The variables that the initializer's own code assigns."""
