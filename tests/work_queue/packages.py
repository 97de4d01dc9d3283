"""A conda channel on disk, with one package, so that no test needs the network."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

from tests.harness import need

_PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


def specification():
    """Its environment has the command `where`, which prints the prefix that was written into it."""
    need(shutil.which("micromamba"), "micromamba")
    index = {
        "name": "where",
        "version": "1",
        "build": "0",
        "build_number": 0,
        "depends": [],
        "subdir": "noarch",
    }
    files = {
        "bin/where": f"#!/bin/sh\necho {_PLACEHOLDER}\n",
        "info/index.json": json.dumps(index | {"noarch": "generic"}),
        "info/files": "bin/where\n",
        "info/has_prefix": f"{_PLACEHOLDER} text bin/where\n",
    }
    package = Path("channel/noarch/where-1-0.tar.bz2").absolute()
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    content = package.read_bytes()
    listed = index | {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    package.with_name("repodata.json").write_text(json.dumps({"packages": {package.name: listed}}))
    return {"conda": {"channels": [package.parent.parent.as_uri()], "packages": ["where"]}}


def conda_variables():
    """They keep micromamba's cache and its list of environments in the test's directory."""
    here = Path.cwd()
    return {"HOME": str(here), "MAMBA_ROOT_PREFIX": f"{here}/mamba", "CONDA_PKGS_DIRS": f"{here}/cache"}
