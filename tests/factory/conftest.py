import contextlib
import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.factory.clusters import gridengine, kubernetes, put_on_path, slurm, slurm_nodes, sshd  # noqa: F401
from workyard.factory.backends import open_backend
from workyard.factory.settings import read_settings

PROGRAMS = {
    "pbs": "qsub qstat qdel",
    "sge": "qsub qstat qdel",
    "lsf": "bsub bjobs bkill",
    "condor": "condor_submit condor_q condor_rm",
}


@pytest.fixture(autouse=True)
def node_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WORKYARD_NODE_CACHE", str(cache := tmp_path_factory.mktemp("node")))
    return cache


@pytest.fixture(autouse=True)
def _no_slurm(monkeypatch):
    """With no configuration, Slurm's programs would look for a cluster in the DNS."""
    monkeypatch.setenv("SLURM_CONF", os.devnull)


@pytest.fixture
def standin(tmp_path_factory, monkeypatch):
    """Put a system's stand-ins on PATH, and return the directory of their state."""
    state = tmp_path_factory.mktemp("standin")

    def install(system):
        for name in PROGRAMS[system].split():
            command = [sys.executable, "-IS", Path(__file__).with_name("standin.py"), state, system, name]
            (state / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
            (state / name).chmod(0o755)
        put_on_path(monkeypatch, state)
        return state

    yield install
    for file in state.glob("*.job"):
        if pid := json.loads(file.read_text())["pid"]:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGTERM)


@pytest.fixture
def backend(tmp_path_factory):
    """Open a back end, in a directory with a space in its name."""

    def open_one(on, name=None, **settings):
        (directory := tmp_path_factory.mktemp("factory") / "a b").joinpath("logs").mkdir(parents=True)
        return open_backend(read_settings(on, **settings), name or f"wy{os.urandom(4).hex()}", directory)

    return open_one


@pytest.fixture
def prepare(request):
    """Start what a back end needs, and return the settings that reach it."""

    def start(on):
        if on in PROGRAMS:
            request.getfixturevalue("standin")(on)
        elif on == "slurm":
            request.getfixturevalue("slurm")
        elif on == "ssh":
            return {"hosts": "one,two", "directives": request.getfixturevalue("sshd")}
        return {}

    return start
