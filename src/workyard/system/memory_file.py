"""A file that lives in memory and has no name."""

import os

_SYSTEM_CALL = {"x86_64": 319, "aarch64": 279, "riscv64": 279, "ppc64le": 360, "s390x": 350}
_CLOSE_ON_EXEC = 1


def memory_file(label: str) -> int:
    """Its descriptor. Conda builds Python against a C library too old to have `memfd_create`."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    import ctypes

    call = ctypes.CDLL(None, use_errno=True).syscall
    descriptor: int = call(_SYSTEM_CALL[os.uname().machine], label.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
