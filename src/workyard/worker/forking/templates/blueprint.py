"""What tells one template from another."""

import os

from msgspec import Struct

from workyard.model.task import FirstImports

_READ_AT_START = (b"PYTHON", b"LD_", b"GLIBC_", b"MALLOC_", b"LANG", b"LC_")
"""How the variables begin that Python and the C library read only when a process starts."""


class Ahead(Struct, frozen=True, array_like=True):
    """A function's first imports, with what they could depend on."""

    imports: FirstImports
    interpreter: bytes
    """As in the Spec."""
    program: tuple[int, bytes]
    """Its session, and the digest of its modules. What an import read is no good for the next program."""


class Blueprint(Struct, frozen=True, array_like=True):
    variables: tuple[tuple[bytes, bytes], ...]
    """The tasks' whole environment, sorted."""
    directory: bytes
    libraries: tuple[str, ...]
    ahead: Ahead | None = None

    def has_imports(self) -> bool:
        return bool(self.libraries or self.ahead)

    def with_fewer_imports(self) -> "Blueprint":
        """What to try if its template cannot be shared."""
        return Blueprint(self.variables, self.directory, self.libraries if self.ahead else ())

    def needs_new_interpreter(self) -> bool:
        """Whether a copy of this process would miss a variable such as PYTHONHASHSEED."""
        return any(name.startswith(_READ_AT_START) for name, _ in os.environb.items() ^ self.variables)

    def needs_template(self) -> bool:
        return self.has_imports() or self.needs_new_interpreter()
