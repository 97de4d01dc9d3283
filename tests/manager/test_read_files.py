"""Resume reruns a call when a file that it read or could see has changed."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from workyard import Executor
from workyard.manager.files.tracking.reads import without_nodes_own
from workyard.model.data import Reads, Stamp, Use
from workyard.system import marks

PROGRAM = """
import functools, glob, json, os, pathlib, subprocess, sys, tempfile, traceback, workyard

def opens(n): return open(f"d{n}/a.txt").read()
def tries(n):
    try: return open(f"d{n}/optional").read()
    except OSError: return ""
def lists(n): return os.listdir(f"d{n}")
def walks(n): return list(os.walk(f"d{n}"))
def globs(n): return glob.glob(f"d{n}/*.txt")
def path_globs(n): return list(pathlib.Path(f"d{n}").rglob("*.txt"))
def hands_on(n, path): return subprocess.check_output(["grep", "-r", "", path])
def writes(n):
    pathlib.Path(f"d{n}/made").write_text("x")
    with open(f"d{n}/log", "a") as log: log.write("x")
    return pathlib.Path(f"d{n}/made").read_text()
def lists_and_writes(n):
    for name in os.listdir(f"d{n}"): pathlib.Path(f"d{n}/{name}.done").touch()
def rewrites(n):
    path = pathlib.Path(f"d{n}/a.txt")
    path.write_text(path.read_text() + "x")
def scratch(n):
    with tempfile.NamedTemporaryFile() as file: open(file.name).read()
    with tempfile.TemporaryDirectory() as place:
        subprocess.run(["touch", place + "/x"])
        os.listdir(place), open(place + "/x").read()
    return open("/proc/uptime").read(), traceback.format_stack()
def imports(n):
    import colorsys, wave
    return "a.b/c".split("."), "/"

def call(function, *args):
    function(*args)
    return os.urandom(8).hex()

with workyard.Executor(name="r", resume=True, local_cores=1) as yard:
    for n, (name, *args) in enumerate(json.loads(sys.argv[1])):
        # Another `env` is another process, so that one call's reads do not count for the next.
        print(yard.options(env={"CASE": str(n)}).submit(call, globals()[name], n, *args).result())
"""
CASES = [
    ("opens", "echo b > a.txt", True),
    ("opens", "touch a.txt other", False),
    ("tries", "touch optional", True),
    ("lists", "touch other", True),
    ("lists", "echo b > a.txt", False),
    ("walks", "touch deep/other", True),
    ("globs", "touch b.txt", True),
    ("globs", "touch b.csv", False),
    ("path_globs", "touch deep/b.txt", True),
    ("path_globs", "touch deep/b.csv", False),
    ("hands_on", "echo b > deep/b", True),
    ("writes", "rm log; echo y > made", False),
    ("lists_and_writes", "true", False),
    ("rewrites", "true", False),
    ("rewrites", "echo b > a.txt", True),
    ("scratch", "true", False),
    ("imports", "touch ../other", False),
]


def test_a_call_runs_again_exactly_if_what_it_read_has_changed():
    calls = [[name, f"d{n}"] if name == "hands_on" else [name] for n, (name, _, _) in enumerate(CASES)]
    Path("program.py").write_text(PROGRAM)

    def draw():
        return subprocess.run(
            [sys.executable, "program.py", json.dumps(calls)], capture_output=True, text=True
        )

    for n in range(len(CASES)):
        os.makedirs(f"d{n}/deep")
        Path(f"d{n}/a.txt").write_text("a")
    first = draw()
    for n, (_, change, _) in enumerate(CASES):
        subprocess.run(change, shell=True, cwd=f"d{n}", check=True)
    second = draw()

    again = [old != new for old, new in zip(first.stdout.split(), second.stdout.split(), strict=True)]
    assert [(*case[:2], one) for case, one in zip(CASES, again, strict=True)] == CASES, second.stderr
    assert "a file that it read changed ('d0/a.txt', " in second.stderr


def cached(path):
    import builtins

    if not hasattr(builtins, "model"):
        builtins.model = Path("model" + path[-4:]).read_text()
        raise ValueError("the call that loads it fails")
    return builtins.model, Path(path).read_text(), os.urandom(8)


def test_a_file_that_an_earlier_call_cached_counts_and_another_calls_argument_does_not():
    def run():
        with Executor(name="r", resume=True, local_cores=1, on_failures="continue") as yard:
            yard.submit(cached, "a.txt").exception(60)
            return [yard.submit(cached, f"{name}.txt").result(60) for name in "bcd"]

    for name in ("model", *"abcd"):
        Path(f"{name}.txt").write_text("old")
    first = run()
    Path("b.txt").write_text("new")
    second = run()
    assert second[0][:2] == ("old", "new")
    assert second[1:] == first[1:]
    Path("model.txt").write_text("new")
    assert [model for model, _, _ in run()] == ["new"] * 3


def test_a_named_file_that_was_edited_after_its_process_cached_it_has_changed():
    def once(path, _):
        return vars(sys).setdefault("kept", None if hasattr(sys, "kept") else Path(path).read_text())

    def run(between):
        with Executor(name="r", resume=True, local_cores=1) as yard:
            first = yard.submit(once, "model", 1).result(60)
            between()
            return first, yard.submit(once, "model", 2).result(60)

    Path("model").write_text("old")
    assert run(lambda: Path("model").write_text("new")) == ("old", "old")
    assert run(lambda: None) == ("new", "new")


def test_many_paths_that_a_function_can_see_count_as_one(capfd):
    paths = [f"{number}.txt" for number in range(20)]

    def run():
        size = functools.partial(lambda paths, n: (os.path.getsize(paths[n]), os.urandom(8)), paths)
        with Executor(name="r", resume=True, local_cores=1) as yard:
            return list(yard.map(size, range(20)))

    for path in paths:
        Path(path).touch()
    first = run()
    assert run() == first
    Path("7.txt").write_text("x")
    assert run()[7][0] == 1
    assert "('7.txt')" in capfd.readouterr().err


def test_a_file_of_a_workers_own_disk_is_left_out():
    for name in ("shared", "other"):
        Path(name).write_text(name)
    shared, other, absent = (os.path.abspath(name) for name in (b"shared", b"other", b"absent"))
    stamps = [Stamp(path, marks.of_file(shared), use=Use.READ) for path in (shared, other, absent)]
    changed_at = os.stat(other).st_ctime

    def kept(began):
        return [one.path for one in without_nodes_own([(Reads(stamps), began)], b"/project/")[0].stamps]

    assert kept(changed_at + 3600) == [shared]
    assert kept(changed_at - 1) == [shared, other]
