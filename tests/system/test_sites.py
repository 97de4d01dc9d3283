"""Hosts and filesystems that differ from a laptop's."""

import concurrent.futures
import errno
import os
import subprocess
from pathlib import Path

import pytest

import workyard
from tests import harness
from tests.harness import WORKYARD, need, until
from workyard.catalog import registry
from workyard.factory.shell import UNPACK
from workyard.system.copying import copy_range

OPENSSL_CONF = """\
openssl_conf = start
[start]
ssl_conf = tls
[tls]
system_default = allowed
[allowed]
SignatureAlgorithms = {}
Groups = P-256:P-384
"""
FIPS_HASHLIB = """
import hashlib
def refuse(*args, **options): raise ValueError("disabled for FIPS")
hashlib.blake2b = hashlib.blake2s = hashlib.md5 = hashlib.scrypt = refuse
"""
# Until a directory is opened, it remembers the names that were missing from it. See nfs(5), lookupcache.
NFS = """
import os, sys
if os.environ.get("SHARED"):
    missing, real = set(), {name: getattr(os, name) for name in ("stat", "lstat", "open")}
    def look(name):
        def call(path, *args, **options):
            text = "" if isinstance(path, int) else os.fsdecode(path)
            if text.startswith(os.environ["SHARED"]) and any(text.startswith(each) for each in missing):
                raise FileNotFoundError(2, "remembered", path)
            if name == "open":
                missing.difference_update([each for each in missing if os.path.dirname(each) == text])
            try:
                return real[name](path, *args, **options)
            except FileNotFoundError:
                missing.add(text)
                raise
        return call
    os.stat, os.lstat, os.open = map(look, real)
"""


def customize(monkeypatch, source):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))


def allow_signatures(monkeypatch, names):
    Path("openssl.cnf").write_text(OPENSSL_CONF.format(names))
    monkeypatch.setenv("OPENSSL_CONF", os.path.abspath("openssl.cnf"))


def test_commands_functions_tickets_and_passwords_work_in_fips_mode(monkeypatch, processes):
    allow_signatures(monkeypatch, "ECDSA+SHA256:ECDSA+SHA384:RSA-PSS+SHA256:RSA+SHA256")
    customize(monkeypatch, FIPS_HASHLIB)
    assert harness.workyard(
        "run", "echo {} $WORD", ":::", "it", env=os.environ | {"WORD": "works"}
    ).stdout == ("it works\n")
    program = """if True:
        import os, random, workyard
        from workyard.auth.keys import password_credentials
        password_credentials(b"word", "worker").context()
        with workyard.Executor(factory=workyard.Factory("local")) as yard:
            yard.submit(lambda rng: (rng.random(), os.getenv("HOME")), random.Random(1)).result()
            assert len(yard.submit(os.urandom, 20_000_000).result()) == 20_000_000
    """
    ended = processes.python("-c", program)
    assert ended.wait(120) == 0, ended.output()


def test_a_handshake_that_the_host_forbids_is_reported(monkeypatch, processes):
    allow_signatures(monkeypatch, "RSA-PSS+SHA256")
    run = processes.workyard("run", "echo", ":::", "never")
    until(lambda: "TLS handshake failed" in run.output())
    assert "ECDSA" in run.output()


@pytest.mark.parametrize("number", [errno.EINVAL, errno.EAGAIN, errno.ENODATA])
@pytest.mark.parametrize(("offset", "length"), [(0, 1 << 40), (5, 2_000_000)])
def test_a_copy_goes_on_where_sendfile_gives_up(monkeypatch, number, offset, length):
    Path("old").write_bytes(data := os.urandom(3_000_000))
    sendfile = os.sendfile

    def only_once(target, source, at, count):
        if at != offset:
            raise OSError(number, os.strerror(number))
        return sendfile(target, source, at, 1000)

    monkeypatch.setattr(os, "sendfile", only_once)
    with open("old", "rb") as old, open("new", "wb") as new:
        copy_range(old.fileno(), new.fileno(), offset, length)
    assert Path("new").read_bytes() == data[offset : offset + length]


def test_an_output_written_by_another_node_is_found_despite_nfs_s_memory(monkeypatch):
    customize(monkeypatch, NFS)
    (shared := Path("shared").absolute()).mkdir()
    monkeypatch.setenv("SHARED", str(shared))
    ended = harness.workyard("run", "--output", shared / "{}", f"echo hello > {shared}/{{}}", ":::", "out")
    assert (ended.returncode, (shared / "out").read_text()) == (0, "hello\n"), ended.stderr


def test_a_container_with_its_own_process_ids_sees_a_live_manager_and_leaves_its_entry(processes):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    need(subprocess.run([*container, "true"]).returncode == 0, "PID namespaces")
    served = processes.workyard("serve", "outer", "--bind", "127.0.0.1")
    until(lambda: "serving outer" in served.output())

    def inside(*words):
        return subprocess.run([*container, *WORKYARD, *words], capture_output=True, text=True, timeout=60)

    assert "is in use" in inside("serve", "outer", "--bind", "127.0.0.1").stderr
    assert [run.name for run in registry.managers()] == ["outer"]
    assert inside("serve", "outer", "--stop").returncode == 0 == served.wait(60)


def test_a_result_that_cannot_be_unpickled_is_a_first_exception():
    def unreadable():
        os.system("until [ -e go ]; do sleep 0.05; done")
        return type("Unreadable", (), {"__reduce__": lambda self: (int, ("no number",))})()

    with workyard.Executor(local_cores=1) as yard:
        bad, endless = yard.submit(unreadable), concurrent.futures.Future()
        with concurrent.futures.ThreadPoolExecutor() as threads:
            waiting = threads.submit(concurrent.futures.wait, [bad, endless], None, "FIRST_EXCEPTION")
            until(lambda: endless._waiters)
            Path("go").touch()
            try:
                assert waiting.result(60) == ({bad}, {endless})
            finally:
                endless.set_result(None)


def test_an_unpacked_copy_is_kept_fresh_and_replaced_if_a_cleaner_has_been_at_it(tmp_path):
    script = f"""{UNPACK}
        fill() {{ echo >>{tmp_path}/times; mkdir lib; touch 'lib/a b' lib/-c; }}
        unpack x fill && echo "$unpacked"
    """

    def unpack():
        env = os.environ | {"WORKYARD_NODE_CACHE": str(tmp_path)}
        copy = subprocess.check_output(["/bin/sh", "-c", script], env=env, text=True)
        return Path(copy.strip()), len(Path("times").read_text())

    copy, _ = unpack()
    for name in (".files", "lib/a b"):
        os.utime(copy / name, (1, 1))
    assert unpack() == (copy, 1)
    assert (copy / "lib/a b").stat().st_atime > 1 == (copy / "lib/a b").stat().st_mtime
    (copy / "lib/a b").unlink()
    assert unpack() == (copy, 2)
    assert (copy / "lib/a b").exists()
