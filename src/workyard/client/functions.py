"""Pickle each function once, and again whenever anything that it would take with it has changed."""

import dis
import functools
import operator
import reprlib
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from workyard.client.guard import Guard
from workyard.client.module_reach import ANY_MODULE, NOTHING, Mentions, Search
from workyard.client.module_settings import Settings
from workyard.client.named_files import named_files
from workyard.client.own_modules import OwnModules
from workyard.model.data import Blob, Data
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.task import Spec
from workyard.protocol.calls import ATOMS, PYTHON, Keep, describe
from workyard.protocol.fingerprints import fingerprint
from workyard.protocol.pickling import Pickler, by_value, dump

_TABLE_ENTRIES = 256
_TABLE_BYTES = 64 << 20


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__qualname__


class _Pieces(list[Data]):
    """`Spec.function`, with what the client must remember of it."""

    mentions = NOTHING
    """What its result may lead a later task to."""
    files: Sequence[bytes] = ()
    """Those named by the arguments that it carries, as a partial does."""


class Packed:
    """A function as it was at one moment."""

    def __init__(self, name: str, function: list[Data], code: bytes, modules: Blob | None) -> None:
        self.name = name
        self.fields = {"function": function, "code": code, "modules": modules, "python": PYTHON}
        self.fields["libraries"] = _libraries()
        """For a Spec."""
        self.specs: dict[object, Spec] = {}
        """For the caller to keep its specs of this function in."""


class _Pickled:
    """A function without the variables of the modules that it uses."""

    def __init__(self, name: str, content: tuple[Data, ...], code: bytes, mentions: Mentions) -> None:
        self.files: list[bytes] = []
        self.name, self.content, self.code, self.mentions = name, content, code, mentions
        self.packed: dict[Mentions, tuple[Settings, Packed]] = {}
        """By what its arguments mention."""
        self.alone: tuple[Settings, Packed] | None = None
        """For arguments that mention nothing."""


class Functions:
    """`identify` also works out `Spec.code`, which only a journal needs."""

    def __init__(self, keep: Keep, identify: bool) -> None:
        self._keep, self._identify = keep, identify
        self._modules = OwnModules(keep, identify)
        self._settings = self._modules.settings
        self._lock = threading.RLock()
        self._seen: dict[object, tuple[Guard | None, _Pickled, list[Any], Any]] = {}
        """The entries hold their functions, so that no id is used again."""
        self._by_content: dict[tuple[object, ...], _Pickled] = {}
        self._bytes = 0

    def pack(self, function: Callable[..., Any], given: Sequence[Any] = ()) -> Packed:
        """`given` holds its arguments, whose methods may use variables of the user's modules too."""
        key = (
            (id(function.__self__), id(function.__func__))
            if type(function) is types.MethodType
            else id(function)
        )
        try:
            guard, pickled, met, _ = self._seen.get(key) or (None, None, None, None)
            if not (guard and guard.holds() and len(sys.modules) == self._modules.count):
                pickled = None
            elif pickled and (alone := pickled.alone):
                for value in given:
                    if type(value) not in ATOMS and self._settings.tables:
                        break
                else:
                    if alone[0].hold():
                        return alone[1]
            if not callable(function):
                raise BadInput(
                    f"{reprlib.repr(function)} is not a function",
                    hint="write submit(f, x) or map(f, xs), not f(x); a shell command goes to command()",
                )
            with self._lock:
                if self._modules.refresh(()):
                    self._forget()
                    pickled = None
                return self._with_settings(pickled or self._pickle(function, key, met), given)
        except WorkyardError:
            raise
        except Exception as error:
            raise BadInput(f"the function {name_of(function)} cannot be sent to a worker: {error}") from error

    def _pickle(self, function: Callable[..., Any], key: object, met: list[Any] | None) -> _Pickled:
        # A function that is seen once pays for no guard. One that is made first cannot miss a change.
        guard = None if met is None else Guard(function, met)
        pickler = Pickler()
        body, parts = dump(function, self._keep, pickler=pickler)
        if met is None or len(met) != len(pickler.met) or not all(map(operator.is_, met, pickler.met)):
            guard = None
        if self._modules.refresh(_imports(pickler.met)):
            self._forget()
        content = (body, *parts)
        pickled = self._by_content.get(content)
        if len(self._seen) + len(self._by_content) > _TABLE_ENTRIES or (
            self._bytes > _TABLE_BYTES and not pickled
        ):
            self._forget()
        if pickled is None:
            code = fingerprint(function) if self._identify else b""
            pickled = _Pickled(name_of(function), content, code, self._mentions([function]))
            pickled.files = named_files([function]) if self._identify else []
        if key not in self._seen or content not in self._by_content:
            self._bytes += sum(len(data) if isinstance(data, bytes) else data.size for data in content)
        self._by_content[content] = pickled
        self._seen[key] = (guard, pickled, pickler.met, function)
        return pickled

    def _mentions(self, values: Sequence[Any]) -> Mentions:
        tables = self._settings.tables
        return Search(tables).look_in(values).mentions() if tables else NOTHING

    def _with_settings(self, pickled: _Pickled, given: Sequence[Any]) -> Packed:
        more = self._mentions(given)
        mentions = pickled.mentions if more is NOTHING else pickled.mentions | more
        settings = self._settings.of(mentions)
        known = pickled.packed.get(mentions)
        if known is None or known[0] is not settings:
            pieces = _Pieces([*settings.pieces, *pickled.content])
            pieces.mentions, pieces.files = mentions, pickled.files
            code = pickled.code and describe([pickled.code, self._modules.digest, settings.digest]).digest
            if len(pickled.packed) > _TABLE_ENTRIES:
                pickled.packed.clear()
            known = settings, Packed(pickled.name, pieces, code, self._modules.blob())
            pickled.packed[mentions] = known
        if more is NOTHING:
            pickled.alone = known
        return known[1]

    def _forget(self) -> None:
        self._seen, self._by_content, self._bytes = {}, {}, 0


def _imports(met: Iterable[Any]) -> Iterator[str]:
    """The top-level modules that the functions may import when they run."""
    for item in met:
        if isinstance(item, types.FunctionType) and by_value(item):
            yield from _imported_in(item.__code__)


@functools.lru_cache(_TABLE_ENTRIES)
def _imported_in(code: types.CodeType) -> set[str]:
    names = {
        step.argval.partition(".")[0] for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"
    }
    if not {"import_module", "__import__"}.isdisjoint(code.co_names):
        words = (text.partition(".")[0] for text in code.co_consts if isinstance(text, str))
        names |= {ANY_MODULE, *filter(str.isidentifier, words)}
    return names.union(
        *(_imported_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    ) - {""}


def _libraries() -> tuple[str, ...]:
    """The installed modules that the script's variables come from."""
    names = {
        value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
        for value in list(vars(sys.modules["__main__"]).values())
        if isinstance(value, types.ModuleType | types.FunctionType | type)
    }
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in names if name}
    return tuple(sorted(name for name, file in files.items() if "-packages/" in file))
