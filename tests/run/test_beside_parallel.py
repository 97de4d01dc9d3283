"""GNU parallel and `workyard run` get the same words and the same input, and must give the same output."""

import argparse
import contextlib
import csv
import json
import os
import re
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from tests.harness import WORKYARD, need, until, workyard
from workyard.cli.run import configure
from workyard.model.errors import BadInput

WAIT = "until [ -e go ]; do sleep 0.02; done"
SHOW = "printf '<%s>'"
"""It shows where each argument ends."""


@pytest.fixture
def parallel(monkeypatch, tmp_path_factory):
    prefix = need(os.environ.get("WORKYARD_TEST_PARALLEL"), "GNU parallel in $WORKYARD_TEST_PARALLEL")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{prefix}/bin")
    monkeypatch.setenv("PARALLEL_HOME", str(tmp_path_factory.mktemp("parallel")))
    monkeypatch.setenv("PARALLEL_SHELL", "/bin/bash")
    return [f"{prefix}/bin/parallel", "--will-cite"]


@pytest.fixture
def both(parallel):
    """Run each in a directory of its own, `ours` and `theirs`, and return the standard output they share."""

    def run(line, given=b""):
        printed = []
        for name, program in (("ours", [*WORKYARD, "run"]), ("theirs", parallel)):
            os.makedirs(name, exist_ok=True)
            done = subprocess.run([*program, *shlex.split(line)], input=given, capture_output=True, cwd=name)
            printed.append(done.stdout.replace(os.fsencode(Path(name).resolve()), b"HERE"))
            print(name, done.stderr)
        assert printed[0] == printed[1]
        return printed[0].decode()

    return run


def files(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def untimed(log):
    rows = [line.split("\t") for line in Path(log).read_text().split("\n")[:-1]]
    return sorted(row[:2] + row[4:] for row in rows)


def starts(log):
    return [float(line.split("\t")[2]) for line in Path(log).read_text().split("\n")[1:-1]]


@pytest.mark.parametrize(
    ("options", "arguments", "values"),
    [
        ("-n 1", "", "::: a 'b c'"),
        ("-n 2", "x{}y {2} {.}", "::: a.b \"it's\" 'd e'"),
        ("-N 2", "x{}y p{1}q{2} {3} {#}{/}", "::: a/b '$(c)' d"),
        ("-N 2", "{4} {1}", "::: a b c ::: d"),
        ("-N 0", "x{}y {#}", "::: a b"),
        ("-j4 -X", "pic{}.jpg", "::: 1 2 3 4 5 6 7 8 9 '1 0'"),
        ("-j4 -X -n3", "", "::: 1 2 3 4 5 6 7 8 9"),
        ("-j1 -X", '"a x{}y b" {}-{.} end', "::: a.c b.d"),
        ("--colsep ,", "{2} {3} x{}y", "::: 'a, b ,c' d ,e,"),
        ("-C ' +|-'", "{4} {3} {2} {1.}", "::: 'A.x  B' C-D ::: e-f"),
        ("--header :", "{size} {name/} {1}", "-a table.tsv"),
        ("--header :", "{b} {a}", "::: a 1 2 ::: b 'x y' z"),
        ("--header : -C, -N2", "{a} {b} {3}", "::: a,b 1,2 3,4"),
        ("--link", "{1} {2} {3}", "::: 1 2 ::: I II III ::: a b c d e"),
    ],
)
def test_commands_get_the_same_arguments(parallel, dry_run, options, arguments, values):
    words = [*shlex.split(options), f"echo; {SHOW} {arguments}", *shlex.split(values)]
    if values.startswith("-a"):
        words = words[-2:] + words[:-2]
    commands = dry_run(*words, **{"table.tsv": "name\tsize\nd/a b\t 2 \nc\t3\n"})
    ours = subprocess.check_output(["bash", "-c", "\n".join(commands)])
    assert b"<" in ours and ours == subprocess.check_output([*parallel, "-k", *words])


def test_tags_go_before_each_line(both):
    printed = both(r"""-k --tag 'printf "a\rb\n\n%s" {1}' ::: 'x y' w ::: z""")
    assert printed.startswith("x y z\ta\rx y z\tb\nx y z\t\nx y z\tx y")


@pytest.mark.parametrize(("halt", "started"), [("now,success=3", 5), ("soon,fail=35%", 7), ("now,done=2", 2)])
def test_a_halt_starts_no_further_task(both, halt, started):
    # A task that forks and lasts has its result kept back for a moment, during which none may start.
    both(f"-j1 --halt {halt} 'echo {{#}} | tee -a ran; sleep 0.02; exit {{}}' ::: 0 1 0 1 0 1 1 1 0 0")
    assert Path("ours/ran").read_text().split() == [str(n + 1) for n in range(started)]


def test_now_kills_what_runs_and_soon_waits_for_it(both):
    fail = "until [ -e began ]; do sleep 0.02; done; rm began; touch go; false"
    assert both(f"-j2 --halt now,fail=1 ::: 'touch began; sleep 600' '{fail}' 'echo third'") == ""
    lasting = f"rm go; touch began; {WAIT}; sleep 0.5; echo first"
    assert both(f"-j2 --halt soon,fail=1 ::: '{lasting}' '{fail}' 'echo third'") == "first\n"


def test_the_job_log_is_the_same_and_either_program_retries_from_the_other_s(both):
    began = time.time()
    command = "echo {} {%}; [ -e mended ] || case {} in b) exit 3;; c*) kill -9 $$;; esac"
    both(f"-j1 -0 --joblog log {shlex.quote(command)}", b"a\0b\0c\nd\0")
    assert untimed("ours/log")[:2] == untimed("theirs/log")[:2]
    assert [row[:-1] for row in untimed("ours/log")] == [row[:-1] for row in untimed("theirs/log")]
    assert all(began < start < time.time() for start in starts("ours/log"))
    for old, new in (("ours/log", "log"), ("theirs/log", "ours/log"), ("log", "theirs/log")):
        os.rename(old, new)
    Path("ours/mended").touch()
    Path("theirs/mended").touch()
    assert both("-j1 --retry-failed --joblog log this is ignored ::: x") == "b 1\nc\nd 1\n"
    assert [row[0] for row in untimed("ours/log") if row[4] == "0"] == ["1", "2", "3"]
    assert "no task failed" in workyard("run", "--retry-failed", "--joblog", "ours/log").stderr


@pytest.mark.parametrize(
    "line",
    [
        "--results out 'echo {1}; echo {2} >&2' ::: a/b+ .. '' ::: 'x y'",
        "--results out --header : -N2 echo ::: z 1 2 ::: a 3",
        "--results out/{.}-{#} echo ::: a.txt b",
        "--results out/{}/ echo ::: a b",
    ],
)
def test_results_are_the_same_files(both, line):
    assert both(line) == ""
    assert files("ours/out") == files("theirs/out") != {}


def test_results_are_the_same_table(both):
    def records(path):
        text = Path(path).read_text()
        rows = (
            csv.DictReader(text.splitlines(True))
            if path.endswith("csv")
            else map(json.loads, text.split("\n")[:-1])
        )
        return {row["Seq"]: row | {"Starttime": 0, "JobRuntime": 0, "Command": ""} for row in rows}

    for name in ("t.csv", "t.json"):
        both(f"""-j1 --results {name} 'echo {{}}; echo e >&2' ::: 'a b' 'c,"' ::: 1""")
        assert records(f"ours/{name}") == records(f"theirs/{name}") != {}


@pytest.mark.parametrize("options", ["--header : --block 40K", "-N 7000 --header :"])
def test_a_pipe_is_cut_into_the_same_blocks(both, options):
    given = b"".join(b"%d\n" % number for number in range(20_000)) + b"no end"
    assert both(f"-k --pipe {options} 'echo {{#}}; cksum'", given).split("\n")[4] == "3"


def test_the_working_directory_is_made_and_entered(both):
    assert both("-k --workdir 'new/{}' 'pwd; echo' ::: 'a b' c") == "HERE/new/a b\na b\nHERE/new/c\nc\n"


@pytest.mark.parametrize("jobs", ["0", "200%"])
def test_so_many_run_at_once_each_in_a_slot_of_its_own(both, jobs):
    slots = 2 * len(os.sched_getaffinity(0))
    gather = f"touch {{%}}.slot; until [ $(ls | wc -l) = {slots} ]; do sleep 0.05; done; echo {{#}}"
    both(f"-k -j{jobs} '{gather}'", b"x\n" * slots)
    assert set(os.listdir("ours")) - {".workyard"} == {f"{slot + 1}.slot" for slot in range(slots)}


def test_lines_come_while_a_task_runs_and_in_order_if_asked(parallel, processes):
    words = [
        "-j2",
        "-k",
        "--tag",
        "--line-buffer",
        f"echo one; printf tw; {WAIT}; echo o; : {{}}",
        ":::",
        "a",
        "b",
    ]
    runs = [
        processes.start(*program, *words, stderr=subprocess.DEVNULL)
        for program in (parallel, [*WORKYARD, "run"])
    ]
    until(lambda: all(run.output() == "a\tone\n" for run in runs))
    Path("go").touch()
    assert [(run.wait(60), run.output()) for run in runs] == [(0, "a\tone\na\ttwo\nb\tone\nb\ttwo\n")] * 2


def test_a_shuffle_runs_the_same_tasks_in_another_order(parallel, dry_run):
    words = ["--shuf", "echo {1}-{2}", ":::", *"abcdefgh", ":::", *"12345"]
    ours, theirs = dry_run(*words), subprocess.check_output([*parallel, "--dry-run", *words], text=True)
    assert sorted(ours) == sorted(theirs.splitlines()) != ours != dry_run(*words)


def test_a_delay_keeps_starts_apart(both):
    began = time.time()
    assert both("-k -j3 --delay 0.3 --joblog log echo ::: a b c") == "a\nb\nc\n"
    # The last cannot start before two delays have passed since the run began, however slow the machine is.
    assert max(starts("ours/log")) - began > 0.6


def test_every_other_option_is_refused_by_name(parallel, capfd):
    listing = subprocess.check_output([*parallel, "--shell-completion", "bash"], text=True)
    options = set(re.findall(r'(?<=[ "])--?\w[\w-]*(?=[ "])', max(listing.splitlines(), key=len)))
    taken = set()
    configure(parser := argparse.ArgumentParser())
    for option in options:
        try:
            with contextlib.suppress(SystemExit):  # It may lack its value.
                parser.parse_args([option])
        except BadInput as error:
            assert error.args[0].startswith(f"{option} is an option of GNU parallel's") and error.hint
        else:
            assert "unrecognized" not in capfd.readouterr().err, option
            taken.add(option)
    assert len(options) > 250
    assert taken == set(TAKEN.split())
    assert "unrecognized arguments: --job" in workyard("run", "--job", "2", "echo", ":::", "a").stderr


TAKEN = """
-0 --null -a --arg-file --dry-run --dryrun --env -h --help -k --keep-order -q --resume --retries --timeout
--block --block-size --blocksize -C --col-sep --colsep --delay --halt --halt-on-error --haltonerror --header
--jl --joblog -j --jobs -P --max-procs --lb --line-buffer --line-buffered --linebuffer --link --xapply -X
-n --max-args --maxargs -N --max-replace-args --pipe --spreadstdin --res --result --results --retry-failed
--retryfailed --shuf --tag --wd --work-dir --workdir
"""
