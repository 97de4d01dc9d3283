"""Installed libraries: which files are theirs, and their versions, which are read without importing them."""

import os
import re
from collections.abc import Collection, Sequence
from importlib.machinery import PathFinder

_RECORD = re.compile(r"([^-]+)-(\d[^-]*)(-.*)?\.(dist|egg)-info")
_STANDARD = (os.path.dirname(os.__file__) + "/", "<frozen ")
_WORKYARD = os.path.dirname(os.path.dirname(__file__)) + "/"


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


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
