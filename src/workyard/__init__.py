"""Run commands and functions on cluster nodes that come and go."""

import importlib
import sys

__version__ = "0.2.0"

# Each name is imported on first use, since workers and commands load this file too and must start fast.
_HOMES = {
    "Executor": "client.executor.executor",
    "View": "client.executor.view",
    "Future": "client.future",
    "EarlierResult": "client.executor.earlier",
    "CommandResult": "pickling.loading",
    "TaskFailed": "client.failures",
    "CategoryHalted": "client.failures",
    "WorkyardError": "model.errors",
    "BadInput": "model.errors",
    "current_task": "worker.task.current",
    "Interrupted": "worker.task.grace",
    "current_executor": "nested.executor",
    "Factory": "factory",
    "progress": "observe.notebook",
}
__all__ = list(_HOMES)


def _offer_to_joblib() -> None:
    """joblib has no entry points, and is too slow to import for a program that does not use it."""
    backends = getattr(sys.modules.get("joblib.parallel"), "EXTERNAL_BACKENDS", {})
    backends["workyard"] = lambda: importlib.import_module("workyard.joblib")


_offer_to_joblib()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'workyard' has no attribute {name!r}")
    _offer_to_joblib()
    value = globals()[name] = getattr(importlib.import_module(f"workyard.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
