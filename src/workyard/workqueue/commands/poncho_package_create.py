"""`poncho_package_create`: build a conda environment from a specification, and pack it with conda-pack."""

import argparse
import bz2
import gzip
import json
import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from workyard import jx
from workyard.flow.load import jx_errors_as_bad_input
from workyard.model.errors import BadInput, WorkyardError, say
from workyard.workqueue.options import StockParser

_Variable = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*\Z")]
_Word = Annotated[str, msgspec.Meta(pattern="^[^-]")]
_DECOMPRESS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
_SILENCE_S = 300


class _Pip(msgspec.Struct, forbid_unknown_fields=True):
    pip: list[_Word]


class _Conda(msgspec.Struct, forbid_unknown_fields=True):
    channels: tuple[_Word, ...] = ("conda-forge",)
    dependencies: list[_Word | _Pip] = []
    packages: list[_Word | _Pip] = []
    """The older name for `dependencies`."""


class _Git(msgspec.Struct, forbid_unknown_fields=True):
    remote: _Word
    ref: _Word | None = None


class _Http(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    type: Literal["file", "tar"] = "file"
    compression: Literal["gzip", "bzip2", "xz"] | None = None


class _Specification(msgspec.Struct, forbid_unknown_fields=True):
    conda: _Conda = msgspec.field(default_factory=_Conda)
    pip: list[_Word] = []
    git: dict[_Variable, _Git] = {}
    http: dict[_Variable, _Http] = {}


def _read(path: str) -> _Specification:
    with jx_errors_as_bad_input():
        source = jx.SourceText.read(0, "stdin") if path == "-" else jx.SourceText.read(path)
        try:
            return msgspec.convert(jx.parse_data(source), _Specification)
        except msgspec.ValidationError as error:
            raise BadInput(f"{source.name}: {error}") from None


def _run(*words: str | Path, capture: bool = False) -> bytes:
    done = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE if capture else None)
    if done.returncode:
        raise WorkyardError(f"{shlex.join(map(str, words))} exited {done.returncode}")
    return done.stdout


def _conda(args: argparse.Namespace) -> str:
    names = ["mamba", os.environ.get("CONDA_EXE", "conda"), "conda", "micromamba"]
    names = [args.conda_executable] if args.conda_executable else names
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise BadInput(f"cannot find {' or '.join(dict.fromkeys(names))}", hint="give --conda-executable")


def _plain_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _with_local_copies(requirements: list[str]) -> list[str]:
    """A package that the user's Python has as editable is installed from its directory."""
    python = shutil.which("python") or sys.executable
    listed = json.loads(_run(python, "-m", "pip", "list", "--editable", "--format=json", capture=True))
    local = {_plain_name(one["name"]): one["editable_project_location"] for one in listed}
    for name in sorted(local.keys() & set(map(_plain_name, requirements))):
        say(f"taking {name} from {local[name]}")
    return [
        local[name] + "".join(re.findall(r"\[.*?\]", one)[:1]) if (name := _plain_name(one)) in local else one
        for one in requirements
    ]


def _download(what: _Http, path: Path) -> None:
    file_path = path.with_suffix(".tar") if what.type == "tar" else path
    try:
        with urllib.request.urlopen(what.url, timeout=_SILENCE_S) as reply, open(file_path, "wb") as file:
            shutil.copyfileobj(_DECOMPRESS[what.compression](reply) if what.compression else reply, file)
            if getattr(reply, "length", None):
                raise EOFError("the connection ended early")
    except (OSError, EOFError, ValueError, lzma.LZMAError) as error:
        raise WorkyardError(f"cannot fetch {what.url}: {error}") from None
    if what.type == "tar":
        path.mkdir()
        _run("tar", "-xof", file_path, "-C", path)
        file_path.unlink()


def _add_data(spec: _Specification, prefix: Path) -> None:
    """Activating the environment sets each variable to the place of its data."""
    data, script = prefix / "poncho", prefix / "etc/conda/activate.d/poncho.sh"
    data.mkdir()
    for name, repository in spec.git.items():
        _run("git", "clone", "--quiet", repository.remote, data / name)
        if repository.ref:
            _run("git", "-C", data / name, "checkout", "--quiet", repository.ref)
    for name, what in spec.http.items():
        _download(what, data / name)
    script.parent.mkdir(parents=True, exist_ok=True)
    lines = (f'export {name}="$CONDA_PREFIX/poncho/{name}"\n' for name in (*spec.git, *spec.http))
    script.write_text("".join(lines))


def _build(spec: _Specification, prefix: Path, args: argparse.Namespace) -> None:
    wanted = [*spec.conda.dependencies, *spec.conda.packages, _Pip(spec.pip)]
    packages = [one for one in wanted if isinstance(one, str)]
    requirements = [name for one in wanted if isinstance(one, _Pip) for name in one.pip]
    packages += ["pip"] * bool(requirements)
    channels = [f"--channel={channel}" for channel in spec.conda.channels]
    _run(_conda(args), "create", "--yes", "--prefix", prefix, "--override-channels", *channels, *packages)
    if requirements:
        # With -s, a package in the user's own site directory does not pass for installed.
        _run(prefix / "bin/python", "-s", "-m", "pip", "install", *_with_local_copies(requirements))
    if spec.git or spec.http:
        _add_data(spec, prefix)


def _named_environment(args: argparse.Namespace) -> Path:
    listed = json.loads(_run(_conda(args), "env", "list", "--json", capture=True))["envs"]
    if found := next((path for path in map(Path, listed) if path.name == args.spec), None):
        return found
    raise BadInput(f"{args.spec} is not a file, a directory or the name of a conda environment")


def main(argv: list[str]) -> int:
    parser = StockParser("poncho_package_create", "Make a packed environment.", debugging=False)
    add = parser.add_argument
    add("spec", help="a JSON specification, - to read one, or a conda environment's directory or name")
    add("output", help="the .tar.gz to write")
    add("--conda-executable", metavar="PATH", help="default: mamba, $CONDA_EXE, conda or micromamba")
    add("--ignore-editable-packages", action="store_true", help="pack an environment that has some")
    parser.ignore("--no-micromamba", takes_value=False)
    args = parser.parse_args(argv)
    try:
        import conda_pack
    except ImportError:
        raise BadInput("conda-pack is not installed", hint="pip install 'workyard[poncho]'") from None
    # Beside the output, so that a wrong place is found first and the file can appear whole.
    with tempfile.TemporaryDirectory(prefix=".poncho-", dir=Path(args.output).absolute().parent) as scratch:
        if os.path.isdir(args.spec):
            prefix = Path(args.spec)
        elif args.spec == "-" or os.path.exists(args.spec):
            _build(_read(args.spec), prefix := Path(scratch, "environment"), args)
        else:
            prefix = _named_environment(args)
        try:
            packed = conda_pack.pack(
                prefix=str(prefix),
                output=f"{scratch}/packed.tar.gz",
                n_threads=-1,
                # pip often replaces a file that conda installed.
                ignore_missing_files=True,
                ignore_editable_packages=args.ignore_editable_packages,
            )
        except conda_pack.CondaPackException as error:
            raise WorkyardError(str(error)) from None
        os.replace(packed, args.output)
    return 0
