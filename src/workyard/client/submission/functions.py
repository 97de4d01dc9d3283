"""Keep a snapshot of each function, and take another whenever anything that it reaches has changed."""

import functools
import itertools
import reprlib
import sys
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any

from workyard.client.submission.named_files import named_files
from workyard.client.submission.named_variables import identity_of
from workyard.client.submission.shapes import LastShape
from workyard.model.data import Data
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.offer import PYTHON
from workyard.model.task import Spec
from workyard.pickling.definitions.homes import Key, home_of, is_class, is_module
from workyard.pickling.loading import Keep
from workyard.snapshot import closures
from workyard.snapshot.closures import Own
from workyard.snapshot.taking import FunctionSnapshot, Snapshots

_METHODS = types.MethodType, types.BuiltinMethodType
_TABLE_ENTRIES = 256
_TABLE_BYTES = 64 << 20


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__qualname__


def _carries_data(function: Any) -> bool:
    """Whether it is a partial, a method or a callable object. Each call gets its own copy of those."""
    if isinstance(function, _METHODS):
        return not (function.__self__ is None or is_module(function.__self__))
    return not (type(function) is types.FunctionType or is_class(function) or home_of(function))


class _Pieces(list[Data]):
    """`Spec.function`. It lasts as long as any future of the function, so it holds none of the values."""

    may_return: frozenset[Key]


class Packed:
    """A function as it was at one moment."""

    def __init__(
        self, name: str, snapshot: FunctionSnapshot, identify: bool, initializer: FunctionSnapshot | None
    ) -> None:
        self._initializer = initializer
        self._pieces = _Pieces([*snapshot.function, *(initializer.function if initializer else ())])
        self._pieces.may_return = snapshot.search.may_return()
        self.name, self.snapshot, self.holds = name, snapshot, snapshot.watch.as_check()
        self.generators = snapshot.generators
        self.files = _files_in(snapshot, initializer) if identify else []
        """Those that the strings which it can see name."""
        self.is_plain = not (self.files or self.generators)
        self.last_shape, self.had_large_arguments = LastShape(), False
        self.specs: dict[Any, Spec] = {}
        """For the caller to keep its specs of this function in."""
        self.wider: dict[frozenset[Key], Packed | None] = {}
        """By what arguments need. None if it has that already."""

    @functools.cached_property
    def mutable(self) -> set[int]:
        """The ids of the values that it reaches and that can change."""
        found = self.snapshot.search.found.values()
        return set[int]().union(*(each.mutable.keys() - each.of_functions for each in found))

    @property
    def fields(self) -> dict[str, Any]:
        """For a Spec."""
        taken = self.snapshot
        fields = {
            "function": self._pieces,
            "code": identity_of(taken),
            "modules": taken.modules,
            "python": PYTHON,
            "libraries": taken.libraries,
        }
        if self._initializer:
            digest = identity_of(self._initializer)
            code = fields["code"] and identity_of(taken) + digest
            fields |= {"code": code, "initializer": digest, "initializer_at": len(taken.function)}
        return fields


def _files_in(*snapshots: FunctionSnapshot | None) -> list[bytes]:
    return named_files([*itertools.chain(*(each.search.strings() for each in snapshots if each))])


class Functions:
    """`identify` also works out `Spec.code`, which only a journal needs."""

    def __init__(self, keep: Keep, identify: bool) -> None:
        self._keep = keep
        self._initializer_call: functools.partial[Any] | None = None
        self.initializer: FunctionSnapshot | None = None
        """Taken once, with the first function."""
        self._snapshots, self.identify = Snapshots(keep, identify), identify
        self._modules = self._snapshots.modules
        self.own = self._modules.sources
        self._lock = threading.RLock()
        self._packed: dict[Hashable, Packed] = {}
        """Each holds the objects whose ids are in its key."""
        self._bytes = 0
        self._splitter = closures.Splitter()

    @property
    def is_importing(self) -> bool:
        """Whether the program was importing one of its modules when a function was last packed."""
        return bool(self._modules.unfinished)

    def with_initializer(self, call: "functools.partial[Any]") -> "Functions":
        other = Functions(self._keep, self.identify)
        # So equal initializers can share their processes.
        other._initializer_call, other._modules.program = call, self._modules.program
        return other

    def pack(self, function: Callable[..., Any], is_for_many: bool = False) -> tuple[Packed, Own]:
        """With `is_for_many`, as for a `map`, nothing is left to go with each call."""
        key: Hashable = id(function)
        packed = self._packed.get(key)
        if (
            packed is not None
            and not packed.snapshot.is_afresh
            and packed.holds()
            and len(sys.modules) == self._modules.count
        ):
            return packed, None
        if type(function) is types.FunctionType:
            if not is_for_many and not home_of(function) and (parts := self._splitter.split(function)):
                shared, own = parts
                packed = self._current(shared, function, lambda: closures.template_of(function, parts))
                if not (own and own[2:] and closures.shares_objects(own, packed.mutable)):
                    return packed, own
        elif not callable(function):
            raise BadInput(
                f"{reprlib.repr(function)} is not a function",
                hint="write submit(f, x) or map(f, xs), not f(x); a shell command goes to command()",
            )
        elif _carries_data(function):
            if is_for_many:
                return self._current(key, function, lambda: function, is_afresh=True), None
            return self._current(name_of(function), function, lambda: closures.carried), (function,)
        return self._current(key, function, lambda: function), None

    def _current(
        self, key: Hashable, function: Any, root: Callable[[], Any], is_afresh: bool = False
    ) -> Packed:
        packed = self._packed.get(key)
        if packed is not None and packed.holds() and len(sys.modules) == self._modules.count:
            return packed
        with self._lock, _Refusing(name := name_of(function)):
            self._refresh()
            if self._initializer_call and not self.initializer:
                with _Refusing(name_of(self._initializer_call), "initializer"):
                    self.initializer = self._snapshots.take_initializer(self._initializer_call)
            earlier = self._packed.get(key)
            if earlier is not None and earlier.holds():
                return earlier
            snapshot = self._snapshots.take(root(), is_afresh, None if earlier is None else earlier.snapshot)
            if earlier is None:
                if len(self._packed) >= _TABLE_ENTRIES or self._bytes > _TABLE_BYTES:
                    self._packed, self._bytes = {}, 0
                self._bytes += snapshot.search.root.size
            self._drop_outdated(snapshot)
            packed = self._packed[key] = Packed(name, snapshot, self.identify, self.initializer)
            return packed

    def _drop_outdated(self, latest: FunctionSnapshot) -> None:
        """Old snapshots hold old values, which may be large."""
        if latest.size > _TABLE_BYTES // _TABLE_ENTRIES:
            self._packed = {key: it for key, it in self._packed.items() if it.snapshot.watch.is_bound()}

    def widen(self, packed: Packed, needs: frozenset[Key]) -> Packed:
        """One that also has what some arguments need."""
        if needs in packed.wider and ((wide := packed.wider[needs]) is None or wide.holds()):
            return wide or packed
        with self._lock, _Refusing(packed.name):
            self._refresh()
            if len(packed.wider) >= _TABLE_ENTRIES:
                packed.wider.clear()
            if packed.snapshot.search.covers(needs):
                wide = None
            else:
                wide = Packed(
                    packed.name,
                    self._snapshots.widen(packed.snapshot, needs),
                    self.identify,
                    self.initializer,
                )
            packed.wider[needs] = wide
            return wide or packed

    def catch_up(self) -> None:
        """For arguments that are read after the function was packed, and may come from new modules."""
        if len(sys.modules) != self._modules.count:
            with self._lock:
                self._refresh()

    def has_moved(self, packed: Packed) -> bool:
        """Whether a worker's import would find another environment, directory or `sys.argv` than it took."""
        if all(baseline.is_current() for baseline in packed.snapshot.search.baselines.values()):
            return False
        self._packed = {}
        return True

    def _refresh(self) -> None:
        if self._snapshots.refresh():
            self._packed = {}


class _Refusing:
    def __init__(self, name: str, kind: str = "function") -> None:
        self._name = f"{kind} {name}"

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _frames: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, WorkyardError):
            raise BadInput(f"the {self._name} cannot be sent to a worker: {error}") from error
