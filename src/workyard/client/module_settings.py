"""Give a task the variables of the user's own modules as they were when it was submitted.

A worker imports the modules afresh, and nobody kept a copy of what importing gave here. So every variable
that the task could use travels, changed or not, as the globals of `__main__` do. The exceptions are what
the text shows to be unchanged: a literal that is still the same, and a large value or a fact of the
process, such as its host's name, that the program cannot have got at. Those count on resume all the same.
"""

import contextlib
import functools
import os
import types
from collections.abc import Callable, Iterator, Sized
from typing import Any

from workyard.client.guard import Guard
from workyard.client.module_history import History, cell_count
from workyard.client.module_pickling import GENERATORS, StandIns, StatePickler
from workyard.client.module_reach import Mentions, Search, Table
from workyard.client.module_text import facts_of
from workyard.client.module_variables import Variable, Variables, is_code
from workyard.model.data import Data
from workyard.protocol.calls import ATOMS, Keep
from workyard.protocol.fingerprints import fingerprint
from workyard.protocol.module_state import ABSENT, STATE, VARIABLE, Path, State, read, show
from workyard.protocol.pickling import by_value, dump, is_constant

_LARGE_BYTES = 1 << 16
"""A smaller value is checked at each submit in about the time that the submit takes anyway."""
_SETTINGS_KEPT = 256
_OF_VALUES = ("pathlib", "datetime", "re", "decimal", "fractions", "numpy", "typing", "uuid")
"""What these packages hash by value cannot be changed."""
_DEFAULTS = ("__defaults__", "__kwdefaults__")


class _Verdict:
    def __init__(self, travels: bool, guard: Guard | None = None, untouched: bool = False) -> None:
        self.travels, self.guard = travels, guard
        self.untouched = untouched
        """It goes unwatched only because no cell so far could have changed it."""
        self.is_resource = self.is_literal = False


class Settings:
    """The variables that one function can use, as they were at one moment."""

    def __init__(self) -> None:
        self.pieces: list[Data] = []
        """To go in front of the function."""
        self.digest = b""
        self.bound: list[tuple[Callable[[], Any], Any]] = []
        self.sizes: list[tuple[Sized, int]] = []
        self.checks: list[Callable[[], bool]] = []

    def hold(self) -> bool:
        for current, value in self.bound:
            if current() is not value:
                return False
        for table, size in self.sizes:
            if len(table) != size:
                return False
        for check in self.checks:  # noqa: SIM110
            if not check():
                return False
        return True


class ModuleSettings:
    def __init__(self, keep: Keep, identify: bool) -> None:
        self.era = b""
        """Changes with any value that a task was given, since a warm process may hold what it made of it."""
        self._keep, self._identify = keep, identify
        self._first: dict[Path, tuple[Any, Any]] = {}
        self._settings: dict[Mentions, Settings] = {}
        self._digests: dict[Path, tuple[Any, bytes]] = {}
        self.start({}, {})

    def start(self, tables: dict[str, Table], texts: dict[str, bytes]) -> None:
        """`tables` has the variables of the modules that are loaded, and `texts` the rest as well."""
        for settings in self._settings.values():
            settings.checks.insert(0, lambda: False)
        self.tables, self._texts = tables, texts
        self._variables = Variables(tables, {name: texts[name] for name in texts.keys() - tables.keys()})
        self._stand_ins = StandIns(tables)
        self._outlines = {name: (len(table), table.get("__spec__")) for name, table in tables.items()}
        self._history: History | None = None
        self._verdicts: dict[Path, _Verdict] = {}
        self._settings = {}
        self.era = os.urandom(8) if tables else b""

    def of(self, mentions: Mentions) -> Settings:
        settings = self._settings.get(mentions) or self._collect(mentions)
        if not settings.hold():
            self.start(self.tables, self._texts)
            settings = self._collect(mentions)
        return settings

    def _collect(self, mentions: Mentions) -> Settings:
        settings, (variables, search) = Settings(), self._variables.reach(mentions)
        for module in search.modules.union(variable.path[0] for variable in variables) & self.tables.keys():
            table, (size, spec) = self.tables[module], self._outlines[module]
            settings.sizes.append((table, size))
            settings.bound.append((functools.partial(table.get, "__spec__"), spec))
        travelling = []
        for variable in variables:
            if variable.path not in self._verdicts:
                self._verdicts[variable.path] = self._judge(variable)
            verdict = self._verdicts[variable.path]
            self._watch(settings, variable, verdict)
            # The task can open its own connection, where the module does so on first use.
            if verdict.travels and not (verdict.is_resource and variable.name in search.rebound):
                travelling.append(variable)
        state = [(each.path, each.value) for each in travelling if not self._marks_set_up(each, travelling)]
        state += [(path, ABSENT) for path in self._deleted(variables, search)]
        staying = [each for each in variables if not self._verdicts[each.path].travels]
        if state:
            settings.pieces = self._pieces(state, staying)
        if self._identify:
            settings.digest = fingerprint(state, self._stand_ins.describe) if state else b""
            settings.digest += b"".join(map(self._digest_of_staying, staying))
        if len(self._settings) > _SETTINGS_KEPT:
            self._settings.clear()
        self._settings[mentions] = settings
        return settings

    def _pieces(self, state: State, staying: list[Variable]) -> list[Data]:
        """Adds to `state` each literal that shares a part with it, as `seen` does with `seen.append`."""
        pickler = StatePickler(self._stand_ins)
        body, parts = dump(state, self._keep, pickler=pickler)
        literals = [each for each in staying if self._verdicts[each.path].is_literal]
        sent = pickler.memo.copy() if literals else {}
        if shared := [each for each in literals if not sent.keys().isdisjoint(_changeable_ids(each.value))]:
            state += [(each.path, each.value) for each in shared]
            return self._pieces(state, [each for each in literals if each not in shared])
        return [STATE + b"%d" % (1 + len(parts)), body, *parts]

    def _digest_of_staying(self, variable: Variable) -> bytes:
        """The file or the environment variable that it was read from may be different in the next run."""
        value, path = variable.value, variable.path
        if not self._verdicts[path].untouched:
            return b""
        if self._digests.get(path, (ABSENT,))[0] is not value:
            counts = self._counts_on_resume(variable)
            self._digests[path] = (
                value,
                fingerprint((path, value), self._stand_ins.describe) if counts else b"",
            )
        return self._digests[path][1]

    def _counts_on_resume(self, variable: Variable) -> bool:
        past, name = self._past(), variable.name
        if _is_unchangeable(variable.value) and past.says_only_where(name):
            return False
        pickler = self._stand_ins.measure(variable.value, variable.path, fresh=True)
        return not (pickler.met_tensor() or (pickler.met_generator and past.is_seeded_anew(name)))

    def _deleted(self, variables: list[Variable], search: Search) -> list[Path]:
        owners: dict[Path, Any] = {(name,): self.tables[name] for name in search.modules & self.tables.keys()}
        owners |= {each.path[:1]: self.tables[each.path[0]] for each in variables}
        owners |= {each.path: vars(each.value) for each in variables if each.sizes}
        names = search.words & self._past().deleted if owners else ()
        paths = ((*path, (VARIABLE, name)) for name in names for path in owners if name not in owners[path])
        return sorted(paths, key=repr)

    def _watch(self, settings: Settings, variable: Variable, verdict: _Verdict) -> None:
        owner, (kind, key) = variable.owner, variable.path[-1]
        if kind == VARIABLE and variable.value is not ABSENT:
            settings.bound.append((functools.partial(vars(owner).get, key, ABSENT), variable.value))
        elif kind != VARIABLE and key in ("cell_contents", *_DEFAULTS):
            settings.bound.append((functools.partial(read, owner, (kind, key)), variable.value))
        settings.sizes += variable.sizes
        if verdict.guard:
            settings.checks.append(verdict.guard.holds)
        if verdict.untouched and cell_count():
            settings.checks.append(self._still_untouched(variable))

    def _still_untouched(self, variable: Variable) -> Callable[[], bool]:
        @functools.lru_cache(1)
        def after(_cells: int) -> bool:
            return not self._may_have_changed(variable)

        return lambda: after(cell_count())

    def _past(self) -> History:
        if self._history is None or self._history.cells != cell_count():
            self._history = History({name: self._texts[name] for name in self.tables})
        return self._history

    def _judge(self, variable: Variable) -> _Verdict:
        value, path, name = variable.value, variable.path, variable.name
        spec = self.tables[path[0]].get("__spec__")
        if self._first.get(path, (None,))[0] is not spec:
            self._first[path] = spec, value
        rebound = self._first[path][1] is not value
        if rebound:
            self._first[path] = spec, object()
        if value is ABSENT or _is_made_with_its_class(variable):
            return _Verdict(False)
        literal = facts_of(self._texts[path[0]]).literals.get(name, ABSENT) if len(path) == 2 else ABSENT
        if _same(value, literal):
            verdict = _Verdict(False, None if is_constant(value) else Guard(value, ()))
            verdict.is_literal = verdict.guard is not None
            return verdict
        if is_code(value):
            if not self._is_replaced(variable, rebound):
                return _Verdict(False)
        elif path[-1][1] in _DEFAULTS and is_constant(value) and not rebound:
            return _Verdict(False)
        may_stay = not rebound and literal is ABSENT and not is_code(value)
        if may_stay and self._is_of_the_process(variable) and not self._may_have_changed(variable):
            return _Verdict(False, untouched=True)
        return self._weigh(variable, may_stay, fresh=not rebound and name not in self._past().assigned)

    def _is_of_the_process(self, variable: Variable) -> bool:
        """Numbers that were drawn on import are not, nor is a name with the time in it."""
        past, name = self._past(), variable.name
        if not past.is_of_the_process(name):
            return False
        if past.is_of_the_node(name):
            return True
        if not (past.is_drawn(name) or (past.is_of_the_clock(name) and _is_unchangeable(variable.value))):
            return True
        return self._stand_ins.measure(variable.value, variable.path, fresh=True).met_generator

    def _may_import_otherwise(self, name: str) -> bool:
        """Whether it was drawn at random, or made from what the program had changed by then."""
        past = self._past()
        if past.is_drawn(name) or past.is_set_in_environment(name):
            return True
        sources = past.sources(name) - {name}
        return any(
            self._may_have_changed(Variable((module, (VARIABLE, source))))
            for module, table in self.tables.items()
            for source in sources & table.keys()
            if not is_code(table[source]) and type(table[source]).__module__ != "logging"
        )

    def _weigh(self, variable: Variable, may_stay: bool, fresh: bool) -> _Verdict:
        value = variable.value
        if type(value) in ATOMS and not (isinstance(value, str | bytes) and len(value) > _LARGE_BYTES):
            return _Verdict(True)
        if place := self._stand_ins.place_of(value):
            return _Verdict(place != variable.path and type(value) not in (dict, list, set))
        resources = len(self._stand_ins.resources)
        pickler = self._stand_ins.measure(value, variable.path, fresh)
        is_bound = len(self._stand_ins.resources) > resources
        if may_stay and (is_bound or pickler.size() > _LARGE_BYTES) and not self._may_have_changed(variable):
            must_stay = is_bound or pickler.met_generator or pickler.met_tensor()
            return _Verdict(not must_stay and self._may_import_otherwise(variable.name), untouched=True)
        verdict = _Verdict(True)
        verdict.is_resource = id(value) in self._stand_ins.resources
        if any(map(by_value, pickler.met)) or not (_is_unchangeable(value) or verdict.is_resource):
            verdict.guard = Guard(value, pickler.met, self._stand_ins)
        return verdict

    def _may_have_changed(self, variable: Variable) -> bool:
        past, value = self._past(), variable.value
        if type(value).__name__ in GENERATORS:
            # Copies of one stream would give each process the same numbers.
            return variable.name in past.assigned
        return past.may_be_rebound(variable.path[0], variable.name) or (
            not _is_unchangeable(value) and past.may_be_touched(variable.path[0], variable.name)
        )

    def _is_replaced(self, variable: Variable, rebound: bool) -> bool:
        """Whether a function, class or module may not be the one that importing puts there."""
        value, path = variable.value, variable.path
        if path[-1][0] != VARIABLE and path[-1][1] != "cell_contents":
            return False
        inner = getattr(value, "__func__", value) if type(value) in (classmethod, staticmethod) else value
        if type(inner) is types.FunctionType and inner.__globals__.get("__name__") == "__main__":
            return True
        if path[-1][0] != VARIABLE:
            return rebound
        if not issubclass(type(inner), types.ModuleType) and show(path) == ".".join(
            str(getattr(inner, part, "")) for part in ("__module__", "__qualname__")
        ):
            return False
        is_function = isinstance(inner, type | types.FunctionType | types.BuiltinFunctionType)
        return (
            rebound
            or variable.name in self._past().assigned
            or (is_function and len(path) == 2 and self._past().may_be_rebound(path[0], variable.name))
        )

    def _marks_set_up(self, flag: Variable, travelling: list[Variable]) -> bool:
        """As in `if not ready: start_library(); ready = True`, which each process must do for itself."""
        if flag.value is not True or len(flag.path) != 2:
            return False
        for setter in list(self._variables.known.values()):
            if (said := setter.mentions) and flag.name in said.rebound and flag.path in said.paths:
                reached = set(self._variables.reach(said)[0])
                return [variable for variable in travelling if variable in reached] == [flag]
        return False


def _same(value: Any, literal: Any) -> bool:
    """`1 == 1.0 == True`, and dicts are equal in any order."""
    with contextlib.suppress(Exception):
        if type(value) is type(literal) and value == literal:
            return is_constant(tuple(value)) if type(value) is set else repr(value) == repr(literal)
    return False


def _changeable_ids(literal: Any) -> Iterator[int]:
    if type(literal) in (dict, list, set):
        yield id(literal)
    if type(literal) in (dict, list, tuple):
        for part in literal.values() if type(literal) is dict else literal:
            yield from _changeable_ids(part)


def _is_unchangeable(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_unchangeable, value))
    if (type(value).__module__, type(value).__name__) == ("torch", "device"):
        return True
    module = str(type(value).__module__).partition(".")[0]
    hasher: object = type(value).__hash__
    return type(value) in ATOMS or (module in _OF_VALUES and hasher not in (None, object.__hash__))


def _is_made_with_its_class(variable: Variable) -> bool:
    """An enum's member, or the private data of a class that a library's metaclass has built."""
    kind = type(variable.owner)
    if not issubclass(kind, type) or kind.__module__ in ("builtins", "abc") or is_code(variable.value):
        return False
    return variable.name.startswith("_") or isinstance(variable.value, variable.owner)
