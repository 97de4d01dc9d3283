"""Find the import statements that a call runs before anything else of the user's, for `Spec.first_imports`.

A worker may run those once for all its slots. Any other import stays in its place, since the code before
it may set a variable that the library reads, or decide against it.
"""

import dis
import itertools
import sys
import types

from workyard.model.task import FirstImports
from workyard.pickling.definitions.bytecode import imports_among, steps_of
from workyard.snapshot.closures import function_in
from workyard.snapshot.importing import Modules
from workyard.snapshot.search import Search

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_WITHOUT_EFFECT = {
    *("RESUME", "NOP", "MAKE_CELL", "COPY_FREE_VARS", "LOAD_CONST", "LOAD_SMALL_INT", "SWAP", "ROT_TWO"),
    *("IMPORT_NAME", "IMPORT_FROM", "STORE_FAST", "STORE_DEREF", "POP_TOP"),
}
"""The steps that begin a function, and those of an import statement."""


def first_imports(search: Search, modules: Modules) -> FirstImports | None:
    """None if they bring no library that the program lacks, since a worker shares those anyway."""
    function = function_in(search.root.value)
    # The user's modules are imported before the call begins, and patches are made.
    if type(function) is not types.FunctionType or search.loaded or search.patched:
        return None
    if _IMPORT_NAME not in function.__code__.co_code[::2]:
        return None
    own = sorted({name.partition(".")[0] for name in modules.sources})
    steps = itertools.takewhile(lambda step: step.opname in _WITHOUT_EFFECT, steps_of(function.__code__))
    statements = []
    for level, module, members in imports_among(list(steps)):
        if level or module.partition(".")[0] in own:
            break
        statements.append((module, members))
    if all(
        name in sys.modules or name.partition(".")[0] in sys.stdlib_module_names for name, _ in statements
    ):
        return None
    return FirstImports(tuple(statements), tuple(own), tuple(modules.search))
