"""Let a PythonTask import the modules among its inputs, which the next task in the process must not see."""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES


class SandboxImports:
    """Puts the sandbox first on the path until `close`, as a Python started there would have it."""

    def __init__(self, sandbox: bytes) -> None:
        self._inside = os.fsdecode(sandbox) + "/"
        self._path, self._modules = sys.path[:], set(sys.modules)
        sys.path.insert(0, self._inside)

    def close(self) -> bool:
        """Forget what came from the sandbox. False if some of it was compiled, and cannot be unloaded."""
        places = {name: _places(sys.modules[name]) for name in sys.modules.keys() - self._modules}
        sys.path[:] = self._path
        own = [name for name, paths in places.items() if any(map(self._holds, paths))]
        for name in own:
            del sys.modules[name]
        for entry in [entry for entry in sys.path_importer_cache if self._holds(entry)]:
            del sys.path_importer_cache[entry]
        return not any(path.endswith(tuple(EXTENSION_SUFFIXES)) for name in own for path in places[name])

    def _holds(self, path: str) -> bool:
        return (os.path.normpath(os.path.join(self._inside, path)) + "/").startswith(self._inside)


def _places(module: object) -> list[str]:
    if (spec := getattr(module, "__spec__", None)) is None:
        return []
    return [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
