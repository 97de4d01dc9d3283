"""Pickle an exception of any shape.

`pickle` calls an exception's class with its `args`, which goes wrong when `__init__` takes something
else, and it drops the cause and the traceback. Here no code of the class runs: the copy is made blank,
and each field is written through its descriptor, which works on a frozen class too. The fields are
those that the class and its bases declare, such as `errno`, `__cause__` and slots, and its `__dict__`.
"""

import builtins
import contextlib
import copyreg
import types
from collections.abc import Callable
from typing import Any

_GROUP = getattr(builtins, "BaseExceptionGroup", ())
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_NOT_FIELDS = {"__class__", "__dict__", "__weakref__"}

Reduced = tuple[Any, ...]
Table = dict[str, Any]


def has_own_pickling(cls: type) -> bool:
    """Whether it says how it is pickled, or is a library's compiled class, whose fields may be hidden."""
    names = ("__reduce__", "__reduce_ex__")
    deciding = [base for base in cls.__mro__ if any(name in vars(base) for name in names)]
    is_built_in = all(base.__module__ == "builtins" for base in (*deciding, _compiled_base(cls)))
    return bool(_registered_for(cls)) or not is_built_in


def _registered_for(cls: type) -> Any:
    """Importing Dask gives every class tblib's reducer, which drops the built-in fields."""
    reducer = copyreg.dispatch_table.get(cls)
    return None if getattr(reducer, "__module__", "") == "tblib.pickling_support" else reducer


def reduce(error: BaseException) -> Reduced:
    if not has_own_pickling(type(error)):
        return reduce_by_fields(error)
    registered = _registered_for(type(error))
    made = _Made(registered(error) if registered else error.__reduce_ex__(5))
    fields = {name: getattr(error, name) for name in ("__cause__", "__context__", "__suppress_context__")}
    fields["__traceback__"] = _Frames(error.__traceback__)
    notes = {name: value for name, value in vars(error).items() if name == "__notes__"}
    return _same, (made,), (fields, notes), None, None, _fill


def reduce_by_fields(error: BaseException, convert: Callable[[Any], Any] = lambda value: value) -> Reduced:
    fields = {}
    for name, descriptor in _descriptors(type(error)).items():
        # `obj` is whatever lacked an attribute, and may be huge. `pickle` leaves it out too.
        if name != "__traceback__" and descriptor is not vars(AttributeError)["obj"]:
            with contextlib.suppress(AttributeError):
                fields[name] = convert(descriptor.__get__(error))
    fixed = (fields.pop("message"), fields.pop("exceptions")) if isinstance(error, _GROUP) else ()
    fields["__traceback__"] = _Frames(error.__traceback__)
    attributes = {name: convert(value) for name, value in vars(error).items()}
    return _blank, (type(error), *fixed), (fields, attributes), None, None, _fill


def _descriptors(cls: type) -> Table:
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, _DESCRIPTORS) and name not in _NOT_FIELDS
    }


def _compiled_base(cls: Any) -> Any:
    while not isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType):
        cls = cls.__base__
    return cls


def _blank(cls: type, *fixed: Any) -> Any:
    return _compiled_base(cls).__new__(cls, *fixed)


def _same(error: BaseException) -> BaseException:
    return error


def _fill(error: BaseException, state: tuple[Table, Table]) -> None:
    descriptors = _descriptors(type(error))
    # Setting `__cause__` also sets `__suppress_context__`, which sorts after it.
    for name in sorted(state[0].keys() & descriptors.keys()):
        # An unset field of a built-in class reads as None, and the message changes if it is set to that.
        with contextlib.suppress(AttributeError):
            if state[0][name] is None and descriptors[name].__get__(error) is None:
                continue
        with contextlib.suppress(AttributeError):
            descriptors[name].__set__(error, state[0][name])
    vars(error).update(state[1])


class _Made:
    def __init__(self, reduced: Any) -> None:
        self._reduced = reduced

    def __reduce__(self) -> Any:
        return self._reduced


class _Frames:
    """Pickles as a flat list, so that the traceback of a RecursionError does not raise another."""

    def __init__(self, traceback: types.TracebackType | None) -> None:
        self._places = []
        while traceback:
            frame = traceback.tb_frame
            names = {
                name: frame.f_globals[name] for name in ("__name__", "__file__") if name in frame.f_globals
            }
            self._places.append(
                (frame.f_code.co_filename, frame.f_code.co_name, traceback.tb_lineno or 0, names)
            )
            traceback = traceback.tb_next

    def __reduce__(self) -> Reduced:
        return _traceback, (self._places,)


def _traceback(places: list[tuple[str, str, int, Table]]) -> types.TracebackType | None:
    from tblib import Traceback

    inner = None
    for filename, name, line, names in reversed(places):
        frame = {"f_code": {"co_filename": filename, "co_name": name}, "f_globals": names, "f_lineno": line}
        outer = Traceback.from_dict({"tb_frame": frame, "tb_lineno": line, "tb_next": None}).as_traceback()
        outer.tb_next, inner = inner, outer
    return inner
