"""CCTools' smaller commands, with stock's answers where it has them."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.harness import until
from workyard.flow.load import load
from workyard.workqueue import dropin
from workyard.workqueue.debug_log import debug
from workyard.workqueue.options import StockParser

WORKFLOW = """\
a: source
\tcat source > a
b b2: a other
\t/bin/cat a > b; touch b2
CATEGORY=large
CORES=2
export V=1
c: a
\tLOCAL cat a > c
d->there: b c
\tsort b c > there
e:
\ttouch e
"""


@pytest.fixture
def ours(capfd, monkeypatch):
    """Runs a command in this process, and gives its status and output."""
    monkeypatch.setattr(StockParser, "command", [])
    monkeypatch.setattr(debug, "name", debug.name)
    monkeypatch.setattr("gc.freeze", lambda: None)
    Path("w").write_text(WORKFLOW)

    def run(line):
        name, *words = shlex.split(line)
        try:
            status = dropin.run_command(name, words)
        except SystemExit as ending:
            status = ending.code
        return status, capfd.readouterr().out

    return run


@pytest.fixture
def stock(cctools):
    def run(line):
        done = subprocess.run(shlex.split(f"{cctools}/bin/{line}"), capture_output=True, text=True)
        return done.returncode, done.stdout

    return run


def test_analyze_agrees_with_stock(ours, stock):
    Path("fans").write_text("".join(f"{rule}\n\ttrue\n" for rule in ("a:", "b:", "c: a", "d: a", "e: a b")))
    Path("empty").touch()
    Path("w.jx").write_text('{"rules": [{"command": "true", "outputs": ["o" + i]} for i in range(N)]}')
    for file in ("w", "fans", "empty", "--jx --jx-define N=3 w.jx"):
        for flags in ("-k", "-i", "-I", "-O", "-I -O", "-k -i", ""):
            line = f"makeflow_analyze {flags} {file}"
            mine, theirs = ((status, sorted(text.splitlines())) for status, text in (ours(line), stock(line)))
            assert mine == theirs, line


def test_analyze_refuses_what_cannot_run(ours):
    for text in ("out\n\ttouch out\n", "a: b\n\ttrue\nb: a\n\ttrue\n", ".SIZE a large\n"):
        Path("broken").write_text(text)
        assert ours("makeflow_analyze -k broken") == (1, "")


def labelled_edges(dot):
    labels = dict(re.findall(r'^(\w+) \[label ?= ?"(.*?)"', dot, re.M))
    return {(labels[a], labels[b]) for a, b in re.findall(r"^(\w+) -> (\w+);", dot, re.M)}


@pytest.mark.parametrize("flags", ["", "-D dot --dot-task-id", "--dot-merge-similar", "--dot-no-labels"])
def test_viz_draws_stocks_graph(ours, stock, flags):
    mine, theirs = (labelled_edges(run(f"makeflow_viz {flags} w")[1]) for run in (ours, stock))
    assert mine == theirs != set()


def test_viz_keeps_names_as_text(ours):
    name = 'a "<b>" & \\ é'
    Path("w.json").write_text(json.dumps({"rules": [{"command": "true", "outputs": [name]}]}))
    graph = ElementTree.fromstring(ours("makeflow_viz -D cyto --json w.json")[1])
    assert [one.get("label") or one.get("target") for one in graph] == ["true", name, "F0"]
    assert r'[label="a \"<b>\" & \\ é"]' in ours("makeflow_viz --json w.json")[1]


def test_viz_writes_json_that_is_the_same_workflow(ours):
    Path("w.json").write_text(ours("makeflow_viz -D json w")[1])
    assert load("w.json", "json").rules == load("w", "classic").rules


def test_jx2env_agrees_with_stock(ours, stock):
    Path("j").write_text('{"a": {"s": "x y", "n": 3, "f": 1.5, "t": true, "z": null, "l": [1]}}')
    every = "S=a.s N=a.n F=a.f T=a.t Z=a.z ABSENT=a.no BELOW=a.s.x"
    for words in (f"j {every}", f"--csh j {every}", "j", "j V=a", "j V=a.l", "j V", "absent V=a"):
        assert ours(f"jx2env {words}") == stock(f"jx2env {words}"), words


def test_jx2env_values_stay_text(ours):
    value = '$(touch ran) `id` "it\'s" \\\n!'
    Path("j").write_text(json.dumps({"v": value}))
    script = ours("jx2env j V=v")[1] + 'printf %s "$V"'
    assert subprocess.check_output(["sh", "-c", script], text=True) == value


def test_vine_commands_serve_a_workflow_and_write_debug_logs(processes):
    tools = dropin.lay_out() / "bin"
    Path("flow").write_text(f"a:\n\ttest -e {Path.cwd()}/once || ! touch {Path.cwd()}/once && touch a\n")
    flow = processes.start(
        tools / "makeflow", *["-T", "vine", "-N", "demo", "-dall", "-o", "flow.log", "flow"]
    )
    until(lambda: b"demo" in subprocess.check_output([tools / "vine_status"]))
    line = "-T local -M demo -W 1 --cores 1 --factory-period 5 -d all -o factory.log -E"
    processes.start(tools / "vine_factory", *line.split(), f"-d all -o {Path.cwd()}/worker.log")
    assert flow.wait(60) == 0 and Path("a").exists()
    events = "started as: makeflow -T vine.*submitted: test -e.*run again .* EXIT.*ended .* SUCCESS"
    assert re.search(events, Path("flow.log").read_text(), re.S)
    assert re.match(r"[\d/]+ [\d:]+ vine_factory\[\d+\] ", Path("factory.log").read_text())
    assert "joined demo" in Path("worker.log").read_text()


def test_debug_log_rotates_and_is_quiet_without_its_flag():
    worker = [dropin.lay_out() / "bin/vine_worker", "-M", "nobody", "-t", "0.1", "--workspace", "."]
    subprocess.run([*worker, "-o", "quiet"], check=True)
    assert "leaving" in Path("quiet").read_text() and "started as" not in Path("quiet").read_text()
    subprocess.run([*worker, "-d", "all", "-o", "small", "--debug-rotate-max", "1"], check=True)
    assert "leaving" in Path("small.old").read_text()
