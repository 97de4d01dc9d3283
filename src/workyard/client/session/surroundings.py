"""What a program has around it that its tasks should have too: its environment, and its libraries."""

import os
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType

from workyard.snapshot import cpython
from workyard.system.environment import pack
from workyard.system.libraries import is_installed, is_users, versions_of


class Surroundings:
    def __init__(self) -> None:
        self._live: dict[bytes, bytes] = vars(os.environb)["_data"]
        self._seen: tuple[Callable[[], bool], bytes] = bool, b""
        """A check that the variables are as they were, which fails at first, and what they were."""
        self._versions: dict[str, str] = {}
        self._sizes = 0, 0
        """Of `sys.modules` and the script's variables, when `_imported` was found."""
        self._imported: set[str] = set()
        self._answers: dict[tuple[str, ...], tuple[tuple[str, str], ...]] = {}

    def environment(self) -> bytes:
        """For `Spec.program_env`. It is the same object for as long as nothing changes."""
        unchanged, packed = self._seen
        if not unchanged():
            # The check comes first, so that it can miss no change.
            unchanged, latest = _watch(self._live), pack(self._live.copy())
            self._seen = unchanged, (packed := packed if latest == packed else latest)
        return packed

    def versions(self, libraries: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
        """For `Spec.versions`: of a call's libraries, and of the rest that the user's code has imported.

        Those matter too, since a call that never names NumPy may be given its numbers.
        """
        sizes = len(sys.modules), len(vars(sys.modules["__main__"]))
        if sizes != self._sizes:
            self._sizes, self._imported, self._answers = sizes, _imported_by_user(), {}
        if (answer := self._answers.get(libraries)) is None:
            modules = {*libraries, *self._imported}
            names = sorted(
                {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"workyard"}
            )
            # Each is read once, since an upgrade does not change what has been imported.
            if unknown := [name for name in names if name not in self._versions]:
                self._versions |= dict.fromkeys(unknown, "") | versions_of(unknown, sys.path)
            answer = self._answers[libraries] = tuple(
                (n, self._versions[n]) for n in names if self._versions[n]
            )
        return answer


def _watch(variables: dict[bytes, bytes]) -> Callable[[], bool]:
    if cpython.IS_USABLE:
        return cpython.watch_dict(variables)
    saved = variables.copy()
    return lambda: variables == saved


def _imported_by_user() -> set[str]:
    """The installed modules that the variables of the script and of the user's modules come from."""
    # `vars` would set off a lazily loaded module.
    modules = [(name, one) for name, one in list(sys.modules.items()) if issubclass(type(one), ModuleType)]
    tables = {name: object.__getattribute__(module, "__dict__") for name, module in modules}
    files = {name: str(table.get("__file__") or "") for name, table in tables.items()}
    names_by_id = {id(module): name for name, module in modules}
    sources = {
        names_by_id.get(id(value)) or _home_of(value)
        for name, table in tables.items()
        if name == "__main__" or is_users(files[name])
        for value in list(table.values())
    }
    return {name for name in sources if is_installed(files.get(name, ""))}


def _home_of(value: object) -> str:
    is_definition = issubclass(type(value), type | FunctionType | BuiltinFunctionType)
    home = getattr(value if is_definition else type(value), "__module__", "")
    return home if isinstance(home, str) else ""
