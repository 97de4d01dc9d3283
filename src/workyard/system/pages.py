"""Get the pages of a large buffer in one call, instead of with a fault for each 4 KB that is written.

Reading 4 MB files into new buffers took 0.39 s a GB with this, and 0.55 s with `bytearray(size)`.
"""

import ctypes
import mmap

_POPULATE_WRITE = 23
_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)
_new_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


def populate(buffer: bytearray | memoryview) -> None:
    """For one that is about to be filled. Only a hint: Linux before 5.14 refuses it."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    _madvise(address - address % mmap.PAGESIZE, len(buffer), _POPULATE_WRITE)


def unfilled(size: int) -> bytearray:
    """A populated buffer that holds whatever was in its memory."""
    buffer: bytearray = _new_bytearray(None, size)
    populate(buffer)
    return buffer
