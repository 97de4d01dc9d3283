"""Amounts of resources, in the form in which Work Queue hands them to a program."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import astuple

from workyard.model.resources import POSITIONAL, Request, Resources

_AMOUNTS = """
    start end wall_time cpu_time memory virtual_memory swap_memory disk bytes_read bytes_written
    bytes_received bytes_sent bandwidth gpus cores cores_avg machine_cpus machine_load context_switches
    max_concurrent_processes total_processes total_files fs_nodes workers
""".split()  # noqa: SIM905
_UNITS = {"cores": "cores", "cores_avg": "cores", "gpus": "gpus", "memory": "MB", "disk": "MB"}


class Summary:
    """An amount that is not known is -1.0. Memory and disk are in MB, and times in seconds."""

    signal = exit_status = last_error = 0
    exit_type: str | None = None
    category: str | None = None
    command: str | None = None
    taskid: str | None = None
    limits_exceeded: "Summary | None" = None
    peak_times: "Summary | None" = None

    def __init__(self, amounts: Mapping[str, float | None]) -> None:
        known = {name: float(amount) for name, amount in amounts.items() if amount is not None}
        vars(self).update(dict.fromkeys(_AMOUNTS, -1.0), **known)

    def to_dict(self) -> dict[str, Any]:
        ending = {"signal": self.signal, "exit_status": self.exit_status, "last_error": self.last_error}
        return ending | {name: getattr(self, name) for name in _AMOUNTS}

    def __repr__(self) -> str:
        return f"Summary({ {name: amount for name in _AMOUNTS if (amount := getattr(self, name)) >= 0} })"


def amounts_of(sizes: Request | Resources | None) -> dict[str, float | None]:
    return dict(zip(POSITIONAL, astuple(sizes), strict=False)) if sizes else {}


def with_units(amounts: Mapping[str, float | None]) -> dict[str, Any]:
    return {name: [amount, _UNITS.get(name, "s")] for name, amount in amounts.items() if amount is not None}


def as_json(amounts: Mapping[str, float | None]) -> str:
    return json.dumps(with_units(amounts), separators=(",", ":"))
