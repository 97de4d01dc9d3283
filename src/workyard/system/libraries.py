"""Installed libraries: which files are theirs, and their versions, which are read without importing them."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Collection, Sequence
from importlib.machinery import PathFinder

_RECORD = re.compile(r"([^-]+)-(\d[^-]*)(-.*)?\.(dist|egg)-info")
_STANDARD = (os.path.dirname(os.__file__) + "/", "<frozen ")
_WORKYARD = os.path.dirname(os.path.dirname(__file__)) + "/"
_PYTHONPATH = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(":") if entry]


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file or f"{file}/".startswith(_on_pythonpath())


@functools.cache
def _on_pythonpath() -> tuple[str, ...]:
    """The packages and modules that were installed there, as by `pip install --target`. Each ends in `/`."""
    found = set[str]()
    for site in _PYTHONPATH:
        with contextlib.suppress(OSError):
            for record in [name for name in os.listdir(site) if name.endswith(".dist-info")]:
                with contextlib.suppress(OSError), open(f"{site}/{record}/RECORD", errors="replace") as file:
                    found.update(f"{site}/{top}/" for top in re.findall(r"(?m)^\w[^/,]*", file.read()))
    return tuple(found)


def put_first(path: Sequence[object]) -> list[str]:
    """The directories of installed packages that the program itself has put ahead of Python's own."""
    entries = (os.path.abspath(entry) for entry in path if isinstance(entry, str))
    first = itertools.takewhile(lambda entry: f"{entry}/" != _STANDARD[0], entries)
    return [entry for entry in first if is_installed(f"{entry}/") and entry not in _PYTHONPATH]


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD) and not is_installed(file)


def is_users(file: str) -> bool:
    return bool(file) and not (is_installed(file) or file.startswith((*_STANDARD, _WORKYARD)))


def versions_of(modules: Collection[str], path: Sequence[str]) -> dict[str, str]:
    """By top-level module, for those that `path` leads to and a package installed. Blocks on the disk."""
    versions = {}
    for module in modules:
        if (spec := PathFinder.find_spec(module, path)) and spec.origin:
            place = os.path.dirname(spec.origin)
            if version := _version(
                module, os.path.dirname(place) if spec.submodule_search_locations else place
            ):
                versions[module] = version
    return versions


def _version(module: str, site: str) -> str:
    """`importlib.metadata.packages_distributions` would read every package's list of files."""
    try:
        records = [found for name in os.listdir(site) if (found := _RECORD.fullmatch(name))]
    except OSError:
        return ""
    named = [record for record in records if record[1].lower() == module.lower()]
    if not named:
        # The likeliest come first: scikit_learn for sklearn, PyYAML for yaml.
        records.sort(key=lambda record: module[-4:].lower() not in record[1].lower())
    owners = named or (record for record in records if _installs(os.path.join(site, record[0]), module))
    return next((record[2] for record in owners), "")


def _installs(record: str, module: str) -> bool:
    for listing in ("top_level.txt", "RECORD"):
        try:
            with open(os.path.join(record, listing), errors="replace") as file:
                return bool(re.search(rf"(?m)^{re.escape(module)}([/.]|$)", file.read()))
        except OSError:
            continue
    return False
