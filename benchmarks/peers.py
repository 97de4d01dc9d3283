"""Where `install.sh` puts each peer."""

import os
import sys
from pathlib import Path

_FOLDERS = {
    "work_queue": "cctools",
    "taskvine": "cctools",
    "makeflow": "cctools",
    "catalog_server": "cctools",
    "dask": "venv",
    "ray": "venv",
    "parsl": "venv",
    "mpi4py": "venv",
    "parallel": "parallel",
}


def default_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("WORKYARD_PEERS") or cache / "workyard-peers")


def programs_of(system: str, peers: Path) -> Path:
    """The folder that goes first on a system's PATH. What is not a listed peer runs beside Workyard."""
    return peers / _FOLDERS[system] / "bin" if system in _FOLDERS else Path(sys.executable).parent


def python_of(system: str, peers: Path) -> str:
    """Peers that are only driven from outside share Workyard's interpreter, and so its driver."""
    has_own = system in ("work_queue", "taskvine") or _FOLDERS.get(system) == "venv"
    return str(programs_of(system, peers) / "python") if has_own else sys.executable
