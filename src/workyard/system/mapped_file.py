"""Map a file without keeping it open. `mmap.mmap` holds a descriptor, and a process may have only 1,024."""

import ctypes
import mmap
import os

_MAP_FIXED = 0x10
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)


class Mapped(mmap.mmap):
    digest: bytes


def map_privately(descriptor: int) -> Mapped:
    """The whole file. It can be written to, and the file does not change."""
    # An anonymous mapping has no descriptor, and unmaps whatever has been put in its place.
    mapped = Mapped(-1, os.fstat(descriptor).st_size, mmap.MAP_PRIVATE)
    address, access = ctypes.addressof(ctypes.c_char.from_buffer(mapped)), mmap.PROT_READ | mmap.PROT_WRITE
    if _mmap(address, len(mapped), access, mmap.MAP_PRIVATE | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapped
