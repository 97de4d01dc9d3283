"""The variables of the user's own modules as they travel, and how a warm process takes them on.

A worker imports a module afresh, and then assigns what the submitter's copy held. The values go with the
function, in front of it in `Spec.function`: STATE and a count, then that many pieces of one pickle.
"""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from workyard.model.data import Data
from workyard.model.errors import BadInput

STATE = b"$"
VARIABLE, ATTRIBUTE, ITEM = "variable", "attribute", "item"
ABSENT: Any = object()
_STATES_KEPT = 16

Step = tuple[str, Any]
Path = tuple[Any, ...]
"""A module's name, then the steps from that module to a value."""
State = list[tuple[Path, Any]]

_loaded: dict[tuple[Data, ...], State] = {}
_current: State = []
_replaced: list[tuple[Any, Step, Any]] = []


def read(owner: Any, step: Step) -> Any:
    kind, key = step
    try:
        return getattr(owner, key) if kind == ATTRIBUTE else (owner if kind == ITEM else vars(owner))[key]
    except (AttributeError, LookupError, TypeError, ValueError):
        return ABSENT


def follow(path: Path) -> Any:
    value = sys.modules.get(path[0]) or importlib.import_module(path[0])
    for step in path[1:]:
        value = read(value, step)
    return value


def show(path: Path) -> str:
    return str(path[0]) + "".join(f"[{key!r}]" if kind == ITEM else f".{key}" for kind, key in path[1:])


def variables_of(module: str) -> dict[str, Any]:
    table: dict[str, Any] = vars(follow((module,)))
    return table


def own_resource(path: Path, kind: str | None) -> Any:
    """Stands for a lock, a file or the like: this process's own, if importing made one of that kind."""
    value = follow(path)
    return value if type(value).__qualname__ == kind else Missing(show(path))


class Missing:
    """What could not travel. Only a task that uses it fails."""

    _name: str

    def __init__(self, name: str) -> None:
        vars(self)["_name"] = name

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise BadInput(
            f"the program has set {self._name} to something that cannot be sent to a worker",
            hint="make it when its module is imported, or in the task",
        )

    __getattr__ = __setattr__ = __call__ = __iter__ = __next__ = __len__ = __bool__ = _refuse
    __getitem__ = __setitem__ = __enter__ = __exit__ = __str__ = __eq__ = __reduce_ex__ = _refuse


def split(function: Sequence[Data]) -> tuple[Sequence[Data], Sequence[Data]]:
    """The pieces of the state, and those of the function."""
    first = function[0]
    if not (isinstance(first, bytes) and first.startswith(STATE)):
        return (), function
    end = 1 + int(first[1:])
    return function[1:end], function[end:]


def load(pieces: Sequence[Data], unpickle: Callable[[Sequence[Data]], State]) -> State:
    """Functions that come with the same values share them, and so what tasks have cached in them."""
    if not pieces:
        return []
    key = tuple(piece if isinstance(piece, bytes) else piece.digest for piece in pieces)
    if (state := _loaded.pop(key, None)) is None:
        assign([])
        state = unpickle(pieces)
        for path, _ in state:
            follow(path[:1])
    _loaded[key] = state
    if len(_loaded) > _STATES_KEPT:
        del _loaded[next(iter(_loaded))]
    return state


def assign(state: State) -> None:
    """Put back what importing gave, and then these values."""
    global _current
    if state is _current:
        return
    while _replaced:
        _write(*_replaced.pop())
    _current = state
    for path, value in state:
        owner, step = follow(path[:-1]), path[-1]
        if owner is not ABSENT and (before := read(owner, step)) is not value:
            _write(owner, step, value)
            _replaced.append((owner, step, before))


@contextlib.contextmanager
def as_imported() -> Iterator[None]:
    """For importing a module whose effects on the others, such as adding a plug-in, the values include."""
    state = [(path, value) for path, _ in _current if (value := follow(path)) is not ABSENT]
    current = _current
    assign([])
    try:
        yield
    finally:
        current[:] = state
        assign(current)


def _write(owner: Any, step: Step, value: Any) -> None:
    kind, key = step
    if kind == VARIABLE and not isinstance(owner, type):
        kind, owner = ITEM, vars(owner)
    if value is not ABSENT:
        owner.__setitem__(key, value) if kind == ITEM else setattr(owner, key, value)
    elif read(owner, (kind, key)) is not ABSENT:
        owner.__delitem__(key) if kind == ITEM else delattr(owner, key)
