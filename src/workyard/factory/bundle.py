"""The worker as one file: a shell script, followed by an archive of this Python and all that it loads.

The C library and its loader go too, and Python is started through that loader. So the node's own libraries
do not matter, and tasks inherit no LD_LIBRARY_PATH or PYTHONHOME.
"""

import io
import os
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import workyard
from workyard.factory.shell import STOCK_WORKER, UNPACK, WORKER, fingerprint

_LIBRARY = f"{sys.platlibdir}/python{sysconfig.get_python_version()}"
_UNUSED_DISTRIBUTIONS = {"aiohttp", "prometheus-client", "argcomplete", "textual"}
_UNUSED_STDLIB = re.compile(
    r"site-packages|dist-packages|test|config-.*|ensurepip|idlelib|lib2to3|turtledemo|_?tkinter.*|_test.*"
    r"|sitecustomize\.py|__pycache__"
)
# The C library opens these by name at run time, to look up hosts and users.
_NAME_SERVICES = ("libnss_files.so.2", "libnss_dns.so.2", "libresolv.so.2")
_KEEP_UNUSED_S = 30 * 86400

_HEADER = """\
#!/bin/sh
# The Workyard worker, with its own Python. It takes the arguments of `workyard worker`.
[ "$(uname -m)" = {machine} ] || {{ echo "this worker is for {machine}, not $(uname -m)" >&2; exit 1; }}
{unpack}
extract() {{ sed '1,/^# The archive follows.$/d' | tar -xzof -; }}
unpack worker-{key} extract <"$0" || exit
[ "$1" = --work-queue ] && shift && exec "$unpacked/bin/python" {stock_worker} "$@"
exec "$unpacked/bin/python" {worker} "$@"
# The archive follows.
"""
_LAUNCHER = """\
#!/bin/sh
root=${{0%/bin/python}}
unset PYTHONHOME
exec "$root/lib/{loader}" --library-path "$root/lib" "$root/libexec/python" -s "$@"
"""
_SITE = """\
import sys
sys.executable = sys.executable.removesuffix("libexec/python") + "bin/python"
"""


def build_worker(cache: Path) -> Path:
    """The one-file worker for this installation, built unless `cache` has it."""
    files = dict(_python_files())
    key = fingerprint(files.values())
    target = cache / f"workyard-worker-{key}"
    if not target.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            _write(Path(scratch, "worker"), files, key)
            Path(scratch, "worker").replace(target)
    os.utime(target, ns=(time.time_ns(), target.stat().st_mtime_ns))
    for other in cache.glob("workyard-worker-*"):
        if time.time() - other.stat().st_atime > _KEEP_UNUSED_S:
            other.unlink(missing_ok=True)
    return target


def _write(target: Path, files: dict[str, Path], key: str) -> None:
    libraries = _shared_libraries(files)
    loader = next(name for name in libraries if name.startswith("ld"))
    texts = {"bin/python": _LAUNCHER.format(loader=loader), f"{_LIBRARY}/sitecustomize.py": _SITE}
    with target.open("wb") as out:
        out.write(
            _HEADER.format(
                machine=platform.machine(), unpack=UNPACK, worker=WORKER, stock_worker=STOCK_WORKER, key=key
            ).encode()
        )
        with tarfile.open(fileobj=out, mode="w:gz", compresslevel=3, dereference=True) as archive:
            for name, file in (files | {f"lib/{name}": file for name, file in libraries.items()}).items():
                archive.add(file, name)
            for name, text in texts.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = len(text), 0o755
                archive.addfile(member, io.BytesIO(text.encode()))
    target.chmod(0o755)


def _python_files() -> Iterator[tuple[str, Path]]:
    """Packages go beside the standard library, the one place that every build of Python searches."""
    yield "libexec/python", Path(sys.executable).resolve()
    yield from _tree(Path(os.__file__).parent, _LIBRARY, _UNUSED_STDLIB)
    for extensions in (Path(entry) for entry in sys.path if entry.endswith("lib-dynload")):
        yield from _tree(extensions, f"{_LIBRARY}/lib-dynload", _UNUSED_STDLIB)
    yield from _tree(Path(workyard.__file__).parent, f"{_LIBRARY}/workyard", re.compile("__pycache__"))
    for distribution in _dependencies("workyard", set(_UNUSED_DISTRIBUTIONS)):
        for file in distribution.files or ():
            if ".." not in file.parts and file.suffix not in (".pyc", ".pyi", ".c", ".pyx"):
                yield f"{_LIBRARY}/{file}", Path(file.locate())


def _tree(root: Path, prefix: str, unused: re.Pattern[str]) -> Iterator[tuple[str, Path]]:
    for entry in sorted(root.glob("*")):
        if unused.fullmatch(entry.name):
            continue
        if entry.is_dir():
            yield from _tree(entry, f"{prefix}/{entry.name}", unused)
        elif entry.is_file():
            yield f"{prefix}/{entry.name}", entry


def _dependencies(name: str, seen: set[str]) -> Iterator[metadata.Distribution]:
    for requirement in metadata.requires(name) or ():
        needed = re.split(r"[^\w.-]", requirement)[0].lower()
        if needed not in seen and not re.search(r"\bextra\b", requirement):
            seen.add(needed)
            # One that is meant for another platform is not installed.
            if installed := next(iter(metadata.distributions(name=needed)), None):
                yield installed
                yield from _dependencies(needed, seen)


def _shared_libraries(files: dict[str, Path]) -> dict[str, Path]:
    binaries = [file for name, file in files.items() if name.endswith(".so") or name == "libexec/python"]
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    paths = re.findall(r"^\t(?:\S+ => )?(/.*) \(0x", listing, re.MULTILINE)
    libraries = {Path(path).name: Path(path) for path in paths}
    if libc := libraries.get("libc.so.6"):
        libraries |= {name: libc.with_name(name) for name in _NAME_SERVICES if libc.with_name(name).exists()}
    return libraries
