"""Lay out Work Queue's commands and modules, each a few lines that lead to Workyard.

Nothing is put where Python or the shell looks by default, so a real CCTools is never shadowed.
"""

import hashlib
import importlib
import os
import pkgutil
import shlex
import site
import sys
from pathlib import Path

from workyard.model.errors import BadInput, exit_status
from workyard.model.places import home
from workyard.system.atomic_write import write_whole
from workyard.workqueue import commands
from workyard.workqueue.mark import MARK, is_ours
from workyard.workqueue.options import StockParser

_MODULES = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
_ALIASES = {
    "work_queue.py": "api",
    "ndcctools/work_queue.py": "api",
    "ndcctools/cwork_queue.py": "api",
    "ndcctools/work_queue_dask.py": "api.dask",
}
_OTHER_NAMES = {f"vine_{name}": f"work_queue_{name}" for name in ("worker", "factory", "status")}
_ALIAS = """{mark}
import importlib.util
import site
import sys

if importlib.util.find_spec("workyard") is None:
    if sys.version_info[:2] != {version!r}:
        raise ImportError("Workyard is installed for another Python; install it for %s" % sys.executable)
    for directory in {sites!r}:
        site.addsitedir(directory)
    importlib.import_module("workyard.client.launch").interpreter = {python!r}
sys.modules[__name__] = importlib.import_module("workyard.workqueue.{module}")
"""
_PACKAGE = f"""{MARK}
import pkgutil

# The rest of a real ndcctools, such as TaskVine, stays importable.
__path__ = pkgutil.extend_path(__path__, __name__)
"""


def _files() -> dict[str, str]:
    from workyard.client.launch import module_command

    sites = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    files = {f"{_MODULES}/ndcctools/__init__.py": _PACKAGE}
    for path, module in _ALIASES.items():
        files[f"{_MODULES}/{path}"] = _ALIAS.format(
            mark=MARK, version=sys.version_info[:2], sites=sites, python=sys.executable, module=module
        )
    for name in (*(command.name for command in pkgutil.iter_modules(commands.__path__)), *_OTHER_NAMES):
        line = shlex.join(module_command("workyard.workqueue.dropin", name))
        files[f"bin/{name}"] = f'#!/bin/sh\n{MARK}\nexec {line} "$@"\n'
    # Programs send this one to their workers, so it must run with no Workyard.
    files["bin/poncho_package_run"] = (Path(__file__).parent / "poncho_package_run.bash").read_text()
    return files


def lay_out(prefix: Path | None = None) -> Path:
    """Write the tree under `prefix`, or by default where batch jobs that outlive this process find it."""
    files = {name: os.fsencode(text) for name, text in _files().items()}
    digest = hashlib.sha256(repr(files).encode()).hexdigest()[:12]
    if prefix is None:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
    prefix = (prefix or home() / "dropin" / digest).absolute()
    for name in files:
        path = prefix / name
        if os.path.lexists(path) and not (path.is_file() and is_ours(path)):
            raise BadInput(f"{path} exists, and was not made by Workyard", hint="choose another --prefix")
    for name, content in files.items():
        path = prefix / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, content, 0o777 if name.startswith("bin/") else 0o666)
    return prefix


def search_paths(prefix: Path) -> dict[str, str]:
    """The variable that each of the tree's two directories belongs in."""
    if os.pathsep in str(prefix):
        raise BadInput(f"{prefix} cannot go on a search path, because of its {os.pathsep!r}")
    return {"PATH": str(prefix / "bin"), "PYTHONPATH": str(prefix / _MODULES)}


def run_command(name: str, argv: list[str]) -> int:
    StockParser.command, module = [name, *argv], f"{commands.__name__}.{_OTHER_NAMES.get(name, name)}"
    return exit_status(lambda: importlib.import_module(module).main(argv), 1, f"{name}: ")


if __name__ == "__main__":
    sys.exit(run_command(sys.argv[1], sys.argv[2:]))
