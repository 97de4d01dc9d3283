"""A cluster behind a real OpenSSH server. It and the tests cannot see each other's files."""

import contextlib
import os
import shlex
import subprocess
import sys

import psutil
import pytest

from tests.factory.clusters import program, ssh_server
from tests.harness import Processes

_ISOLATE = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'


def _line(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


class Cluster:
    """Its run `scan` has a worker of two cores. Only a login shell has `workyard` on its PATH."""

    address = "ssh://one/scan"

    def __init__(self, root, started):
        self.root, self.files, self._started = root, root / "cluster", started
        self.ssh = ["ssh", "-F", str(root / "ssh_config")]
        (root / "bin").mkdir()
        # ssh starts a command in the real home directory, which the tests must leave alone.
        (root / "bin/workyard").write_text(
            f'#!/bin/sh\ncd {self.files} && exec {sys.executable} -m workyard "$@"\n'
        )
        (root / "bin/workyard").chmod(0o755)
        (root / ".bash_profile").write_text(f"echo Welcome; PATH={root}/bin:$PATH\n")

    def start(self, *words):
        """Run a workyard command there, until the ssh that is returned ends."""
        command = f"cd {self.files}; {self.root}/bin/workyard {shlex.join(words)} & cat; kill $!; wait"
        return self._started.start(*self.ssh, "two", command, stdin=subprocess.PIPE)

    def shell(self, command):
        return subprocess.check_output([*self.ssh, "two", f"cd {self.files}; {command}"], text=True)

    def is_running(self, *words):
        """Whether the server has a process whose command line ends so."""
        (server,) = [it for it in psutil.Process().children() if str(self.root / "sshd_config") in _line(it)]
        return any(_line(process).endswith(" ".join(words)) for process in server.children(recursive=True))

    @contextlib.contextmanager
    def unreachable(self, pid=None):
        """Break the links of that process, and refuse new ones meanwhile."""
        config = (path := self.root / "ssh_config").read_text()
        path.write_text(config.replace("Host dead", "Host dead one"))
        try:
            children = psutil.Process(pid).children()
            links = [child for child in children if " -Tx " in _line(child)]
            assert links
            for link in links:
                link.kill()
            yield
        finally:
            path.write_text(config)


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    def isolated(root):
        (root / "cluster").mkdir()
        user = ["--map-current-user", "--keep-caps"] if os.getuid() else []
        hidden = root / "cluster", tmp_path_factory.getbasetemp()
        return [program("unshare"), *user, "--mount", "sh", "-c", _ISOLATE, "sh", *hidden]

    with ssh_server(isolated) as root:
        cluster = Cluster(root, started := Processes(tmp_path_factory.mktemp("logs")))
        try:
            cluster.shell(f"{root}/bin/workyard serve scan --detach --bind 127.0.0.1 --on-failures continue")
            worker = cluster.start("worker", "scan", "--cores", "2")
            yield cluster
            worker.communicate(timeout=60)
        finally:
            cluster.shell(f"{root}/bin/workyard serve scan --stop")
            started.end_all()


@pytest.fixture
def cluster(_cluster, monkeypatch):
    monkeypatch.setenv("WORKYARD_SSH", shlex.join(_cluster.ssh))
    return _cluster
