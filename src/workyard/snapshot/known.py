"""The program's variables as they were when last looked at, so that each is pickled only once."""

import contextlib

from workyard.pickling.definitions.homes import SCRIPT, Key, is_class, is_module
from workyard.pickling.dumping import DEFINITIONS, TooLarge
from workyard.snapshot import places
from workyard.snapshot.assignments import Assignments
from workyard.snapshot.own_modules import OwnModules
from workyard.snapshot.places import LOCAL
from workyard.snapshot.variables import PickledVariable

_NEARBY_BYTES = 2048
_LOCALS_KEPT = 4096


class Variables:
    def __init__(self, modules: OwnModules) -> None:
        self.modules = modules
        self.changed: set[Key] = set()
        """Those that were seen to change."""
        self.provided: set[Key] = set()
        """Those that an initializer assigns on the worker, so that no search takes them."""
        self._known: dict[Key, PickledVariable] = {}
        self._too_large: dict[Key, int] = {}
        self._assignments: Assignments | None = None

    def forget(self) -> None:
        """The user's modules are not those that they were, so neither are the references to them."""
        self.drop_rebound()
        self.changed = {key for key in self.changed if key[0] not in self.modules.reloaded}
        self._known, self._assignments = {}, None

    def drop_rebound(self) -> None:
        """Keep no value alive that the program has let go."""
        is_crowded = len(self._known) > _LOCALS_KEPT
        for key, variable in list(self._known.items()):
            if places.read(key) is not variable.value:
                self.changed.add(key)
                del self._known[key]
            elif is_crowded and key[0] == LOCAL:
                del self._known[key]

    def get(self, key: Key, limit: float = float("inf")) -> PickledVariable:
        if known := self._known.get(key):
            if known.watch.holds():
                return known
            self.changed.add(key)
            del self._known[key]
        variable = PickledVariable(key, places.read(key), self.modules.sources, limit)
        if not variable.error:
            self._known[key] = variable
        return variable

    def unchanged_data(self) -> list[PickledVariable]:
        """The script's data that calls have taken, and that was never seen to change."""
        known = [it for key, it in self._known.items() if key[0] == SCRIPT and key not in self.changed]
        return [variable for variable in known if not variable.is_code]

    def get_if_plain(self, key: Key, with_arrays: bool) -> PickledVariable | None:
        """None unless it is a little data, which takes next to no time to watch."""
        value = places.read(key)
        if (
            type(value) in DEFINITIONS
            or is_class(value)
            or is_module(value)
            or self._too_large.get(key) == id(value)
        ):
            return None
        with contextlib.suppress(TooLarge):
            it = self.get(key, _NEARBY_BYTES)
            if it.size <= _NEARBY_BYTES and not (
                it.error or it.resources or it.generators or it.holds or it.code or it.modules
            ):
                return it if with_arrays or not it.has_opaque else None
        self._too_large[key] = id(value)
        return None

    @property
    def assignments(self) -> Assignments:
        self._assignments = self._assignments or Assignments(self.modules.loaded_code())
        return self._assignments
