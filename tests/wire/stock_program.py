"""Runs on stock's Python: SCENARIO [tls] [PASSWORD_FILE]. Writes what it saw to `seen.json`."""

import json
import os
import sys
import time
from pathlib import Path

from ndcctools import work_queue as wq

scenario, *flags = sys.argv[1:]
queue = wq.WorkQueue(0, ssl=True if "tls" in flags else None, shutdown=True)
for path in set(flags) - {"tls"}:
    queue.specify_password_file(path)
Path("port").write_text(str(queue.port))


def task(command, inputs=(), outputs=(), **settings):
    made = wq.Task(command) if isinstance(command, str) else command
    for local, remote in inputs:
        made.specify_input_file(local, remote, cache=True)
    for local, remote in outputs:
        made.specify_output_file(local, remote, cache=True)
    for name, value in settings.items():
        getattr(made, f"specify_{name}")(*value if isinstance(value, tuple) else [value])
    return made


def run(*arguments, **settings):
    queue.submit(made := task(*arguments, **settings))
    while not queue.wait(1):
        pass
    return [made.result_str, made.return_status, made.output]


def files():
    return run("cat a a >b; echo out; echo err >&2", [("in", "a")], [("out", "b")])


def behaviour():
    """What must look the same through either worker."""
    Path("tree/sub dir").mkdir(parents=True)
    Path("tree/sub dir/a b").write_text("spaced\n")
    Path("script").write_text("#!/bin/sh\necho executable\n")
    Path("script").chmod(0o755)
    seen = {
        "exit": run("echo said; exit 3"),
        "signal": run("kill -9 $$"),
        "missing": run("echo kept >a", outputs=[("kept", "a"), ("never", "b")]),
        "sandbox": run("echo ${PWD##*/} ${TMPDIR%/*} | sed 's, .*/, ,'"),
        "whole": run("echo $CORES $MEMORY $DISK $OMP_NUM_THREADS ${GPUS-none}"),
        "share": run('echo $CORES $MEMORY "$A"', cores=1, environment_variable=("A", "b c\nd")),
        "feature": run("true", feature="big mem"),
        "mode": run("bin/script", [("script", "bin/script")]),
        "tree": run("cat t/*/*; mkdir -p o/s; cp t/*/* o/s", [("tree", "t")], [("back", "o")]),
        "reuse": run("cat again", [("kept", "again")]),
        "empty": run("ls -d e", directory=("unused", "e")),
        "buffer": run("cat b", buffer=("text", "b")),
        "url": run("cat u", url=(f"file://{os.getcwd()}/kept", "u")),
        "command": run("cat c", file_command=("echo made >%%", "c")),
        "bad command": run("cat c", file_command=("false %%", "c"))[:2],
        "long": len(run("seq 200000")[2]),
        "python": run(wq.PythonTask(pow, 2, 10))[2],
    }
    return seen | {"files": [Path(name).read_text() for name in ("kept", "back/s/a b")]}


def limits():
    late = run("sleep 60", end_time=int((time.time() + 2) * 1e6))[:2]
    return {"late": late, "slow": run("sleep 60", running_time=1_000_000)[:2]}


def escaped():
    return [run("echo back >o", outputs=[("100% odd", "o")])[0], Path("100% odd").read_text()]


def watch():
    made = task(f"echo early >log; until [ -e {os.getcwd()}/go ]; do sleep 0.1; done; echo late >>log")
    made.specify_output_file("log", flags=wq.WORK_QUEUE_WATCH)
    queue.submit(made)
    while not queue.wait(1):
        if Path("log").exists() and Path("log").read_text() == "early\n":
            Path("go").touch()
    return Path("log").read_text()


def coprocess():
    return run(wq.RemoteTask("add", "adder", 2, 3))


def many():
    for number in range(100):
        queue.submit(task(f"cat in; echo {number}", [("in", "in")], cores=1))
    ended = []
    while not queue.empty():
        ended += filter(None, [queue.wait(1)])
    return sorted(int(made.output.split()[-1]) for made in ended)


Path("seen.json").write_text(json.dumps(globals()[scenario]()))
queue = None  # Which tells the workers to exit.
