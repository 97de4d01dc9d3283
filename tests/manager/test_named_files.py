"""Resume reruns a command when what it names has changed, and not for what the run itself wrote.

A command that prints a random number has been reused if it gives the same one again.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.cluster import lines
from tests.harness import until, workyard
from workyard import Executor
from workyard.manager.files.tracking.tracker import Tracker
from workyard.model.task import Extra, Spec, Task
from workyard.system import marks

DRAW = "head -c 8 /dev/urandom | od -An -tx8"


def shell(text, directory="."):
    subprocess.run(["bash", "-ec", text], cwd=directory, check=True)


def resumed(cores=2):
    return Executor(name="r", resume=True, local_cores=cores, on_failures="continue")


def in_turn(*commands):
    """Run each after the one before has ended, and give what each drew."""
    with resumed() as yard:
        return [yard.command(f"{command}; {DRAW}").result(60).stdout for command in commands]


def reran(before, after):
    return [old != new for old, new in zip(before, after, strict=True)]


SETUP = """
mkdir -p data/deep sub out
echo a > data/a.txt; echo b > data/deep/b.txt; echo c > c.txt; echo 'x y' > 'x y'; seq 30000 > big
echo 'echo old' > s.sh; chmod +x s.sh; cp s.sh sub/; echo pass > m.py
"""
EDIT = "echo '# edited' >>"
RERUN = [
    ("./s.sh", f"{EDIT} s.sh"),
    ("(cd sub && ./s.sh)", f"{EDIT} sub/s.sh"),
    ("(cd sub); ./s.sh", f"{EDIT} s.sh"),
    ("sh -c 'cd sub; sh s.sh'", f"{EDIT} sub/s.sh"),
    ("D=sub; $D/s.sh", f"{EDIT} sub/s.sh"),
    ("PATH=$PWD/sub:$PATH; s.sh", f"{EDIT} sub/s.sh"),
    (". ./s.sh", f"{EDIT} s.sh"),
    ("python3 -m m", f"{EDIT} m.py"),
    ("echo $(cat c.txt)", f"{EDIT} c.txt"),
    ("wc < c.txt", f"{EDIT} c.txt"),
    ("dd if=c.txt", f"{EDIT} c.txt"),
    ("cat 'x y'", f"{EDIT} 'x y'"),
    ("cat {c,data/a}.txt", f"{EDIT} data/a.txt"),
    ("for f in a; do cat data/$f.txt; done", f"{EDIT} data/a.txt"),
    ("cat data/*.txt", f"{EDIT} data/a.txt"),
    ("cat data/*.txt", "touch data/new.txt"),
    ("ls data", f"{EDIT} data/deep/b.txt"),
    ("ls data", "mv data/a.txt data/z.txt"),
    ("wc big", "sed -i 1s/1/2/ big"),
    ("echo 1 > made.out", "rm made.out"),
    ("echo 1 > made.out", f"{EDIT} made.out"),
    ("cp c.txt out/copy.txt", "rm out/copy.txt"),
    ("cp c.txt out", "rm out/c.txt"),
    ("echo 1 >> table", "rm table"),
    ("cat c*.txt", "touch c2.txt"),
    ("cat data/a?t[x]t", f"{EDIT} data/a.txt"),
]
REUSE = [
    ("./s.sh", "touch s.sh"),
    ("(cd sub && ./s.sh)", f"{EDIT} s.sh"),
    ("cat data/*.txt", "touch data/new.csv"),
    ("echo 'data/*.txt'", f"{EDIT} data/a.txt"),
    ("ls data", "touch data/gone; rm data/gone"),
    ("echo / /tmp /proc/uptime", "touch $(mktemp -u); true"),
    ("echo 1 > made.out", "true"),
    ("echo 1 2> errors.log", "rm errors.log"),
    ("echo 1 >> table", f"{EDIT} table"),
    ("gzip c.txt", "true"),
    ("cat c* > c.out", "true"),
    ("sed -i s/c/cc/ c.txt", "true"),
    ("cp c.txt out", "true"),
    ("mkdir made", "true"),
    ("echo 'echo 1' > s.sh; sh s.sh", "true"),
    ("echo 1 > t.tmp; rm t.tmp", "true"),
]


def test_a_command_runs_again_exactly_if_what_it_names_has_changed(capfd):
    cases = RERUN + REUSE

    def draw():
        with resumed() as yard:
            futures = [yard.command(f"cd case{n}; {command}; {DRAW}") for n, (command, _) in enumerate(cases)]
            return [future.result(60).stdout for future in futures]

    for number in range(len(cases)):
        os.mkdir(f"case{number}")
        shell(SETUP, f"case{number}")
    first = draw()
    for number, (_, change) in enumerate(cases):
        shell(change, f"case{number}")
    second = draw()

    assert [case for case, again in zip(cases, reran(first, second), strict=True) if again] == RERUN
    assert "a file that it names changed ('case0/s.sh', " in capfd.readouterr().err
    assert draw() == second


def test_the_environment_counts_where_a_command_names_it_and_is_never_journaled(monkeypatch, capfd):
    shell("mkdir home bin bin2; echo true > home/s; chmod +x home/s; cp home/s bin/sim; cp home/s bin2/sim")
    commands = [
        "~/s",
        "$HOME/s",
        "nice sim",
        "greet",
        "echo $TOKEN.txt x/$TOKEN* > /dev/null",
        "echo $TMPDIR $PWD $HOME ~",
    ]
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:{os.environ['PATH']}")
    monkeypatch.setenv("TOKEN", "first-secret")
    monkeypatch.setenv("BASH_FUNC_greet%%", "() { home/s\n}")
    first = in_turn(*commands)
    assert b"first-secret" not in Path(".workyard/r/journal").read_bytes()

    monkeypatch.setenv("PATH", f"{os.path.abspath('bin2')}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", "/var/tmp")
    assert in_turn(*commands) == first

    shell(f"{EDIT} home/s; {EDIT} bin2/sim")
    monkeypatch.setenv("TOKEN", "second-secret")
    assert reran(first, in_turn(*commands)) == [True] * 5 + [False]
    assert "1 because a variable changed ($TOKEN)" in capfd.readouterr().err


def test_steps_that_pass_files_on_are_reused_until_the_first_one_changes():
    steps = [
        "sh sim.sh > a.out",
        "sed -i s/$/x/ a.out",
        "cat a.out > b.out",
        "rm a.out",
        "ls data",
        "cp b.out data/b",
    ]
    shell("mkdir data; echo 'echo 1' > sim.sh")
    first = in_turn(*steps)
    assert in_turn(*steps) == first

    shell("echo 'echo 2' > sim.sh")
    second = in_turn(*steps)
    assert reran(first, second) == [True, True, True, True, False, True]
    assert lines("data/b") == ["2x"]


def test_what_reads_a_shared_table_runs_again_when_a_late_task_adds_to_it():
    def run():
        with resumed() as yard:
            for future in [yard.command(f"sh add.sh {name}.in res.tsv") for name in "abc"]:
                future.exception(60)
            return yard.command("sort res.tsv").result(60).stdout.split()

    shell("echo 'cat $1 >> $2' > add.sh; echo a > a.in; echo c > c.in; echo 0 > res.tsv")
    assert run() == ["0", "a", "c"]
    shell("echo b > b.in")
    assert run() == run() == ["0", "a", "b", "c"]
    shell("echo 1 > res.tsv")
    assert run() == ["1", "a", "b", "c"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_what_a_cut_task_wrote_does_not_undo_those_that_finished(processes, how):
    Path("tool.sh").write_text(
        "echo $1 >> $2; touch $3/$1; test $1 != c || until test -e go; do sleep .05; done"
    )
    shell("mkdir out; echo 0 > res.tsv")
    words = "run", "--resume", "-j1", "sh tool.sh {} res.tsv out; echo did {}", ":::", "a", "b", "c"
    first = processes.workyard(*words)
    until(lambda: "did b" in first.output() and os.path.exists("out/c"))
    # As the cut task might have, after the last look.
    shell("echo late >> res.tsv; touch out/late")
    first.send_signal(how)
    first.wait(60)
    Path("go").touch()

    until(lambda: workyard(*words).returncode == 0)
    assert lines("res.tsv") == ["0", "a", "b", "c", "late", "c"]


def test_an_edit_in_the_middle_of_a_run_is_not_taken_for_a_tasks():
    def run(edit):
        with resumed() as yard:
            wait = "touch $PWD/began{}; until test -e go; do sleep .05; done"
            early = yard.command("sh read.sh settings data true")
            early.result(60)
            during = yard.command(f"sh read.sh settings data '{wait.format(1)}'")
            alone = yard.command(f"sh other.sh '{wait.format(2)}'")
            if edit:
                until(lambda: os.path.exists("began1") and os.path.exists("began2"))
                shell(edit)
            return [future.result(60).stdout.split() for future in (early, during, alone)]

    shell("""echo 'cat $1 $2/*; eval "$3"' > read.sh; echo 'echo old; eval "$1"; exit' > other.sh""")
    shell("echo old > settings; mkdir data; echo old > data/x")
    assert run("echo new > settings; sed -i s/old/new/ other.sh; touch go") == [["old"] * 2] * 2 + [["old"]]
    assert run("") == [["new", "old"]] * 2 + [["new"]]


def test_many_commands_that_name_one_directory_do_not_each_scan_it(tmp_path):
    os.mkdir("data")
    for number in range(3000):
        Path("data", str(number)).touch()
    tracker, spec, scans = Tracker(os.getcwdb(), {}, lambda: 1.0), Spec(id=1, category="c"), []
    scan = marks.of_trees
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(marks, "of_trees", lambda *given: scans.append(1) or scan(*given))
        for number in range(3000):
            task = Task(number, 1, b"", extra=Extra(watched=[os.path.abspath(b"data")]))
            tracker.begin(spec, task)
            (stamp,) = tracker.end(spec, task, succeeded=True)
    assert marks.size_of(stamp.mark) == 3001
    assert len(scans) < 100


def test_a_word_that_names_both_a_file_and_a_program_counts_as_both(monkeypatch):
    shell("mkdir bin; echo 'echo old' > bin/report; chmod +x bin/report")
    monkeypatch.setenv("PATH", f"{os.getcwd()}/bin:{os.environ['PATH']}")
    command = "nice report > report"
    first = in_turn(command)
    assert in_turn(command) == first
    shell(f"{EDIT} bin/report")
    assert in_turn(command) != first


def test_a_command_runs_again_for_a_module_that_its_script_imports():
    shell("echo 'import model' > fit.py; echo 'print(1)' | tee model.py > plot.py")
    before = in_turn(command := f"{sys.executable} -B fit.py")
    shell("echo 'print(2)' > plot.py")
    assert in_turn(command) == before
    shell("echo 'print(2)' > model.py")
    assert in_turn(command)[0].startswith("2\n")


def test_a_rule_runs_again_for_a_script_or_file_that_it_does_not_list():
    Path("w.makeflow").write_text(
        "a1:\n\tmkdir -p logs; sh s1.sh > a1; echo a1 >> ran\n\n"
        "a2:\n\tmkdir -p logs; sh s2.sh > a2; echo a2 >> ran\n\n"
        "b: a1\n\tawk -f f.awk a1 > b; date > logs/b.log; echo b >> ran\n"
    )
    shell("echo 'echo 1' | tee s1.sh > s2.sh; echo '{print}' > f.awk")

    def ran_after(change):
        shell(f"rm -f ran; {change}")
        assert workyard("flow", "w.makeflow").returncode == 0
        return sorted(lines("ran"))

    assert ran_after("") == ["a1", "a2", "b"]
    assert ran_after("touch s1.sh; rm -r logs/*") == []
    shell(f"{EDIT} s2.sh")
    assert "'s2.sh'" in workyard("flow", "w.makeflow", "--dry-run").stdout
    assert ran_after(f"{EDIT} f.awk") == ["a2", "b"]
