"""Real batch systems for tests, on free loopback ports. Import a fixture by name to use it."""

import contextlib
import getpass
import json
import os
import platform
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import Processes, need, until

SLURM_CONF = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={root}/munge.sock
StateSaveLocation={root}
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
KillWait=5
GresTypes=gpu,scratch
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
{nodes}
PartitionName=standard Nodes=ALL Default=YES MaxTime=2:00:00 State=UP
PartitionName=short Nodes=ALL MaxTime=1 State=UP
PartitionName=whole Nodes=ALL OverSubscribe=EXCLUSIVE State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""
SLURM_NODE = (
    "NodeName={} NodeHostname={} NodeAddr=127.0.0.1 Port={} CPUs=8 RealMemory=16000 Gres=gpu:2,scratch:9"
)


def free_ports(number):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(number)]
        return [listener.getsockname()[1] for listener in listeners]


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60, **options)
    return done.stdout.strip()


def program(name, variable=None):
    """On PATH, in /usr/sbin, or under the prefix that `variable` names."""
    prefix = os.environ.get(variable or "")
    path = f"{prefix}/bin" if prefix else "" if variable else f"{os.environ['PATH']}:/usr/sbin"
    return need(shutil.which(name, path=path), f"{name} under ${variable}" if variable else name)


def put_on_path(monkeypatch, directory):
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")


@contextlib.contextmanager
def servers():
    """A short path, since sockets go in it, and processes that end with the block."""
    with tempfile.TemporaryDirectory(prefix="workyard-test-") as name:
        os.chmod(name, 0o755)
        started = Processes(Path(name))
        try:
            yield Path(name), started
        finally:
            started.end_all()


class Slurm:
    """Nodes of 8 cores, 16,000 MB and 2 pretend GPUs. Jobs in the partition `closed` stay pending."""

    def __init__(self, conf):
        self.conf = conf

    def run(self, *command):
        return output(*command, env={"PATH": os.environ["PATH"], "SLURM_CONF": str(self.conf)})

    def jobs(self, fields="%i"):
        return self.run("squeue", "--noheader", "--array", f"--format={fields}").splitlines()

    def clear(self):
        self.run("scancel", f"--user={os.getuid()}")
        until(lambda: not self.jobs())


_clusters = {}


def start_slurm(stack, names=(), amend=str):
    """With no `names` for its nodes, it has one, named as this host. `amend` edits slurm.conf."""
    munged, slurmctld, slurmd = map(program, ("munged", "slurmctld", "slurmd"))
    root, started = stack.enter_context(servers())
    (root / "key").touch(0o600)
    (root / "key").write_bytes(secrets.token_bytes(1024))
    (root / "gres.conf").write_text(
        "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\nName=scratch Count=9\n"
    )
    host = socket.gethostname().split(".")[0]
    port, *ports = free_ports(1 + len(names := names or [host]))
    nodes = "\n".join(SLURM_NODE.format(name, host, own) for name, own in zip(names, ports, strict=True))
    facts = {"host": host, "user": getpass.getuser(), "port": port, "nodes": nodes}
    cluster = Slurm(root / "slurm.conf")
    cluster.conf.write_text(amend(SLURM_CONF.format(root=root, **facts)))
    files = {"key-file": "key", "socket": "munge.sock", "pid-file": "munged.pid", "seed-file": "seed"}
    started.start(munged, "--foreground", *[f"--{flag}={root / name}" for flag, name in files.items()])
    until((root / "munge.sock").exists)
    for name in names:
        (root / f"spool-{name}").mkdir()
    for daemon in [slurmctld], *([slurmd, "-N", name] for name in names):
        started.start(*daemon, "-D", env={**os.environ, "SLURM_CONF": str(cluster.conf)})
    until(lambda: cluster.run("sinfo", "--noheader", "--partition=standard", "--format=%t") == "idle")
    return cluster


def _shared_slurm(request, monkeypatch, names):
    if names not in _clusters:
        stack = contextlib.ExitStack()
        request.session.addfinalizer(stack.close)
        _clusters[names] = start_slurm(stack, names)
    monkeypatch.setenv("SLURM_CONF", str(_clusters[names].conf))
    yield _clusters[names]
    _clusters[names].clear()


@pytest.fixture
def slurm(request, monkeypatch):
    """An idle Slurm of one node, named by $SLURM_CONF. It starts once for each test process."""
    yield from _shared_slurm(request, monkeypatch, ())


@pytest.fixture
def slurm_nodes(request, monkeypatch):
    """The same with the nodes n1, n2 and n3, which are all this host."""
    yield from _shared_slurm(request, monkeypatch, ("n1", "n2", "n3"))


def _amend(text, **values):
    """Grid Engine's files have a name and a value on each line."""
    for name, value in values.items():
        text = re.sub(rf"^{name}\s.*", f"{name} {value}", text, flags=re.MULTILINE)
    return text.strip() + "\n"


@pytest.fixture
def gridengine(monkeypatch):
    """Son of Grid Engine, with one queue of 8 slots on the host `localhost`."""
    usr = Path(need(os.environ.get("WORKYARD_TEST_GRIDENGINE"), "$WORKYARD_TEST_GRIDENGINE"), "usr")
    programs, shared, user = usr / "lib/gridengine", usr / "share/gridengine", getpass.getuser()
    with servers() as (root, started):
        for name in ("default/common", "qmaster/job_scripts", "execd", "db"):
            (root / name).mkdir(parents=True)
        (root / "utilbin").mkdir()
        (root / "utilbin" / f"lx-{platform.machine().replace('x86_64', 'amd64')}").symlink_to(programs)
        ports = dict(zip(("SGE_QMASTER_PORT", "SGE_EXECD_PORT"), free_ports(2), strict=True))
        libraries = f"{next(usr.glob('lib/*-linux-gnu'))}:{programs}"
        env = {"SGE_ROOT": root, "SGE_CELL": "default", "SGE_ND": 1, "LD_LIBRARY_PATH": libraries, **ports}
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))
        put_on_path(monkeypatch, programs)

        def write(name, text, **values):
            (root / name).write_text(_amend(text, **values))
            return root / name

        places = {
            "spooling_params": root / "db",
            "binary_path": programs,
            "qmaster_spool_dir": root / "qmaster",
        }
        write(
            "default/common/bootstrap",
            (shared / "default-bootstrap").read_text(),
            admin_user="none",
            **places,
        )
        write("default/common/act_qmaster", "localhost")
        write("default/common/host_aliases", f"localhost {socket.gethostname()}")
        changes = {"execd_spool_dir": root / "execd", "mailer": "/bin/true", "load_report_time": "0:0:1"}
        changes |= {"min_uid": 0, "min_gid": 0, "login_shells": "none"}
        # It marks a job's processes with a group, and another test's cluster must not take them for its own.
        changes["gid_range"] = "{0}00-{0}99".format(ports["SGE_EXECD_PORT"])
        defaults = {
            "configuration": write("conf", (shared / "default-configuration").read_text(), **changes),
            "complexes": shared / "util/resources/centry",
            "usersets": shared / "util/resources/usersets",
            "managers": user,
        }
        output("spoolinit", "berkeleydb", "libspoolb", root / "db", "init")
        for kind, source in defaults.items():
            output("spooldefaults.bin", kind, source)
        master = started.start("sge_qmaster")
        until(lambda: output("qconf", "-sm"))
        queue = {
            "qname": "all.q",
            "hostlist": "localhost",
            "slots": 8,
            "pe_list": "smp",
            "load_thresholds": "NONE",
        }
        output("qconf", "-as", "localhost")
        output("qconf", "-Ap", shared / "util/resources/pe/smp")
        output("qconf", "-Msconf", write("scheduler", output("qconf", "-ssconf"), schedule_interval="0:0:1"))
        output("qconf", "-Aq", write("queue", output("qconf", "-sq"), **queue))
        started.start("sge_execd")
        yield
        output("qdel", "-f", "-u", user)
        master.kill()  # It takes 5 s to end in good order.


@pytest.fixture
def sshd():
    """The ssh options that reach it. The hosts `one` and `two` are this machine, and `dead` refuses."""
    with ssh_server() as root:
        yield f"-F {root}/ssh_config"


@contextlib.contextmanager
def ssh_server(wrapper=lambda root: ()):
    """The directory that holds its `ssh_config`. `wrapper(root)` gives the words that go before sshd."""
    server = program("sshd")
    with servers() as (root, started):
        port, closed = free_ports(2)
        for name in ("host", "user"):
            output(program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", root / name)
        (root / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\n"
            "StrictModes no\nPidFile none\nPasswordAuthentication no\nUsePAM yes\n"
            # Nothing of the real home is read, as on a node that does not share it.
            f"SetEnv HOME={root} WORKYARD_NODE_CACHE={root}\n"
        )
        (root / "known_hosts").write_text(f"[127.0.0.1]:{port} {(root / 'host.pub').read_text()}")
        (root / "ssh_config").write_text(
            f"Host dead\nPort {closed}\nHost *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {root}/user\n"
            f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {root}/known_hosts\n"
        )
        command = [*wrapper(root), server, "-f", root / "sshd_config"]
        # For root it needs /run/sshd, which only its service makes.
        checked = subprocess.run([*command, "-t"], capture_output=True, text=True, timeout=60)
        need(checked.returncode == 0, f"an sshd that can start ({checked.stderr.strip()})")
        daemon = started.start(*command, "-D", "-e")
        until(lambda: "Server listening" in daemon.output() or daemon.poll() is not None)
        assert daemon.poll() is None, daemon.output()
        yield root


@pytest.fixture
def kubernetes(monkeypatch):
    """An API server, named by $KUBECONFIG. It validates and stores objects, and nothing runs them."""
    etcd, server, kubectl = (
        program(name, "WORKYARD_TEST_KUBERNETES") for name in ("etcd", "kube-apiserver", "kubectl")
    )
    with servers() as (root, started):
        store, peer, port = free_ports(3)
        store_url, peer_url, token = (
            f"http://127.0.0.1:{store}",
            f"http://127.0.0.1:{peer}",
            secrets.token_hex(),
        )
        (root / "tokens").write_text(f"{token},admin,1,system:masters\n")
        output(program("ssh-keygen"), "-q", "-t", "ecdsa", "-m", "PEM", "-N", "", "-f", root / "key")
        started.start(
            etcd,
            f"--data-dir={root}/etcd",
            f"--listen-client-urls={store_url}",
            f"--advertise-client-urls={store_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        )
        started.start(
            server,
            f"--etcd-servers={store_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={root}/certs",
            f"--service-account-key-file={root}/key",
            f"--service-account-signing-key-file={root}/key",
            "--service-account-issuer=https://localhost",
            f"--token-auth-file={root}/tokens",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
        )
        cluster = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": f"{root}/certs/apiserver.crt",
        }
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (root / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(root / "config"))
        monkeypatch.setenv("KUBECACHEDIR", str(root / "cache"))
        put_on_path(monkeypatch, Path(kubectl).parent)
        until(lambda: output(kubectl, "get", "--raw=/api/v1/namespaces/default"), timeout_s=150)
        yield lambda *words, **options: output(kubectl, *words, **options)
