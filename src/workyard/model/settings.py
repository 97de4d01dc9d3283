"""How a run is named, and how its manager is started."""

import os
import re

from msgspec import Struct, field

from workyard.model.errors import BadInput
from workyard.model.policy import Policy
from workyard.model.units import parse_duration_s

RUNS = ".workyard"
"""The directory, under the working directory, that holds one directory for each run."""
DEBUGGER_VARIABLE = b"WORKYARD_DEBUGGER"
"""Among a call's `env`, the socket over which `workyard replay --pdb` lends its terminal."""


def check_name(name: str) -> str:
    """A run's name is also a file name, and must not be taken for HOST:PORT."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+-]{0,99}", name) or len(name.encode()) > 200:
        raise BadInput(f"{name!r} cannot name a run", hint="use up to 100 letters, digits and . + - _")
    return name


def _silence_s() -> float:
    return max(1.0, parse_duration_s(os.environ.get("WORKYARD_SILENCE", "30"), "WORKYARD_SILENCE"))


class ManagerSettings(Struct, kw_only=True):
    name: str = ""
    """Workers find the manager by this name. Empty for none."""
    private: bool = False
    """Listen on loopback only, and leave the name free for other directories' runs."""
    directory: bytes | None = None
    """Where to keep the journal. Without one, nothing outlives the manager."""
    resume: bool = False
    served: bool = False
    """It has no program of its own."""
    dry_run: bool = False
    """Run and write nothing. Each task gets its reused result, or CANCELLED saying why it would run."""
    bind: str = ""
    """The address to listen on; empty for all."""
    ports: tuple[int, int] | None = None
    """The first and last port to try. By default TCP_LOW_PORT to TCP_HIGH_PORT, else any."""
    advertise: list[str] = []
    """The addresses that workers should try; by default this host's own."""
    catalogs: list[str] = []
    admit: bool = True
    """False keeps workers waiting until the Admit request."""
    silence_s: float = field(default_factory=_silence_s)
    """A worker that is silent for this long is lost."""
    policy: Policy = field(default_factory=Policy)
