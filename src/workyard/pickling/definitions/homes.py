"""Where a definition is found by name, and whose code a module is."""

import contextvars
import sys
import types
from collections.abc import Iterator
from typing import Any

from workyard.pickling.definitions import cloud
from workyard.system.libraries import is_installed, is_standard

SCRIPT = "__main__"

Key = tuple[str, str]
"""A module's name, and a name in it that may have dots."""
Table = dict[str, Any]


def table_of(module: Any) -> Table:
    # Plain attribute access would set off a lazily loaded module.
    table: Table = object.__getattribute__(module, "__dict__")
    return table


def is_module(value: Any) -> bool:
    return issubclass(type(value), types.ModuleType)


def is_class(value: Any) -> bool:
    return issubclass(type(value), type)


def is_compiled_value(cls: type) -> bool:
    """Whether instances are hashed by value in compiled code, and so never change: a date, say."""
    hasher = None if cls is contextvars.ContextVar else cls.__hash__
    return (
        type(hasher) is types.WrapperDescriptorType
        and hasher is not object.__hash__
        and not cls.__dictoffset__
    )


def is_own_path(path: str) -> bool:
    """Whether it is outside the standard library and the installed packages."""
    return not (is_standard(path + "/") or is_installed(path + "/"))


def is_being_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return is_module(module) and getattr(table_of(module).get("__spec__"), "_initializing", False)


def module_everywhere(name: Any) -> types.ModuleType | None:
    """The loaded module of that name, if a worker would have one too."""
    module = sys.modules.get(name) if isinstance(name, str) else None
    if module is None or name == SCRIPT:
        return module
    if not is_module(module):
        return None if cloud.is_sent_by_value(name) else module
    table = table_of(module)
    # A compiled module makes its submodules by hand, so these have neither a spec nor a file.
    is_importable = table.get("__spec__") or table.get("__file__") or "." in name
    return module if is_importable and not cloud.is_sent_by_value(name) else None


def home_of(item: Any, name: str = "") -> Key | None:
    name = name or getattr(item, "__qualname__", "") or getattr(item, "__name__", "")
    module = getattr(item, "__module__", None)
    found: Any = module_everywhere(module)
    if found is None:
        return None
    for part in name.split("."):
        found = getattr(found, part, None)
    return (str(module), name) if found is item else None


def scope_of(function: types.FunctionType) -> str | None:
    """The module whose variables are its globals. None for one made by `exec`, say."""
    name = function.__globals__.get("__name__")
    module = module_everywhere(name)
    return name if module and is_module(module) and table_of(module) is function.__globals__ else None


class _Singletons:
    """The objects that libraries keep in their variables, such as `os.environ` and `dataclasses.MISSING`."""

    def __init__(self) -> None:
        self._module_count = 0
        self._by_package: dict[str, dict[int, Key]] = {}

    def home_of(self, item: Any) -> Key | None:
        """It is looked for in the package of its class. A bare `object()` may be any library's."""
        if is_compiled_value(type(item)):
            return None
        package = "" if type(item) is object else str(type(item).__module__).partition(".")[0]
        if self._module_count != len(sys.modules):
            self._module_count, self._by_package = len(sys.modules), {}
        if (homes := self._by_package.get(package)) is None:
            homes = self._by_package[package] = dict(_library_variables(package))
        home = homes.get(id(item))
        return home if home and table_of(sys.modules[home[0]]).get(home[1]) is item else None


def _library_variables(package: str) -> Iterator[tuple[int, Key]]:
    for name, module in sorted(sys.modules.copy().items(), reverse=True):
        if package in ("", name.partition(".")[0]) and is_module(module) and is_library(name):
            for variable, value in table_of(module).copy().items():
                if variable != "_" and (package or type(value) is object):
                    yield id(value), (name, variable)


def is_library(name: Any) -> bool:
    """Whether a loaded module is standard or installed."""
    module = module_everywhere(name)
    if module is None or name in (SCRIPT, "__mp_main__"):
        return False
    path = table_of(module).get("__file__") if is_module(module) else None
    return not (isinstance(path, str) and is_own_path(path)) or name.partition(".")[0] == "workyard"


singleton_home = _Singletons().home_of
