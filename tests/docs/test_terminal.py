"""What the manual has a reader do by hand: press Tab, and open a tunnel."""

import os
import re
import shlex
import shutil
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pexpect
import pytest

from tests.docs.pages import ROOT
from tests.factory.clusters import free_ports, sshd  # noqa: F401
from tests.harness import need, until, workyard


@pytest.mark.parametrize(("shell", "flags"), [("bash", ["--norc"]), ("zsh", ["-f"])])
def test_tab_completes_commands_flags_and_files(shell, flags):
    set_up = re.search(rf"^\| {shell} \| `(.*)` \|$", (ROOT / "docs/install.md").read_text(), re.MULTILINE)[1]
    for name in ("pipeline.makeflow", "params.csv", "input.fits"):
        Path(name).touch()
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": os.getcwd(), "TERM": "xterm"}
    terminal = pexpect.spawn(need(shutil.which(shell), shell), flags, env=environment, timeout=60)
    try:
        terminal.sendline("bindkey -e; autoload -U compinit && compinit -u" if shell == "zsh" else "")
        terminal.sendline(set_up)
        for typed, completed in [
            ("doc\t", "doctor"),
            ("status --wor\t", "status --workers"),
            ("worker --gp\t", "worker --gpus"),
            ("serve x --on-failures c\t", "serve x --on-failures continue"),
            ("flow pip\t", "flow pipeline.makeflow"),
            ("run --table par\t", "run --table params.csv"),
            ("run gzip ::: inp\t", "run gzip ::: input.fits"),
        ]:
            # Ctrl-A goes to the start of the line, to print it instead of running it.
            terminal.sendline(f"workyard {typed} @\x01echo ")
            terminal.expect(r"[\r\n]workyard ([^@\r\n]*) @\r\n")
            assert terminal.match[1].decode() == completed
    finally:
        terminal.close(force=True)


def test_the_printed_ssh_line_brings_the_dashboard_through_a_tunnel(processes, sshd):  # noqa: F811
    workyard("run", "true", ":::", "1")
    dashboard = processes.workyard("dashboard")
    address = until(lambda: re.search(r"http://127.0.0.1:(\d+)\S+", dashboard.output()))
    _, *words = re.search(r"ssh -N .*", dashboard.output())[0].split()
    # Here both ends are one machine, so the near end needs another port.
    (near,) = free_ports(1)
    words[2] = words[2].replace(address[1], str(near), 1)
    processes.start("ssh", *shlex.split(sshd), *words)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )

    def status_of(url):
        try:
            return opener.open(url, timeout=60).status
        except urllib.error.URLError as error:
            return getattr(error, "code", None)

    assert until(lambda: status_of(f"http://127.0.0.1:{near}/")) in (401, 403)
    assert status_of(address[0].replace(address[1], str(near), 1)) == 200
