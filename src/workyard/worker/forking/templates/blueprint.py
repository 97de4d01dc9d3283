"""What tells one template from another."""

import os

from msgspec import Struct

_READ_AT_START = (b"PYTHON", b"LD_", b"GLIBC_", b"MALLOC_", b"LANG", b"LC_")
"""How the variables begin that Python and the C library read only when a process starts."""


class Blueprint(Struct, frozen=True, array_like=True):
    variables: tuple[tuple[bytes, bytes], ...]
    """The tasks' whole environment, sorted."""
    directory: bytes
    libraries: tuple[str, ...]

    def needs_new_interpreter(self) -> bool:
        """Whether a copy of this process would miss a variable such as PYTHONHASHSEED."""
        return any(name.startswith(_READ_AT_START) for name, _ in os.environb.items() ^ self.variables)

    def needs_template(self) -> bool:
        return bool(self.libraries) or self.needs_new_interpreter()
