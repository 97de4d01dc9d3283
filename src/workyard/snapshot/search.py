"""Find all the variables that one call reaches, and tell which of them the worker's import would not give.

This is a walk over a graph whose nodes are variables, each with a key such as `("lab", "SCALE")`. A variable
leads to those that its value holds and those that its code names. The walk starts at the function, and fills
`found` and `uses`. Then `compare` learns what a fresh import gives, and `travels` says which must be sent.
"""

import itertools
import os
import sys
from collections.abc import Iterable

from workyard.model.data import INLINE_LIMIT
from workyard.pickling.definitions.bytecode import inner_functions, makes_sets, names_in
from workyard.pickling.definitions.homes import (
    SCRIPT,
    Key,
    home_of,
    is_class,
    is_library,
    is_module,
    table_of,
)
from workyard.snapshot import places
from workyard.snapshot.baseline import Baseline, baselines_of
from workyard.snapshot.fingerprints import code_key
from workyard.snapshot.known import Variables
from workyard.snapshot.mocks import MOCKS
from workyard.snapshot.own_modules import is_installed
from workyard.snapshot.patches import holds_users_code, patched_members
from workyard.snapshot.picklers import ReferringPickler
from workyard.snapshot.places import ABSENT, ALL, CALL, LIBRARY, MARKED
from workyard.snapshot.reach import Reach, compile_annotation, variables_in
from workyard.snapshot.variables import PickledVariable
from workyard.snapshot.watch import ValueWatch

_FEW_ORDERS_UP_TO = 12


class Search:
    """With a `base`, its variables are taken as they were then. The flags are for `spares`."""

    def __init__(
        self,
        variables: Variables,
        root: PickledVariable,
        needs: Iterable[Key],
        base: "Search | None",
        is_spare: bool = False,
        keeps_to_script: bool = False,
    ) -> None:
        self.root, self._variables, self._own = root, variables, variables.modules.sources
        self._base, self._is_spare = base.found if base else {}, is_spare
        self._finds_subclasses, self._keeps_to_script = False, keeps_to_script
        self.found: dict[Key, PickledVariable] = {}
        self.uses: dict[Key, list[Key]] = {}
        self.nearby: set[Key] = set()
        """Found only because code of their module runs, and so could be read from its frame."""
        self.modules: set[str] = set()
        self.libraries = {name for kind, name in needs if kind == LIBRARY}
        self.patched: list[Key] = []
        self.imports: set[str] = set()
        self.imports_by_name = False
        self.baselines: dict[str, Baseline] = {}
        self.watch = ValueWatch()
        """For what belongs to no variable."""
        self._reaches: dict[Key, Reach] = dict(base._reaches) if base else {}
        self._marked = {name for kind, name in needs if kind == MARKED}
        self._scopes: set[str] = set()
        self._assigned_by: dict[Key, set[Key]] = {}
        variables.drop_rebound()
        starts = [root.key, *sorted(key for key in needs if key[0] not in (LIBRARY, MARKED))]
        self._follow(starts)
        self.needed = self._named_from(starts)
        """Those that the call names, and does not reach only by using a whole module."""
        for key in self.needed:
            if (error := self.found[key].error) and key[0] not in self._own:
                raise Unsendable(
                    str(error) if key[0] == CALL else f"it uses {places.show(key)}: {error}"
                ) from error
        if not is_spare:
            self._add_patches()
        loaded = [name for name in variables.modules.loaded if name in self.modules]
        # A folder with no `__init__.py` has no text, and so is not among the loaded modules.
        self.loaded = [*loaded, *sorted(self.modules.difference(loaded) & sys.modules.keys())]

    def _add_patches(self) -> None:
        """What the program has put in the libraries that the call uses, such as `Image.MAX_IMAGE_PIXELS`."""
        if SCRIPT in sys.modules and type(cells := table_of(sys.modules[SCRIPT]).get("_ih")) is list:
            # A notebook's next cell may assign more.
            count = len(cells)
            self.watch.checks.append(lambda: len(cells) == count)
        self._variables.assignments.catch_up()
        MOCKS.add_to(self.watch)
        mocked = MOCKS.in_force()
        for key in self._named_in_libraries():
            if callable(places.read(key)):
                self.watch.bind(places.owner_of(key), key[1])
        for key in self._patches_in(self.libraries):
            # One of the user's that cannot be sent raises where it is used.
            is_users = key in mocked or holds_users_code(places.read(key), self._own)
            if is_users or not self._variables.get(key).error:
                self.patched.append(key)
                self._follow([key])

    def _named_in_libraries(self) -> set[Key]:
        return {key for it in self._reaches.values() for key in it.in_libraries if key[0] in sys.modules}

    def _patches_in(self, libraries: set[str]) -> list[Key]:
        assignments = self._variables.assignments
        keys = assignments.in_libraries(self.modules) | MOCKS.in_force()
        for key in self._named_in_libraries():
            if holds_users_code(places.read(key), self._own) or assignments.is_assigned_by_name(key):
                keys.add(key)
        packages = {name.partition(".")[0] for name in libraries}
        names = {name for reach in self._reaches.values() for name in reach.attributes}
        for library in filter(is_library, (libraries | packages) - {"builtins"}):
            keys.update(patched_members(library, names, self._own))
        # `os.path.exists` is in another package, `posixpath`.
        packages |= {key[0].partition(".")[0] for key in self._named_in_libraries()}
        # What `sys` holds, such as the streams and the path, is each process's own.
        used = {key for key in keys if key[0].partition(".")[0] in packages - {"sys", "builtins"}}
        used |= {key for key in keys if key[0] == "builtins" and (SCRIPT, key[1]) in self.found}
        return sorted(key for key in used if is_library(key[0]))

    def left_behind(self) -> list[str]:
        """The script's variables that other calls took and that have changed since.

        A library could find one of them in its caller's frame, so the worker hides them.
        """
        if self._is_spare or not self._meets_packages():
            return []
        for variable in self._variables.unchanged_data():
            if variable.key not in self.found:
                if not variable.is_small or variable.has_opaque:
                    self.watch.bind(places.owner_of(variable.key), variable.key[1])
                elif variable.watch.holds():
                    self.watch.include(variable.watch)
                else:
                    self._variables.changed.add(variable.key)
        changed = self._variables.changed - self.found.keys()
        return sorted(key[1] for key in changed if key[0] == SCRIPT and not callable(places.read(key)))

    def is_inherited(self, variable: PickledVariable) -> bool:
        return variable.key in self._base

    def _follow(self, pending: list[Key]) -> None:
        pending = pending[::-1]
        while pending:
            while pending:
                if (key := pending.pop()) not in self.uses:
                    self.uses[key] = self._open(key)
                    pending += self.uses[key]
                    if self._keeps_to_script and self.modules:
                        raise Unsendable
            for key in list(self.found):
                if new := [it for it in self._leads_later(key) if it not in self.uses[key]]:
                    self.uses[key] = [*self.uses[key], *new]
                    pending += reversed(new)

    def _leads_later(self, key: Key) -> list[Key]:
        """The variables that this one leads to, given what has been found elsewhere."""
        marked = [(scope, name) for scope in self._reaches[key].scopes for name in self._marked]
        keys = [it for it in marked if places.read(it) is not ABSENT]
        if (
            self._finds_subclasses
            and is_class(cls := self.found[key].value)
            and not is_library(cls.__module__)
        ):
            subclasses = type.__subclasses__(cls)
            self.watch.checks.append(lambda: type.__subclasses__(cls) == subclasses)
            key_of = ReferringPickler(self._own).key_of
            keys += filter(None, (key_of(each, home_of(each)) for each in subclasses))
        return keys

    def _open(self, key: Key) -> list[Key]:
        """Note what it is, and give what it leads to."""
        module, name = key
        if key in self._variables.provided:
            self.modules |= {module} & self._own.keys()
            return []
        if module in self._own:
            self.modules.add(module)
            if module not in sys.modules:
                return self._open_unloaded(key)
            if module not in self._scopes:
                self._scopes.add(module)
                self.watch.bind(table_of(sys.modules[module]), "__spec__")
        if name == ALL:
            return self._open_module(module)
        variable = self.root if key == self.root.key else self._base.get(key) or self._get(key)
        self.found[key] = variable
        reach = self._reaches[key] = self._reaches.get(key) or self._reach_of(variable)
        self._note(reach)
        self.libraries |= variable.libraries
        self._marked |= variable.marked
        for target in reach.assigned:
            self._assigned_by.setdefault(target, set()).add(key)
        return [*{**dict.fromkeys(variable.holds), **reach.keys, **dict.fromkeys(sorted(variable.modules))}]

    def _get(self, key: Key) -> PickledVariable:
        if not self._is_spare:
            return self._variables.get(key)
        if key in self._variables.changed and not callable(places.read(key)):
            raise Unsendable
        variable = self._variables.get(key, INLINE_LIMIT)
        if variable.generators or not variable.is_small:
            raise Unsendable
        return variable

    def _reach_of(self, variable: PickledVariable) -> Reach:
        reach, (module, name) = Reach(self._own), variable.key
        for code, scope in variable.code:
            reach.add(code, scope)
        for text, scope in variable.annotations:
            if code := compile_annotation(text):  # type: ignore[assignment]
                reach.add(code, scope)
        if variable.is_own_class:
            reach.keys |= {(module, f"{name}.{member}"): None for member, _ in places.members(variable.value)}
        elif module in self._own and "." in name:
            reach.keys[module, name.rpartition(".")[0]] = None
        if is_module(variable.value) and (held := table_of(variable.value).get("__name__")) in self._own:
            self.modules.add(held)
        return reach

    def _note(self, reach: Reach) -> None:
        self.imports |= reach.imports
        self.libraries |= reach.imports
        self.imports_by_name |= reach.imports_by_name
        self._marked |= reach.marked
        self._finds_subclasses |= reach.finds_subclasses

    def _open_module(self, module: str) -> list[Key]:
        table = table_of(sys.modules[module])
        self.watch.add_names(table)
        keys = [(module, name) for name in variables_in(module)]
        inner = [table_of(value).get("__name__") for key in keys if is_module(value := table.get(key[1]))]
        return keys + [(name, ALL) for name in inner if name in self._own]

    def _open_unloaded(self, key: Key) -> list[Key]:
        """The task imports it and the program has not, so it leads only to what it imports."""
        reach = Reach(self._own)
        if code := self._variables.modules.code_of(key[0]):
            reach.add(code, key[0], self._variables.modules.package_of(key[0]))
        self._note(reach)
        return [
            *reach.keys,
            *[
                (parent, ALL)
                for parent in [key[0].rpartition(".")[0]]
                if parent and parent not in sys.modules
            ],
        ]

    def _named_from(self, starts: list[Key]) -> set[Key]:
        named, pending = set(), starts[:]
        while pending:
            if (key := pending.pop()) in self.found and key not in named:
                named.add(key)
                pending += self.uses[key]
        return named

    def compare(self) -> None:
        """Get the baselines, and add the variables that only they or a frame could show."""
        if not self.loaded:
            return
        self.baselines = baselines_of(self.loaded, self._variables.modules.content)
        running = {scope for key in self.found for scope in self._reaches[key].scopes} - {SCRIPT}
        for module in self.loaded:
            for name in self.baselines[module].digests.get(module, ()):
                owner = module, name.rpartition(".")[0] or ALL
                if owner in self.uses and places.read((module, name)) is ABSENT:
                    self._follow([(module, name)])
                    self.uses[owner] = [*self.uses[owner], (module, name)]
            if module in running:
                self._add_nearby(module)

    def _add_nearby(self, module: str) -> None:
        self.watch.add_names(table_of(sys.modules[module]))
        with_arrays = self._meets_packages()
        for key in ((module, name) for name in variables_in(module)):
            if key not in self.uses and (
                variable := self._base.get(key) or self._variables.get_if_plain(key, with_arrays)
            ):
                self.found[key], self.uses[key], self._reaches[key] = variable, [], Reach(self._own)
                self.nearby.add(key)

    def calls_libraries(self) -> bool:
        """Whether it can reach any code but the user's own and the built-in functions."""
        held = [
            it for it in self.found.values() if not it.code and (callable(it.value) or is_module(it.value))
        ]
        return bool(self.imports) or any(
            it.libraries - {"builtins", "workyard.snapshot.closures"} for it in held
        )

    def _meets_packages(self) -> bool:
        """Whether it reaches an installed package, which may look into its caller's frame."""
        return any(map(is_installed, self.libraries))

    def covers(self, needs: frozenset[Key]) -> bool:
        new = {name for kind, name in needs if kind == LIBRARY} - self.libraries
        return (
            all(key[0] == LIBRARY or key in self.needed for key in needs)
            and not any(map(is_installed, new))
            and not (new and set(self._patches_in(new)).difference(self.patched))
        )

    def reads_environment(self) -> bool:
        readers = {"environ": os.environ, "environb": os.environb, "getenv": os.getenv}
        return any(readers.keys() & reach.attributes for reach in self._reaches.values()) or any(
            variable.value is reader for variable in self.found.values() for reader in readers.values()
        )

    def strings(self) -> Iterable[str]:
        """Those in the variables that it names, and in their code."""
        variables = [variable for key, variable in self.found.items() if key not in self.nearby]
        constants = [names_in(code).strings for variable in variables for code, _ in variable.code]
        held = [part for variable in variables for part in (variable.strings, variable.packed_strings)]
        return itertools.chain(*constants, *held)

    def may_return(self) -> frozenset[Key]:
        """What a task needs that is given the result: the classes, and the code of inner functions."""
        keys = {key for key, variable in self.found.items() if is_class(variable.value) and key[0] != CALL}
        for variable in self.found.values():
            for code, scope in variable.code if variable.key not in self.nearby else ():
                if scope == SCRIPT or scope in self._own:
                    keys.update(code_key(inner, scope) for inner in inner_functions(code))
        return frozenset(keys)

    def is_assigned(self, variable: PickledVariable) -> bool:
        key, variables = variable.key, self._variables
        return key in variables.changed or variables.assignments.may_be_assigned(key)

    def travels(self, variable: PickledVariable) -> bool:
        key = variable.key
        if key[0] not in self._own or variable.generators:
            return True
        digests = self.baselines[key[0]].digests.get(key[0])
        if self._is_made_by_call(variable) or self._is_ready_flag(variable):
            return False
        if variable.error:
            return self.is_assigned(variable)
        if digests is None:
            # A worker's import of an unfinished module may stop before it defines this.
            return not variable.is_code or bool(self._own[key[0]].stop_line) or self.is_assigned(variable)
        is_changed = variable.digest != digests.get(key[1], b"") or self.is_assigned(variable)
        return is_changed or self._may_match_by_chance(variable)

    def _is_made_by_call(self, variable: PickledVariable) -> bool:
        """Whether it cannot travel, and the call's own code makes one if it finds none."""
        return variable.key in self._assigned_by and bool(variable.resources or variable.error)

    def _is_ready_flag(self, variable: PickledVariable) -> bool:
        """Whether only such code uses it, as in `if not ready: link, ready = connect(), True`."""
        if variable.value is not True or not (setters := self._assigned_by.get(variable.key)):
            return False
        users = {key for key, used in self.uses.items() if variable.key in used and key[1] != ALL}
        made = [key for key, each in self.found.items() if self._is_made_by_call(each)]
        return users <= setters and any(setters <= self._assigned_by[key] for key in made)

    def _may_match_by_chance(self, variable: PickledVariable) -> bool:
        """`list({"a", "b"})` has one order in half of all processes, so the baseline proves nothing."""
        is_ordered = type(variable.value) in (list, tuple, dict)
        if not (is_ordered and 2 <= len(variable.value) <= _FEW_ORDERS_UP_TO and len(variable.strings) >= 2):
            return False
        code = self._variables.modules.code_of(variable.key[0])
        return bool(code and makes_sets(code))

    def may_change(self, variable: PickledVariable) -> list[Key]:
        """What a call of it may change: the variables that it assigns, and data that no code assigns."""
        key = variable.key
        return [
            used
            for used in self.uses[key]
            if (found := self.found.get(used))
            and (
                key in self._assigned_by[used]
                if used in self._assigned_by
                else not found.is_code and (found.mutable or variable.is_own_class)
            )
        ]


class Unsendable(Exception):
    """A variable that the call needs cannot travel."""
