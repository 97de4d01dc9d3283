"""`workyard COMMAND ssh://HOST/NAME`, and `--to ssh://HOST/NAME`"""

import json
import os
import re
import urllib.parse
import urllib.request
from pathlib import Path

import pexpect
import pytest

from tests.harness import WORKYARD, until, workyard
from workyard import Executor
from workyard.client.remote.address import SshAddress
from workyard.model.errors import BadInput, Refused, Unreachable


def test_a_run_is_left_and_then_collected(cluster):
    for name in "ab":
        Path(f"{name}.txt").write_text(name)
    words = ["run", "--to", cluster.address, "--input={}", "--output={.}.up"]
    command = ["tr a-z A-Z < {} > {.}.up; echo made {}", ":::", "a.txt", "b.txt"]

    left = workyard(*words, "--detach", *command)
    collected = workyard(*words, "--resume", "--keep-order", *command)

    assert (left.returncode, collected.returncode) == (0, 0), left.stderr + collected.stderr
    assert collected.stdout == "made a.txt\nmade b.txt\n"
    assert "reused" in collected.stderr
    assert Path("a.up").read_text() + Path("b.up").read_text() == "AB"
    first = re.search(r"from (\S+) on", left.stderr)[1]
    assert workyard("logs", cluster.address, first).stdout == "made a.txt\n"


def test_status_takes_text_as_text(cluster):
    text = f"'$(touch {cluster.files}/ran)'; `touch {cluster.files}/ran`"
    quoted = urllib.parse.quote(text, safe="")

    listed = workyard("status", "ssh://one", "--json", "--where", f'name != "{text}"')
    unknown = workyard("status", f"ssh://one/{quoted}")

    assert "scan" in [run["name"] for run in json.loads(listed.stdout)]
    assert unknown.returncode == 2
    assert f"there is no run called {text!r}" in unknown.stderr
    with pytest.raises(Refused, match=re.escape(f"one has no program {text!r}")):
        Executor.connect(f"{cluster.address}?workyard={quoted}")
    assert "ran" not in cluster.shell("ls").split()


def test_each_wrong_address_gets_one_error(cluster):
    closed = workyard("run", "--to", "ssh://dead/scan", "true", ":::", "1")

    assert closed.returncode == 2
    assert re.fullmatch(
        r"workyard: cannot log in to dead: .*Connection refused\n  next: see that `ssh dead` works\n",
        closed.stderr,
    )
    with pytest.raises(Refused, match=r"cannot log in to no-such-user@one: .*Permission denied"):
        Executor.connect("ssh://no-such-user@one/scan")
    with pytest.raises(Unreachable, match="on one, no manager named 'scam' is running"):
        Executor.connect("ssh://one/scam?workyard=~/bin/workyard")


@pytest.mark.parametrize("rest", ["-oProxyCommand=x/a", "a;b/c", "$(x)@a/b", "a/-x", "a/b?c=d", "a/%0a", ""])
def test_an_address_that_ssh_could_misread_is_refused(rest):
    with pytest.raises(BadInput, match="is not the address of a run"):
        SshAddress.parse(f"ssh://{rest}")


def test_the_dashboard_is_served_here_and_outlasts_a_link(cluster, processes):
    dashboard = processes.workyard("dashboard", cluster.address)
    base, token = until(lambda: re.search(r"(http://\S+/)(\?\S+)", dashboard.output())).groups()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    with cluster.unreachable(dashboard.pid):
        pass

    assert json.load(opener.open(f"{base}picture{token}"))["overview"]["name"] == "scan"
    assert b'"scan"' in opener.open(f"{base}metrics{token}").read()
    assert json.load(opener.open(f"{base}tasks{token}&text=nowhere"))["matches"] == 0
    assert json.load(opener.open(f"{base}time{token}&start=1"))["timeline"]["start"] == 1
    assert b"id,state,command" in opener.open(f"{base}tasks.csv{token}").read()
    assert b'"name":"scan"' in opener.open(f"{base}saved{token}").read()


def test_top_draws_here(cluster):
    environment = os.environ | {"TERM": "xterm"}
    top = pexpect.spawn(WORKYARD[0], [*WORKYARD[1:], "top", cluster.address], env=environment, timeout=60)
    try:
        top.expect("scan")
        top.send("q")
        top.expect(pexpect.EOF)
    finally:
        top.close(force=True)
    assert top.exitstatus == 0


def test_a_failed_call_is_debugged_on_the_host(cluster):
    def halve(number):
        raise ValueError(number)

    with Executor.connect(cluster.address) as yard:
        error = yard.submit(halve, 21).exception()
    words = re.search(r"workyard (replay .*)", error.__notes__[-1])[1].split()

    replayed = workyard(*words, "--pdb", input="p number * 2\nquit\n")

    assert replayed.returncode == 1
    assert "(Pdb) 42" in replayed.stdout
