"""Name a private run after its command line, so that `--resume` finds it again."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from workyard.journal.directory import RunDirectory, runs
from workyard.model.settings import RUNS
from workyard.runner.plan import Wanted


def directory_of(name: str) -> RunDirectory:
    return RunDirectory(Path(RUNS, name).absolute())


def free_names(wanted: Wanted) -> Iterator[str]:
    """The same command line may be running already, so there is always a next name."""
    name = "-".join(wanted.fingerprints())
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return (each for each in itertools.chain([name], numbered) if not directory_of(each).in_use())


def earlier_name(wanted: Wanted) -> str | None:
    """The latest run of this command line, or else of this command: `*.txt` may match other files by now."""
    command, values = wanted.fingerprints()
    known = runs(Path())
    for pattern, may_be_live in ((values, True), ("[0-9a-f]+", False)):
        for directory in known:
            matches = re.fullmatch(rf"{re.escape(command)}-{pattern}(-\d+)?", directory.path.name)
            if matches and (may_be_live or not directory.in_use()):
                return directory.path.name
    return None
