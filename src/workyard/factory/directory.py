"""A factory's directory, and the name that marks its jobs.

A clean exit removes the directory. After a crash it stays, and the next factory for that manager and back
end takes the name over, and the jobs with it. Factories that run at the same time get one each.
"""

import contextlib
import itertools
import os
import re
import secrets
from collections.abc import Container, Iterator
from pathlib import Path
from urllib.parse import quote

from workyard.factory.settings import FactorySettings
from workyard.journal.directory import RunDirectory
from workyard.model.errors import BadInput
from workyard.model.places import home

# Batch systems read these in a log's path as patterns, macros or separators, with no escape in common.
_SPECIAL = re.compile(r'[\\%$",:\n]')


def root_for(settings: FactorySettings) -> Path:
    root = (
        settings.scratch / f"workyard-factories-{os.getuid()}" if settings.scratch else home() / "factories"
    )
    if (special := _SPECIAL.search(str(root))) and settings.on not in ("local", "ssh", "kubernetes"):
        raise BadInput(
            f"{settings.on} would misread the {special[0]!r} in {root}",
            hint="give --scratch, with a plainer path that the nodes can see",
        )
    return root


def make_root(settings: FactorySettings) -> Path:
    root = root_for(settings)
    root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise BadInput(f"{root} belongs to someone else", hint="give another --scratch")
    return root


@contextlib.contextmanager
def claim(
    settings: FactorySettings, manager: str, running: Container[str], adopted: Path | None = None
) -> Iterator[tuple[str, Path]]:
    """`running` names the factories that the manager hears from, as a lock may not span hosts.

    `adopted` is the directory of one that has just handed its jobs over.
    """
    if adopted:
        with RunDirectory(adopted).lock():
            yield _name_in(adopted), adopted
        return
    root = make_root(settings)
    for number in itertools.count(1):
        directory = root / f"{quote(manager, safe='').replace('%', '=')[:150]}-{settings.on}-{number}"
        with RunDirectory(directory).lock() as free:
            if free and (name := _name_in(directory)) not in running:
                (directory / "logs").mkdir(exist_ok=True)
                yield name, directory
                return


def _name_in(directory: Path) -> str:
    """The name is that of an empty file. It is short enough for every listing to show whole."""
    if earlier := next(directory.glob("wy" + "[0-9a-f]" * 8), None):
        return earlier.name
    (fresh := directory / f"wy{secrets.token_hex(4)}").touch()
    return fresh.name
