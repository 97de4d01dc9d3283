"""The libraries that a function imports before it does anything else, which a worker may import ahead.

A later import stays where it is, since the function may first set a variable that the library reads.
"""

import functools
import sys
import types
from importlib.machinery import PathFinder

from workyard.pickling.definitions.bytecode import first_imports
from workyard.system.libraries import is_installed


def first_libraries(function: object) -> list[str]:
    names: list[str] = []
    statements = first_imports(function.__code__) if type(function) is types.FunctionType else []
    for level, module, members in statements:
        top = module.partition(".")[0]
        if not level and top in sys.stdlib_module_names:
            continue
        if level or not _is_library(top):
            break
        names += [module, *(f"{module}.{member}" for member in members)]
    return names


@functools.cache
def _is_library(top: str) -> bool:
    spec = PathFinder.find_spec(top)
    return top != "workyard" and bool(spec and spec.origin and is_installed(spec.origin))
