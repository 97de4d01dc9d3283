"""Which variables a piece of code can read, going by its bytecode and by what its names are bound to.

`config.LIMIT` reaches the variables `config` and, if that is one of the user's modules, `config.LIMIT`.
Code can also read variables by names that it works out. To do so it needs the module as a value, or one
of Python's means of reflection, and then it reaches all the variables of the module.

A library may look into its caller's frame for a name that it was given in a string. So in a module,
any word in the code's strings may name a variable. The script has too many variables that are no call's
business, such as `start` and `results`. There a word counts if it names a library, as in the formula
`"y ~ np.log(x)"`, or follows `@`, as in `df.query("v < @CUT")`. No other is sent.
"""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import types
from collections.abc import Collection, Iterable

from workyard.pickling.definitions.bytecode import Chain, Import, names_in
from workyard.pickling.definitions.homes import SCRIPT, Key, Table, is_class, is_library, is_module, table_of
from workyard.snapshot import places
from workyard.snapshot.places import ABSENT, ALL

_READS_OWN_SCOPE = {
    id(it) for it in (globals, eval, exec, sys._getframe, inspect.currentframe, inspect.stack)
}
_FINDS_MODULES = {id(it) for it in (importlib.import_module, __import__)}
_words_in = re.compile(r"[^\W\d]\w*").findall
_marked_in = re.compile(r"(?<!\w)@([^\W\d]\w*)").findall


def marked_names(strings: Iterable[str]) -> set[str]:
    return set(_marked_in(" ".join([text for text in strings if "@" in text])))


@functools.lru_cache(1 << 14)
def _words(code: types.CodeType) -> set[str]:
    return set(_words_in(" ".join(names_in(code).strings)))


@functools.lru_cache(4096)
def compile_annotation(text: str) -> types.CodeType | None:
    with contextlib.suppress(SyntaxError, ValueError):
        return compile(text, "<annotation>", "eval")
    return None


class Reach:
    """What some code leads to directly. `own` has the names of the user's modules."""

    def __init__(self, own: Collection[str]) -> None:
        self.keys: dict[Key, None] = {}
        self.assigned: set[Key] = set()
        self.scopes: set[str] = set()
        """The user's modules in which the code runs."""
        self.in_libraries: set[Key] = set()
        """The variables of libraries that it names."""
        self.attributes: set[str] = set()
        self.imports: set[str] = set()
        self.imports_by_name = self.finds_subclasses = False
        self.marked: set[str] = set()
        self._own = own

    def add(self, code: types.CodeType, scope: str | None, package: str = "") -> None:
        """`scope` is the module that holds its globals."""
        is_users = scope == SCRIPT or scope in self._own
        if scope and not is_users:
            return
        names = names_in(code)
        table = table_of(sys.modules[scope]) if scope in sys.modules and scope else {}
        for statement in names.imports:
            self._import(statement, table.get("__package__") or package)
            if statement.level and scope == SCRIPT:
                self.keys[SCRIPT, "__package__"] = None
        self.finds_subclasses |= type.__subclasses__.__name__ in names.attributes
        self.marked |= marked_names(names.strings)
        self.attributes |= names.attributes
        if not (scope and table):
            return
        self.scopes.add(scope)
        for chain in names.chains:
            key = self._follow(scope, chain, code)
            if chain in names.assigned and key and key[1].rpartition(".")[2] == chain[-1]:
                self.assigned.add(key)
        for word in sorted(_words(code) & table.keys()):
            if places.is_reserved(word):
                continue
            if scope != SCRIPT or (is_module(table[word]) and is_library(table_of(table[word])["__name__"])):
                self.keys[scope, word] = None

    def _follow(self, scope: str, chain: Chain, code: types.CodeType | None) -> Key | None:
        """Add each variable along the chain, and give the last."""
        key, module, value = None, scope, sys.modules[scope]
        for at, name in enumerate(chain):
            table = table_of(value)
            value = table.get(name, ABSENT if at else vars(builtins).get(name, ABSENT))
            if module == SCRIPT or module in self._own:
                key = self._add_variable(module, name, table)
            elif value is not ABSENT and not is_module(value) and name not in MADE_BY_IMPORT:
                self.in_libraries.add((module, name))
            if code and (id(value) in _READS_OWN_SCOPE or value is sys.modules):
                self.keys[scope, ALL] = None
            if code and (id(value) in _FINDS_MODULES or value is sys.modules):
                self._find_by_name(code)
            if not is_module(value):
                is_member = key and key[0] in self._own and is_class(value) and at + 2 == len(chain)
                return (key[0], f"{key[1]}.{chain[-1]}") if key and is_member else key
            module = table_of(value).get("__name__", "")
        if module == SCRIPT or module in self._own:
            self.keys[module, ALL] = None
        return key

    def _add_variable(self, module: str, name: str, table: Table) -> Key | None:
        if name == "__dict__":
            self.keys[module, ALL] = None
        elif name not in table and "__getattr__" in table and module != SCRIPT:
            self.keys[module, "__getattr__"] = None
        if name in MADE_BY_IMPORT and not (module == SCRIPT and name in ("__file__", "__doc__")):
            return None
        self.keys[module, name] = None
        return module, name

    def _find_by_name(self, code: types.CodeType) -> None:
        self.imports_by_name = True
        self.imports |= {text.partition(".")[0] for text in names_in(code).strings}
        self.keys |= {(name, ALL): None for name in (*self._own, *names_in(code).strings & {SCRIPT})}

    def _import(self, statement: Import, package: str) -> None:
        try:
            module = importlib.util.resolve_name("." * statement.level + statement.module, package)
        except ImportError:
            return
        self.imports.add(module)
        if module != SCRIPT and module not in self._own:
            self.imports.update(f"{module}.{member}" for member in statement.members)
            return
        if not statement.members or module not in sys.modules:
            self.keys[module, ALL] = None
        for member in statement.members:
            if f"{module}.{member}" in self._own:
                self.keys[f"{module}.{member}", ALL] = None
            elif module in sys.modules:
                self._follow(module, (member,), None) if member != ALL else self.keys.setdefault(
                    (module, ALL)
                )


MADE_BY_IMPORT = {
    *vars(types.ModuleType("")),
    "__file__",
    "__path__",
    "__cached__",
    "__builtins__",
    "__dict__",
}
MADE_BY_IMPORT |= {"__annotations__", "__annotate__", "__conditional_annotations__", "__warningregistry__"}
"""The names that Python itself puts in a module."""


def variables_in(module: str) -> list[str]:
    table = table_of(sys.modules[module])
    hidden = _shell_variables() if module == SCRIPT else {}
    return [
        name
        for name, value in table.copy().items()
        if name not in MADE_BY_IMPORT and hidden.get(name, ABSENT) is not value and "." not in name
    ]


def _shell_variables() -> Table:
    """What IPython keeps among the user's variables, such as `In`, `Out` and `exit`."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    hidden: Table = shell.user_ns_hidden if shell else {}
    return hidden
