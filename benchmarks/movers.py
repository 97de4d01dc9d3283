"""Each system set up to move files and values to one worker, with or without encryption.

A job is a command that reads `in` and writes `out`, with the local path of each. Dask and Ray have no
files of their own, so theirs travel as arguments and results.
"""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import WORKYARD, background


def start(trial, secure):
    return _STARTERS[trial.system](trial, secure)


class Workyard:
    def __init__(self, yard):
        self.yard = yard

    def run(self, jobs):
        futures = [
            self.yard.command(line, inputs={"in": given}, outputs={"out": made}) for line, given, made in jobs
        ]
        for future in futures:
            future.result()

    def call(self, function, value):
        return self.yard.submit(function, value).result()


@contextmanager
def _workyard(trial, secure):
    import workyard

    if secure:
        os.environ["WORKYARD_ALWAYS_STREAM"] = "1"
    worker = [*WORKYARD, "worker", "bench", "--cores", str(trial.cores)]
    with background(worker), workyard.Executor(name="bench") as yard:
        yield Workyard(yard)


def _cctools(trial, secure):
    from benchmarks import cctools_movers

    return cctools_movers.start(trial, secure)


def _bare(trial, secure):
    from benchmarks import bare_mover

    return bare_mover.start(trial, secure)


def read(path):
    return {child.name: read(child) for child in path.iterdir()} if path.is_dir() else path.read_bytes()


def write(path, content):
    if isinstance(content, dict):
        path.mkdir()
        for name, inner in content.items():
            write(path / name, inner)
    else:
        path.write_bytes(content)


def run_on(line, content):
    with tempfile.TemporaryDirectory() as sandbox:
        write(Path(sandbox, "in"), content)
        subprocess.run(line.split(), cwd=sandbox, check=True)
        return read(Path(sandbox, "out"))


class ByValue:
    def __init__(self, cluster):
        self.cluster = cluster

    def run(self, jobs):
        contents = [read(Path(given)) for _, given, _ in jobs]
        if len(jobs) == 1 and isinstance(contents[0], bytes):
            contents = [self.cluster.share(contents[0])]
        handles = [
            self.cluster.submit(run_on, job[0], content) for job, content in zip(jobs, contents, strict=True)
        ]
        for (_, _, made), content in zip(jobs, self.cluster.results(handles), strict=True):
            write(Path(made), content)

    def call(self, function, value):
        return self.cluster.results([self.cluster.submit(function, self.cluster.share(value))])[0]


def _certificate():
    subject = "-subj /CN=peer -addext subjectAltName=IP:127.0.0.1,DNS:localhost"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert {subject}"
    subprocess.run(command.split(), check=True, capture_output=True)
    return os.path.abspath("key"), os.path.abspath("cert")


@contextmanager
def _dask(trial, secure):
    import dask

    from benchmarks.systems import dask as system

    if secure:
        key, cert = _certificate()
        roles = {role: {"key": key, "cert": cert} for role in ("client", "scheduler", "worker")}
        settings = {"require-encryption": True, "default-scheme": "tls", "tls": {"ca-file": cert, **roles}}
        dask.config.update(dask.config.config, {"distributed": {"comm": settings}})
    with system.start(trial, protocol="tls" if secure else "tcp", memory_limit=0) as cluster:
        # Straight to one worker and back, which is Dask's fastest way.
        cluster.client.direct_to_workers = True
        cluster.share = lambda value: cluster.client.scatter([value], hash=False)[0]
        yield ByValue(cluster)


@contextmanager
def _ray(trial, secure):
    if secure:
        key, cert = _certificate()
        os.environ.update(
            RAY_USE_TLS="1", RAY_TLS_SERVER_KEY=key, RAY_TLS_SERVER_CERT=cert, RAY_TLS_CA_CERT=cert
        )
    import ray
    from ray.cluster_utils import Cluster

    from benchmarks.systems import ray as system

    if not secure:
        with system.start(trial) as cluster:
            yield ByValue(cluster)
        return
    # On one node nothing would cross a socket, so the program and the tasks each get their own.
    nodes = Cluster()
    for cores in (0, trial.cores):
        nodes.add_node(
            num_cpus=cores, object_store_memory=4 << 30, node_ip_address="127.0.0.1", include_dashboard=False
        )
    try:
        with ray.init(address=nodes.address, log_to_driver=False, _node_ip_address="127.0.0.1"):
            yield ByValue(system.Ray())
    finally:
        nodes.shutdown()


_STARTERS = {
    "workyard": _workyard,
    "work_queue": _cctools,
    "taskvine": _cctools,
    "dask": _dask,
    "ray": _ray,
    "bare_loop": _bare,
}
