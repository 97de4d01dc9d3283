"""Take snapshots: follow a call to its variables, group them, and decide which groups travel.

After `a = []; b = {"x": a}`, two pickles would give a worker two lists. So variables that share a mutable
object, or hold each other, are pickled as one *group*. Groups are listed in an order in which they can load.
"""

import functools
import graphlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from workyard.model.data import INLINE_LIMIT, Blob, Data
from workyard.pickling.chunks import describe
from workyard.pickling.definitions.homes import SCRIPT, Key, table_of
from workyard.pickling.loading import Keep
from workyard.snapshot.initializers import assignments_of, holders_of_instance
from workyard.snapshot.known import Variables
from workyard.snapshot.manifest import Manifest, VariableEntry, VariableGroup
from workyard.snapshot.mocks import MOCKS
from workyard.snapshot.own_modules import OwnModules
from workyard.snapshot.places import CALL, LIBRARY, LOCAL
from workyard.snapshot.search import Search
from workyard.snapshot.spares import spare_keys
from workyard.snapshot.variables import PickledVariable, dump_variables
from workyard.snapshot.views import as_views
from workyard.snapshot.watch import ValueWatch

_serials = itertools.count(1)


class FunctionSnapshot:
    """`Spec.code` is worked out only with `identify`, since only a journal needs it."""

    def __init__(
        self,
        search: Search,
        modules: OwnModules,
        keep: Keep,
        identify: bool,
        is_afresh: bool,
        spares: "FunctionSnapshot | None",
        provided: Iterable[Key] = (),
    ) -> None:
        self._provided = sorted(provided)
        self.search, self.is_afresh, self._spares = search, is_afresh, spares
        self._own, self._keep = modules.sources, keep
        variables = search.found.values()
        self.generators = [met for variable in variables for met in variable.generators]
        self.size = sum(variable.size for variable in variables)
        self._hidden = search.left_behind()
        self.watch = ValueWatch()
        self.watch.include(search.watch)
        if spares:
            self.watch.include(spares.watch)
        for variable in variables:
            if not search.is_inherited(variable):
                self.watch.include(variable.watch)
        self.function = self._encode()
        self.modules = modules.blob()
        self.libraries = modules.libraries_of(search.libraries, search.modules)
        self.code = self._identity(modules) if identify else b""

    def _encode(self) -> list[Data]:
        search, blobs, groups = self.search, list[Data](), []
        sent: set[Key] = set()
        for members in _in_order(search, self.is_afresh):
            # A value that is left to the import would go on holding the definitions that the import made.
            travels = any(search.travels(each) or not sent.isdisjoint(each.holds) for each in members)
            members = [each for each in members if not each.is_own_class] or members
            travels = travels and not members[0].is_own_class
            if not travels and all(each.key in search.nearby for each in members):
                continue
            serial, pieces = self._pickle(members) if travels else (0, [])
            sent.update(each.key for each in members if travels)
            listed: list[bytes | int] = []
            for piece in pieces:
                blobs += [piece] if isinstance(piece, Blob) else []
                listed.append(len(blobs) if isinstance(piece, Blob) else piece)
            entries = [
                VariableEntry(it.key, it.version, search.uses[it.key], search.may_change(it))
                for it in members
            ]
            is_simple = all(each.is_small and not each.resources and not each.error for each in members)
            can_be_copied = not travels and is_simple and any(each.mutable for each in members)
            can_be_copied = can_be_copied and not as_views(it for each in members for it in each.arrays)
            is_needed = any(each.key in search.needed for each in members)
            groups.append(VariableGroup(entries, serial, listed, can_be_copied, is_needed))
        spares = self._spares.function if self._spares and len(self._spares.function) == 1 else []
        blobs += spares
        modules = [*search.loaded, *(module for module, _ in search.patched)]
        script = os.fsencode(getattr(sys.modules.get(SCRIPT), "__file__", None) or "")
        manifest = Manifest(
            modules,
            groups,
            search.root.key,
            len(blobs) if spares else 0,
            script,
            self.is_afresh,
            self._hidden,
            self._provided,
        )
        encoded = msgspec.msgpack.encode(manifest)
        return [encoded if len(encoded) <= INLINE_LIMIT else self._keep([encoded]), *blobs]

    def _pickle(self, members: list[PickledVariable]) -> tuple[int, list[Data]]:
        replaced = frozenset(each.key for each in members if each.resources and self.search.is_assigned(each))
        cache, name = members[0].pickles, (*(each.version for each in members), replaced)
        if name not in cache:
            if len(cache) > 3:
                del cache[next(iter(cache))]
            cache[name] = next(_serials), dump_variables(members, self._own, self._keep, replaced)
        return cache[name]

    def _identity(self, modules: OwnModules) -> bytes:
        search = self.search
        values = sorted(
            (key[0], "" if key[0] in (LOCAL, CALL) else key[1], variable.digest)
            for key, variable in search.found.items()
            if variable.digest and (key not in search.nearby or search.is_assigned(variable))
        )
        texts = [(name, modules.digest_of(name)) for name in sorted(search.modules)]
        return describe([msgspec.msgpack.encode([values, texts])]).digest


def _in_order(search: Search, is_afresh: bool) -> list[list[PickledVariable]]:
    """Groups, each after those that it holds, and where possible after those that its code uses."""
    found = search.found
    group_of = {key: [key] for key in found}

    def merge(keys: Iterable[Key]) -> None:
        groups = list({id(group_of[key]): group_of[key] for key in keys}.values())
        group_of.update(dict.fromkeys(merged := sorted(itertools.chain(*groups)), merged))

    for keys in _sharing([each for each in found.values() if not (is_afresh and each is search.root)]):
        merge(keys)
    while True:
        held = {
            group[0]: {group_of[other][0] for key in group for other in found[key].holds if other in found}
            - {group[0]}
            for key, group in group_of.items()
            if key == group[0]
        }
        try:
            graphlib.TopologicalSorter({key: others for key, others in held.items() if others}).prepare()
            break
        except graphlib.CycleError as error:
            merge(error.args[1])
    # Loading a value may run its `__setstate__` or `__hash__`, which need their globals.
    by_use = _last_first(found, lambda key: [other for other in search.uses[key] if other in found])
    leaders = _last_first([group_of[key][0] for key in by_use], lambda key: sorted(held[key]))
    return [[found[key] for key in group_of[leader]] for leader in leaders]


def _sharing(variables: list[PickledVariable]) -> Iterator[tuple[Key, Key]]:
    """Pairs that have a changeable object in common."""
    owners: dict[int, Key] = {}
    ranked = sorted([each for each in variables if each.mutable], key=lambda each: len(each.mutable))
    for variable in ranked:
        for other in {owners[shared] for shared in owners.keys() & variable.mutable.keys()}:
            yield other, variable.key
        if variable is not ranked[-1]:
            owners |= dict.fromkeys(variable.mutable, variable.key)


def _last_first(starts: Iterable[Key], after: Callable[[Key], list[Key]]) -> list[Key]:
    """Each key comes after those that it leads to, unless they lead back to it."""
    order, seen = list[Key](), set[Key]()
    stack: list[tuple[Key | None, Iterator[Key]]] = [(None, iter(starts))]
    while stack:
        for key in stack[-1][1]:
            if key not in seen:
                seen.add(key)
                stack.append((key, iter(after(key))))
                break
        else:
            order += filter(None, [stack.pop()[0]])
    return order


class Snapshots:
    """Takes the snapshots of one program. A variable is pickled again only once it has changed."""

    def __init__(self, keep: Keep, identify: bool) -> None:
        self.modules = OwnModules(keep)
        self._keep, self._identify = keep, identify
        self._variables = Variables(self.modules)
        self._nothing = PickledVariable((CALL, ""), None, ())
        self._spares: FunctionSnapshot | None = None
        self._initializer_needs = frozenset[Key]()
        self._follows_mocks = False

    def refresh(self) -> bool:
        """Catch up with the program's imports. True if that outdates the snapshots so far."""
        if changed := self.modules.refresh():
            self._variables.forget()
            self._spares = None
        MOCKS.follow()
        followed, self._follows_mocks = self._follows_mocks, MOCKS.is_following
        return changed or followed != self._follows_mocks

    def take(self, function: Any, is_afresh: bool, earlier: FunctionSnapshot | None) -> FunctionSnapshot:
        """`earlier` is the last snapshot of this function."""
        root = earlier and earlier.search.root
        if not (root and root.watch.holds()):
            key = root.key if root else (CALL, str(next(_serials)))
            root = PickledVariable(key, function, self.modules.sources)
        return self._take(root, self._initializer_needs, None, is_afresh)

    def take_initializer(self, call: "functools.partial[Any]") -> FunctionSnapshot:
        """Before all others. These leave out what it assigns, and reach what its objects' code may read."""
        own, reached = assignments_of(call.func, self.modules.sources)
        unsendable = {key for key in reached if self._variables.get(key).error}
        self._variables.provided, provided = unsendable, own | unsendable
        root = PickledVariable((CALL, str(next(_serials))), call, self.modules.sources)
        holders = holders_of_instance(call.func, self.modules.sources)
        search = self._search(root, holders, None)
        self._variables.provided = provided
        libraries = {(LIBRARY, name) for name in search.libraries}
        self._initializer_needs = search.may_return() | libraries | search.needed - holders - {root.key}
        return FunctionSnapshot(search, self.modules, self._keep, True, False, None, provided)

    def widen(self, base: FunctionSnapshot, needs: frozenset[Key]) -> FunctionSnapshot:
        """One that also reaches `needs`. It takes the rest from `base`, and watches only what it adds."""
        needs |= self._initializer_needs
        return self._take(base.search.root, needs, base.search, base.is_afresh)

    def _take(
        self, root: PickledVariable, needs: frozenset[Key], base: Search | None, is_afresh: bool
    ) -> FunctionSnapshot:
        search = self._search(root, needs, base)
        spares = self._current_spares() if search.calls_libraries() and root is not self._nothing else None
        return FunctionSnapshot(search, self.modules, self._keep, self._identify, is_afresh, spares)

    def _search(self, root: PickledVariable, needs: frozenset[Key], base: Search | None) -> Search:
        while True:
            search = Search(self._variables, root, needs, base)
            # The code may import modules that the program has not.
            if not self.modules.want(search.imports, search.imports_by_name):
                search.compare()
                return search

    def _current_spares(self) -> FunctionSnapshot | None:
        if not (self._spares and self._spares.watch.holds()) and SCRIPT in sys.modules:
            script = table_of(sys.modules[SCRIPT])
            count, keys = len(script), spare_keys(self._variables, self._nothing)
            self._spares = spares = self._take(self._nothing, keys, None, False)
            spares.watch.checks.append(lambda: len(script) == count)
            if isinstance(spares.function[0], bytes):
                spares.function[0] = self._keep([spares.function[0]])
        return self._spares
