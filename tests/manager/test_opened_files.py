"""Resume reruns a command when a file that it opened, and does not name, has changed."""

import os
import sys
from pathlib import Path

from tests.faults.cluster import lines
from tests.harness import until, workyard
from tests.manager.test_named_files import DRAW, EDIT, in_turn, reran, resumed, shell
from workyard.model.data import Use
from workyard.system import inotify
from workyard.worker.opens.directories import Directories
from workyard.worker.opens.ledger import MOST_STAMPS, Command, Ledger

SETUP = """
mkdir -p data/deep out v1 v2; echo a > config; echo b > data/deep/b; echo : > lib.sh; seq 30000 > big
echo 1 > v1/x; echo 2 > v2/x; ln -s v1 current; ln -s v1/x link; echo 0 > count; echo 1 > data/1.csv
touch -d yesterday *
"""
RERUN = [
    ("cat config", f"{EDIT} config"),
    ("cat config", "rm config"),
    ("cat data/*/b", f"{EDIT} data/deep/b"),
    (". ./lib.sh", f"{EDIT} lib.sh"),
    ("wc big", "sed -i 1s/1/2/ big"),
    ("cat <> config", f"{EDIT} config"),
    ("cat current/x", "ln -sfn v2 current"),
    ("cat link", "ln -sf v2/x link"),
    ("sed -i s/a/aa/ config", f"{EDIT} config"),
    ("cat data/*.csv", "touch data/2.csv"),
]
REUSE = [
    ("cat config", "touch config; cat config; echo a > notes.txt"),
    ("cat config", f"{EDIT} data/deep/b"),
    ("echo 1 > out/x", "cat out/x; rm out/x"),
    ("echo 1 > out/x; cat out/x out/x; echo 2 >> out/x", "true"),
    ("echo 1 >> config", f"{EDIT} config"),
    ("true >> config", "rm config"),
    ("echo 1 > t; cat t; rm t", "true"),
    ("mkdir new; echo 1 > new/t; cat new/t; mv new/t new/u", "true"),
    ("sed -i s/a/aa/ config", "true"),
    ("cat config; rm config", "true"),
    ("cat data/*.csv", "touch data/notes.txt"),
    ("cat data/*.csv; echo 1 > data/made.csv", "true"),
    ("cat data/1.csv", "touch data/2.csv"),
    ("for n in 1 2 3; do echo $(($(cat count) + 1)) > count; done", "true"),
]


def test_a_command_runs_again_exactly_if_what_it_read_has_changed(capfd):
    cases = RERUN + REUSE

    def draw():
        with resumed(cores=1) as yard:
            futures = [yard.command(f"cd case{n}; sh s.sh; {DRAW}") for n in range(len(cases))]
            return [future.result(60).stdout for future in futures]

    for number, (script, _) in enumerate(cases):
        os.mkdir(f"case{number}")
        shell(SETUP, f"case{number}")
        Path(f"case{number}/s.sh").write_text(script)
    first = draw()
    for number, (_, change) in enumerate(cases):
        shell(change, f"case{number}")
    second = draw()

    assert [case for case, again in zip(cases, reran(first, second), strict=True) if again] == RERUN
    assert "a file that it read changed ('case0/config', " in capfd.readouterr().err
    assert draw() == second


def test_a_module_on_the_search_path_counts_even_if_only_its_compiled_copy_is_opened(monkeypatch, tmp_path):
    shell("mkdir -p lib project; echo 'print(1)' > lib/model.py; echo 'import model' > project/fit.py")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("lib"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.chdir("project")
    commands = [f"{sys.executable} -S fit.py {number}" for number in range(2)]
    first = in_turn(*commands)
    assert in_turn(*commands) == first
    shell("echo 'print(22)' > ../lib/model.py")
    assert [out.split()[0] for out in in_turn(*commands)] == ["22", "22"]


def test_a_named_input_counts_for_other_commands_only_if_they_read_it_too():
    def run():
        with resumed() as yard:
            futures = [yard.command(f"sh s.sh {number}.in > {number}.out; {DRAW}") for number in range(40)]
            return [future.result(60).stdout for future in futures]

    shell("for n in $(seq 0 39); do echo $n > $n.in; done; echo 'cat $1 $1; cat 0.in' > s.sh")
    first = run()
    shell(f"{EDIT} 17.in; rm 23.out")
    second = run()
    # Events name no process, so a neighbour may now and then be added.
    assert {17, 23} <= (again := {number for number, one in enumerate(reran(first, second)) if one})
    assert len(again) < 8
    shell(f"{EDIT} 0.in")
    assert sum(reran(second, run())) > 35


def meanwhile(command, change):
    """Run it with the arguments 1 and 2, make the change once both have begun, and give what they printed."""
    with resumed(cores=3) as yard:
        futures = []
        for number in (1, 2):
            futures.append(yard.command(command.format(number)))
            if change:
                until(Path(f"began{number}").exists)
        if change:
            # When a watched command has ended, the watcher has seen all that came before.
            Path("nothing.sh").touch()
            yard.command(f"sh nothing.sh {os.urandom(4).hex()}").result(60)
            shell(f"{change}; touch go")
        return [future.result(60).stdout.split() for future in futures]


def test_an_edit_while_commands_run_is_the_users_and_a_look_at_their_log_is_nothing():
    Path("s.sh").write_text(
        "cat config; echo 1 > log$1; touch began$1; until test -e go; do sleep .02; done; echo 2 >> log$1"
    )
    shell("echo old > config")
    command = f"sh s.sh {{}}; {DRAW}"
    meanwhile(command, "mv config old; sleep .05; echo newer > config; echo new > config")
    shell("rm go began*")
    second = meanwhile(command, "cat log1; cat log1; cat log1")
    assert [words[0] for words in second] == ["new", "new"]
    assert meanwhile(command, "") == second


def test_a_file_that_a_later_command_changes_is_no_change():
    shell("echo 'cat a b c' > read.sh; echo 'echo 22 > b; rm c' > clean.sh; echo 1 | tee a > c")
    shell("echo 'echo 1 > b; cat b' > make.sh")
    first = in_turn(*(commands := ["sh make.sh", "sh read.sh", "echo 2 > a", "sh clean.sh"]))
    assert in_turn(*commands) == first


def test_a_named_file_that_running_commands_only_read_was_edited_by_the_user():
    shell("echo 'cat $1; touch began$2; until test -e go; do sleep .02; done' > s.sh; echo old > config")
    assert meanwhile("sh s.sh config {}", "sed -i s/old/new/ config") == [["old"]] * 2
    assert meanwhile("sh s.sh config {}", "") == [["new"]] * 2


def test_a_variable_that_a_script_mentions_counts(monkeypatch, capfd):
    Path("a.sh").write_text("trap '' TERM; echo ${RATE:-1}")
    Path("b.py").write_text("import os; os.environ.get('STEPS')")
    commands = "sh a.sh", f"{sys.executable} -S b.py"
    monkeypatch.setenv("STEPS", "first-secret")
    first = in_turn(*commands)
    assert b"first-secret" not in Path(".workyard/r/journal").read_bytes()
    monkeypatch.setenv("TERM", "other")
    monkeypatch.delenv("STEPS")
    assert reran(first, second := in_turn(*commands)) == [False, True]
    assert "a variable that a script uses changed ('b.py')" in capfd.readouterr().err
    monkeypatch.setenv("RATE", "2")
    assert reran(second, in_turn(*commands)) == [True, False]


def test_a_rule_runs_again_for_a_file_that_its_listed_script_opens():
    Path("w.makeflow").write_text("a: s1.sh\n\tsh s1.sh > a\n\nb: a s.sh\n\tsh s.sh > b\n")
    shell("echo 'cat config' > s1.sh; echo 'cat a; echo b >> ran' > s.sh; echo old > config")
    for change in ("true", "echo notes > notes.txt", "echo new > config"):
        shell(change)
        assert workyard("flow", "w.makeflow").returncode == 0
    assert (lines("b"), lines("ran")) == (["new"], ["b", "b"])


def test_a_directory_stands_for_the_files_of_a_command_that_reads_very_many():
    os.mkdir("data")
    for number in range(MOST_STAMPS + 100):
        Path(f"data/{number:05}").write_text("a")
    shell("echo 'cat data/* | wc -c' > s.sh")
    first = in_turn("sh s.sh")
    assert in_turn("sh s.sh") == first
    shell(f"echo b > data/{MOST_STAMPS + 50:05}")
    assert in_turn("sh s.sh") != first


def test_a_command_is_not_reused_if_the_watcher_died_while_it_ran(capfd):
    # The watcher is the one sibling of the slot, as there is just one command.
    Path("s.sh").write_text(
        "test -e done && exit; touch done\n"
        "for p in $(cat /proc/$(cut -d' ' -f4 /proc/$1/stat)/task/*/children); do\n"
        "  if ls -l /proc/$p/fd | grep -q inotify; then kill -9 $p; fi\n"
        "done"
    )
    first = in_turn("sh s.sh $PPID")
    second = in_turn("sh s.sh $PPID")
    assert second != first
    assert "what it read was not recorded" in capfd.readouterr().err
    assert in_turn("sh s.sh $PPID") == second


def test_lost_events_spoil_only_the_commands_that_were_running():
    ledger = Ledger(lambda path: b"", lambda path: iter(()), lambda *_: b"")
    early, late = (Command({}, frozenset({b"/s.sh"})) for _ in range(2))
    ledger.begin(early)
    ledger.on_lost_events()
    ledger.begin(late)
    Path("config").write_text("a")
    ledger.on_open(path := os.path.abspath(b"config"))
    ledger.on_read(path)
    assert ledger.end(early).has_gaps
    opened = ledger.end(late)
    assert (opened.has_gaps, [(one.path, one.use) for one in opened.read]) == (False, [(path, Use.READ)])


def test_a_flood_of_outputs_does_not_push_out_what_a_command_read():
    ledger = Ledger(lambda path: b"", lambda path: iter(()), lambda *_: b"")
    ledger.begin(command := Command({}, frozenset({b"/s.sh"})))
    Path("config").write_text("a")
    ledger.on_open(path := os.path.abspath(b"config"))
    ledger.on_read(path)
    for number in range(25_000):
        ledger.on_write(path + b".%d" % number, was_open=True)
    assert [one.path for one in ledger.end(command).read] == [path]


def test_the_nearest_directories_are_watched_and_no_installation(monkeypatch):
    shell("mkdir -p a/b/c/d z .git/x venv/lib; touch venv/pyvenv.cfg; ln -s .. a/up")
    monkeypatch.setattr(inotify, "most_watches", lambda: 4 * 4)
    directories = Directories(events := inotify.Inotify(), b"", lambda: None, lambda path: None)
    assert directories.watch(os.getcwdb()).is_partial
    os.close(events.descriptor)
    assert sorted(map(os.path.relpath, directories.paths.values())) == [b".", b"a", b"a/b", b"z"]
