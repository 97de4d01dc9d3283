"""`workyard run` with a real manager and worker."""

import gzip
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

from tests.harness import WORKYARD, is_alive, until, workyard
from workyard.cli.main import main
from workyard.run import driver

NAMES = ["plain.txt", "two words.txt", 'it\'s "$(touch ran)";.txt', "new\nline.txt", "caf\udce9.txt"]
WAIT = "until [ -e go ]; do sleep 0.05; done"


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def test_files_of_any_name_are_processed_with_no_set_up():
    for name in NAMES:
        Path(name).write_bytes(os.fsencode(name))
    done = workyard("run", "gzip -k {}", ":::", *NAMES)
    assert done.returncode == 0, done.stderr
    assert "5 tasks in" in done.stderr and "5 succeeded" in done.stderr
    assert [gzip.decompress(Path(f"{name}.gz").read_bytes()) for name in NAMES] == [*map(os.fsencode, NAMES)]
    assert not Path("ran").exists()


def test_output_stays_together_whole_and_in_order_if_asked():
    # The first task cannot end until the second has printed all of its output.
    command = f"echo {{}} a; if [ {{#}} = 1 ]; then {WAIT}; fi; seq 50000; echo {{}} b >&2; touch go"
    done = workyard("run", "-j2", "-k", command, input="x\ny\n")
    numbers = "".join(f"{number}\n" for number in range(1, 50001))
    assert done.stdout == f"x a\n{numbers}y a\n{numbers}"
    assert "x b\ny b\n" in done.stderr


def test_like_failures_are_counted_and_the_status_is_not_zero():
    done = workyard("run", "[ {} = 0 ] || { echo it broke >&2; exit 3; }", ":::", *range(60))
    assert done.returncode == 1
    assert done.stderr.splitlines().count("it broke") == 1
    assert len(done.stderr.splitlines()) < 20
    assert re.search(r"60 tasks in .*: 1 succeeded, 59 failed", done.stderr)
    assert "exit 3" in workyard(*re.search("why: workyard (.*)", done.stderr)[1].split()).stdout


def test_a_long_error_is_shown_once_however_many_tasks_repeat_it():
    failed = workyard("run", "seq 20000 >&2; echo {} >&2; echo {} >&2; exit 1", ":::", "a", "a", "a", "b")
    assert failed.stderr.count("\n12345\n") == 2


def test_resume_runs_only_what_failed_or_changed_and_repeats_the_output():
    for name in "abc":
        Path(name).write_text(f"{name}\n")
    words = ["-k", "echo {} >> log; cat {}", ":::", "a", "b", "c", "d"]
    Path("log").touch()
    assert workyard("run", *words).returncode == 1
    Path("b").write_text("changed\n")
    Path("d").write_text("d\n")
    assert workyard("run", "--resume", "--dry-run", *words).stdout == "".join(
        f"echo {name} >> log; cat {name}\n" for name in "bd"
    )
    again = workyard("run", "--resume", *words)
    assert (again.returncode, again.stdout) == (0, "a\nchanged\nc\nd\n")
    assert "4 succeeded (2 reused)" in again.stderr
    assert sorted(lines("log")) == ["a", "b", "b", "c", "d", "d"]


def test_ctrl_c_stops_the_tasks_and_resume_finds_the_run_though_its_list_changed(processes):
    command = f"echo {{}} >> log; [ {{}} = a ] || {{ echo $$ > pid; {WAIT}; }}; echo done {{}}"
    first = processes.workyard("run", "-j1", command, ":::", "a", "b")
    until(lambda: lines("pid") and "done a" in first.output())
    first.send_signal(signal.SIGINT)
    assert first.wait(60) == 130
    assert "1 succeeded, 1 not finished" in first.output()
    until(lambda: not is_alive(int(lines("pid")[0])))
    Path("go").touch()
    assert workyard("run", "--resume", command, ":::", "a", "b", "c").returncode == 0
    assert sorted(lines("log")) == ["a", "b", "b", "c"]


def test_two_runs_of_one_command_line_go_at_once(processes):
    both = [processes.workyard("run", f"echo {{}} >> log; {WAIT}", ":::", "a") for _ in range(2)]
    until(lambda: len(lines("log")) == 2)
    Path("go").touch()
    assert [process.wait(60) for process in both] == [0, 0]


def test_declared_files_travel_and_values_reach_variables():
    Path("in put.txt").write_text("b\na\n")
    Path("t.csv").write_text("file,word\nin put.txt,it's $x\n")
    done = workyard(
        *("run", "--table", "t.csv", "--input", "in={file}", "--output", "out=sorted/{file.}.out"),
        *("--env", "WORD={word}", "--env", "SAME=1", 'sort in > out; echo "$WORD$SAME" >> out'),
    )
    assert done.returncode == 0, done.stderr
    assert lines("sorted/in put.out") == ["a", "b", "it's $x1"]


def test_a_named_run_waits_for_its_worker_and_starts_a_pipe_s_lines_as_they_come(processes):
    run = processes.workyard("run", "--name", "scan", stdin=subprocess.PIPE)
    run.stdin.write(b"echo one\n")
    run.stdin.flush()
    processes.workyard("worker", "scan", "--cores", 1)
    until(lambda: "one" in run.output().splitlines())
    run.communicate(b"expr 1 + 1\n", timeout=60)
    assert run.returncode == 0
    assert "2" in run.output().splitlines()
    assert re.search(r"echo +open.*\nexpr +open", workyard("status", "scan").stdout)


def test_a_served_manager_takes_runs_and_resumes_them(processes):
    processes.workyard("serve", "lab")
    processes.workyard("worker", "lab", "--cores", 1)
    until(lambda: "running" in workyard("status", "lab").stdout)
    words = ["--to", "lab", "-k", "echo {} >> log; echo {}", ":::", "a"]
    assert workyard("run", *words).stdout == "a\n"
    assert workyard("run", "--resume", *words, "b").stdout == "a\nb\n"
    assert lines("log") == ["a", "b"]


def test_a_factory_brings_the_workers():
    done = workyard("run", "--on", "local", "--max-workers", 1, "--worker-cores", 1, "echo {}", ":::", "a")
    assert (done.returncode, done.stdout) == (0, "a\n"), done.stderr


def test_the_input_is_read_through_a_window(monkeypatch, capfd):
    monkeypatch.setattr("workyard.client.session.window._LEAST_TASKS", 10)
    monkeypatch.setattr(driver, "_STEP", 5)
    unfinished, enter = [], driver.Session.enter
    monkeypatch.setattr(
        driver.Session, "enter", lambda self, job: (unfinished.append(len(self.unfinished)), enter(self, job))
    )
    assert main(["run", "--name", "w", "--local-cores", "1", "-k", "echo", ":::", *map(str, range(100))]) == 0
    assert capfd.readouterr().out.split() == [*map(str, range(100))]
    assert max(unfinished) < 15
    assert "100 of 100 tasks ended" in workyard("status", "w").stdout


def test_bad_input_in_a_pipe_lets_the_tasks_before_it_finish():
    done = workyard("run", "echo $(({} * 2))", input="21\nx\n5\n")
    assert (done.returncode, done.stdout) == (2, "42\n")
    assert "'x' of task 2 is not a whole number" in done.stderr


def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left():
    ours, theirs = pty.openpty()
    command = [*WORKYARD, "run", "-j1", f"[ {{}} = 1 ] || {WAIT}", ":::", "1", "2"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as run:
        shown = b""
        try:
            while not re.search(rb"\[#+\.+\] 50% 1 of 2 ended, [\d.]+/\w+, about \d.* left", shown):
                shown += os.read(ours, 4096)
        finally:
            Path("go").touch()
    os.close(ours)
    os.close(theirs)
    assert run.returncode == 0


def test_detached_tasks_run_on_and_are_collected_later(processes):
    manager = processes.workyard("serve", "lab")
    until(lambda: "running" in workyard("status", "lab").stdout)
    words = ["--to", "lab", "-k", "echo {} >> log; echo {}", ":::", "a", "b"]
    assert "lab has taken 2 tasks" in workyard("run", "--detach", *words).stderr
    processes.workyard("worker", "lab", "--cores", 1)
    until(lambda: len(lines("log")) == 2)
    assert workyard("run", "--resume", *words).stdout == "a\nb\n"
    assert lines("log") == ["a", "b"]
    workyard("serve", "lab", "--stop")
    manager.wait(60)
    assert [path.name for path in Path(".workyard").iterdir()] == ["lab"]


def test_a_private_run_does_not_wait_for_a_worker_that_cannot_come():
    done = workyard("run", "--memory", "900TB", "echo", ":::", "a")
    assert done.returncode == 2
    assert "cannot run on this machine" in done.stderr and "memory" in done.stderr


def test_files_left_in_a_private_directory_fail_the_task_unless_they_are_scratch():
    Path("a").touch()
    words = ["--input", "{}", "cp {} copy", ":::", "a"]
    failed = workyard("run", *words)
    assert failed.returncode == 1 and "copy" in failed.stderr.partition("failed (")[2].partition(")")[0]
    assert workyard("run", "--no-outputs", *words).returncode == 0


def test_a_stage_that_fails_in_silence_is_named():
    done = workyard("run", "echo {} | LC_ALL=C false | cat", ":::", "a")
    assert done.returncode == 1 and "exit code 1 from false, in a pipeline" in done.stderr
    assert workyard("run", "--no-pipefail", "echo {} | false | cat", ":::", "a").returncode == 0


def test_a_dry_run_leaves_the_large_results_that_it_would_reuse():
    words = ["head -c {} /dev/zero", ":::", 100_000]
    assert workyard("run", *words).returncode == 0
    (stored,) = Path(".workyard").glob("*/blobs/*")
    assert workyard("run", "--resume", "--dry-run", *words).stdout == ""
    assert stored.exists()
