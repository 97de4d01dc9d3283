"""How a manager is started, and where a user's files live."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, field

from workyard.model.errors import BadInput, WorkyardError
from workyard.model.policy import Policy
from workyard.model.units import parse_duration_s

RUNS = ".workyard"
"""The directory, under the working directory, that holds one directory for each run."""
DEBUGGER_VARIABLE = b"WORKYARD_DEBUGGER"
"""Among a call's `env`, the socket over which `workyard replay --pdb` lends its terminal."""


def home() -> Path:
    """The directory of per-user files: the key, and the list of live managers."""
    if chosen := os.environ.get("WORKYARD_HOME"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "workyard"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """If `path` is in `home` and cannot be written, say how to do without that place."""
    try:
        yield
    except OSError as error:
        if not path.is_relative_to(home()):
            raise
        raise WorkyardError(
            f"cannot write in {home()}, which holds your key and the list of your runs: {error.strerror}",
            hint="free some room there, or `export WORKYARD_HOME=DIR` for runs and workers alike, with a "
            "private directory that your nodes share",
        ) from error


def check_name(name: str) -> str:
    """A run's name is also a file name, and must not be taken for HOST:PORT."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.+-]{0,99}", name) or len(name.encode()) > 200:
        raise BadInput(f"{name!r} cannot name a run", hint="use up to 100 letters, digits and . + - _")
    return name


def is_ssh(name: str) -> bool:
    """Whether a run is named as ssh://HOST/NAME."""
    return name.startswith("ssh://")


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
