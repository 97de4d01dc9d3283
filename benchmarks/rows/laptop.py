"""A program that reaches its manager through OpenSSH, over a link with 50 ms of delay each way."""

import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from benchmarks import proxy
from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, rate, wait_for_port

_PORT, _UID = 2222, 1000
# A trial is root only in name, which sshd cannot work with. So sshd runs as an ordinary user, made up for it.
_AS_USER = f'mount --bind passwd /etc/passwd && exec unshare --map-user={_UID} --map-group={_UID} "$@"'


@contextmanager
def _over_ssh(trial):
    import workyard

    here = Path.cwd()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    Path("passwd").write_text(f"user::{_UID}:{_UID}::{here}:/bin/sh\n")
    Path("sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{_PORT}\nHostKey {here}/host\nAuthorizedKeysFile {here}/user.pub\n"
        "StrictModes no\nPidFile none\nPasswordAuthentication no\nAcceptEnv *\n"
    )
    Path("ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {proxy.delayed(_PORT, 0.05)}\nUser user\nIdentityFile {here}/user\n"
        f"StrictHostKeyChecking accept-new\nUserKnownHostsFile {here}/known\nSendEnv WORKYARD_HOME\n"
    )
    Path("workyard").write_text(f'#!/bin/sh\nexec {shlex.join(WORKYARD)} "$@"\n')
    Path("workyard").chmod(0o755)
    os.environ["WORKYARD_SSH"] = shlex.join(["ssh", "-F", f"{here}/ssh_config"])
    sshd = [shutil.which("sshd") or "/usr/sbin/sshd", "-D", "-e", "-f", f"{here}/sshd_config"]
    subprocess.run([*WORKYARD, "serve", "scan", "--detach"], check=True)
    with (
        background(["unshare", "--mount", "sh", "-c", _AS_USER, "sh", *sshd]),
        background([*WORKYARD, "worker", "scan", "--cores", str(trial.cores)]),
    ):
        wait_for_port(_PORT)
        with workyard.Executor.connect("ssh://cluster/scan?workyard=~/workyard") as yard:
            yield yard


def calls(trial):
    def batch(count):
        expect({future.result() for future in [yard.submit(abs, 0) for _ in range(count)]}, {0})

    with _over_ssh(trial) as yard:
        return rate(trial, batch, first=1000)


def mapped(trial):
    with _over_ssh(trial) as yard:
        return rate(trial, lambda count: expect(set(yard.map(abs, [0] * count)), {0}), first=1000)


ROWS = [
    Row(
        f"laptop.{name}",
        f"Over ssh with 50 ms of delay, {title}",
        "calls/s",
        {SUBJECT: measure},
        required_value=10_000,
    )
    for name, title, measure in (("calls", "no-op calls", calls), ("map", "a no-op map", mapped))
]
