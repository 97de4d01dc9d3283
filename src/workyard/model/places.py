"""Where a user's files and runs are. Every command loads this, so it imports little."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from workyard.model.errors import WorkyardError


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


def is_ssh(name: str) -> bool:
    """Whether a run is named as ssh://HOST/NAME."""
    return name.startswith("ssh://")
