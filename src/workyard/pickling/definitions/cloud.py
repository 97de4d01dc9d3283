"""All that Workyard takes from cloudpickle. No other module uses its private names."""

from collections.abc import Callable
from typing import Any

from cloudpickle import cloudpickle as _private

REDUCERS: dict[Any, Callable[[Any], Any]] = _private.Pickler._dispatch_table
"""By type, for what `pickle` refuses: properties, bound methods, loggers, the views of a dict and so on."""


SENT_BY_VALUE: set[str] = _private._PICKLE_BY_VALUE_MODULES
"""The modules on which the user has called `cloudpickle.register_pickle_by_value`."""


def is_sent_by_value(module: str) -> bool:
    return bool(SENT_BY_VALUE) and any(f"{module}.".startswith(f"{name}.") for name in SENT_BY_VALUE)


def reduce_compiled_class(cls: type) -> Any:
    """For one such as `type(None)`, which its module does not name. Otherwise NotImplemented."""
    return _private._class_reduce(cls) if cls in _private._BUILTIN_TYPE_NAMES else NotImplemented


def fill_class(cls: type, state: Any) -> None:
    """Finish a class in a result that Workyard 0.1.0 stored."""
    _private._class_setstate(cls, state)
