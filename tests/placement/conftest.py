"""A project directory, and workers that see it or do not."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.harness import WORKYARD, need

_PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (path := tmp_path / "project").mkdir()
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def hidden(project):
    """Words that run the rest of a command where the project is an empty directory."""
    need(not subprocess.run([*_PRIVATE_MOUNTS, "true"]).returncode, "user namespaces")
    return [*_PRIVATE_MOUNTS, "sh", "-c", 'cd / && mount -t tmpfs none "$0" && exec "$@"', str(project)]


@pytest.fixture
def worker(processes):
    def start(*words, under=(), **variables):
        return processes.start(
            *under,
            *WORKYARD,
            "worker",
            "--cores",
            1,
            *words,
            env=os.environ | variables,
            cwd=Path.cwd().parent,
        )

    return start
