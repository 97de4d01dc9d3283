"""Name a private run after its command line, so that `--resume` finds it again."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from workyard.journal.directory import RunDirectory, runs
from workyard.journal.hidden_run import longer_run
from workyard.model.errors import say
from workyard.model.settings import RUNS
from workyard.run.plan import TaskFlags


def directory_of(name: str) -> RunDirectory:
    return RunDirectory(Path(RUNS, name).absolute())


def free_names(wanted: TaskFlags) -> Iterator[str]:
    """The same command line may be running already, so there is always a next name."""
    name = "-".join(wanted.fingerprints())
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return (each for each in itertools.chain([name], numbered) if not directory_of(each).seems_in_use())


def earlier_name(wanted: TaskFlags) -> str | None:
    """The latest run of this command line, or else of this command: `*.txt` may match other files by now."""
    command, values = wanted.fingerprints()
    known = [run for run in runs(Path()) if _is_named(run, command, "[0-9a-f]+")]
    same_line = (run for run in known if _is_named(run, command, values))
    latest = next(same_line, None) or next((run for run in known if not run.in_use()), None)
    if latest is None:
        return None
    others = [] if latest.is_complete() else [run for run in known if run is not latest]
    if (longer := longer_run(latest, others)) and not latest.in_use():
        say(f"resuming {longer.path.name}, which got further with this command than {latest.path.name} did")
        return longer.path.name
    return latest.path.name


def _is_named(run: RunDirectory, command: str, values: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(command)}-{values}(-\d+)?", run.path.name))
