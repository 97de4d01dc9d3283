"""Give the script's definitions to a process that a task starts with `spawn` or `forkserver`.

`multiprocessing` would run the script again there, and with it the whole program. The child restores the
task's snapshot instead.
"""

import multiprocessing.spawn
from collections.abc import Callable
from typing import Any

_original = multiprocessing.spawn.get_preparation_data


class _Call:
    def __init__(self, reduced: tuple[Any, ...]) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def prepare_with(reduce: Callable[[], tuple[Any, ...]]) -> None:
    """`reduce` gives a function and its arguments, which each child calls before all else."""

    def preparation(name: str) -> dict[str, Any]:
        data = {key: value for key, value in _original(name).items() if not key.startswith("init_main_")}
        return data | {"snapshot": _Call(reduce())}

    vars(multiprocessing.spawn)["get_preparation_data"] = preparation
