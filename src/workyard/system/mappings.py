"""Which files this process has mapped into memory."""

import os
from typing import NamedTuple


class _Mapping(NamedTuple):
    addresses: range
    rights: bytes
    file: tuple[bytes, bytes]
    """Its device and inode."""
    path: bytes


def _mappings() -> list[_Mapping]:
    found = []
    with open("/proc/self/maps", "rb") as lines:
        for line in lines:
            span, rights, _, device, inode, *path = line.rstrip(b"\n").split(None, 5)
            addresses = range(*(int(end, 16) for end in span.split(b"-")))
            found.append(_Mapping(addresses, rights, (device, inode), b"".join(path)))
    return found


def read_only_file_at(address: int) -> os.stat_result | None:
    """The status of the file that is mapped there, if this process has no mapping that can write to it.

    A write through a mapping may leave a file's times as they were. Any other write changes them.
    """
    try:
        mappings = _mappings()
        here = next((it for it in mappings if address in it.addresses and it.path.startswith(b"/")), None)
        if here is None or any(b"w" in it.rights for it in mappings if it.file == here.file):
            return None
        return os.stat(here.path)
    except OSError:
        return None
