"""What a program has around it that its tasks should have too: its environment, and its libraries."""

import os
import sys

from workyard.protocol.environment import pack


class Surroundings:
    def __init__(self) -> None:
        # Comparing the dict behind `os.environ` takes a fiftieth of the time of reading it in Python.
        self._live: dict[bytes, bytes] = vars(os.environb)["_data"]
        self._seen: tuple[dict[bytes, bytes], bytes] = {}, pack({})
        self._versions: dict[str, str] = {}

    def environment(self) -> bytes:
        """For `Spec.program_env`. It is the same object for as long as nothing changes."""
        variables, packed = self._seen
        if variables != self._live:
            variables = self._live.copy()
            self._seen = variables, (packed := pack(variables))
        return packed

    def versions(self, libraries: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
        """For `Spec.versions`. Each is read once, since an upgrade does not change what has been imported."""
        from workyard.protocol.libraries import versions_of

        names = sorted({library.partition(".")[0] for library in libraries} - sys.stdlib_module_names)
        if unknown := [name for name in names if name not in self._versions]:
            self._versions |= dict.fromkeys(unknown, "") | versions_of(unknown, sys.path)
        return tuple((name, self._versions[name]) for name in names if self._versions[name])
