"""What GNU parallel's flags do that it cannot show: keep values as text, resume, and work on workers."""

import csv
import os
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.harness import is_alive, until, workyard
from workyard.cli.main import main
from workyard.run import blocks

WAIT = "until [ -e go ]; do sleep 0.02; done"
FOREIGN = "-1 -2/. .. /... +/ +. ## 0# 0% seq-1 slot uniq host :-x :1:2 #a %.gz /a/b //a/ ^a =1= 2=x= #:%04d"
AWKWARD = ["it's", '"$(touch ran)"', "a b;touch ran", "`touch ran`\\"]


def words(path):
    return Path(path).read_text().split() if Path(path).exists() else []


@pytest.mark.parametrize(
    ("template", "form", "between"),
    [
        ("printf '<%s>' x{}y", "<x%sy>", ""),
        ("printf '<%s>' \"{}\"'!'", "<%s!>", ""),
        ('printf %s "x{}y "', "x%sy", " "),
        ("printf %s ' x{}y'", "x%sy", " "),
        ('printf %s "$(printf "<%s>" x{})"', "<x%s>", ""),
        ("sh -c 'printf \"<%s>\" x{}'", "<x%s>", ""),
        ("cat <<E\nx{}\nE", "x%s", " "),
        ('v={}; printf %s "$v"', "%s", " "),
        ("v=({}); printf '<%s>' \"${v[@]}\"", "<%s>", ""),
    ],
)
def test_several_values_stay_text(dry_run, template, form, between):
    command = "\n".join(dry_run("-j1", "-X", template, ":::", *AWKWARD))
    printed = subprocess.check_output(["bash", "-c", command], text=True)
    assert printed.strip() == between.join(form % value for value in AWKWARD)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-N2 'ssh host echo {}' ::: a 'b;c'", "'b;c' of task 1 could be run as code by ssh"),
        ("-N2 'awk -v x={} 1' ::: a 'BEGIN{}'", "could be run as code by awk"),
        ("-C, 'echo $(({2}))' ::: 1,x", "not a whole number"),
        ("'echo {= s/{1}/b/ =}' ::: a", "{= s/{1}/b/ =} is a placeholder of GNU parallel's"),
        ("--output {2..} echo ::: a", "{2..} is a placeholder"),
        ("'echo $PARALLEL_SEQ' ::: a", "write {#}"),
        ("--input {%} echo ::: a", "--input cannot hold {%}"),
        ("-C '|' echo ::: a", "between any two letters"),
        ("-C '(' echo ::: a", "not a regular expression"),
        ("-C, --header : echo ::: a,b 1,2,3", "3 cells under 2 column names"),
        ("--pipe 'cat {}'", "{} has no value"),
        ("--pipe cat ::: a", "--pipe cannot go with :::"),
        ("--block 1M cat ::: a", "--block needs --pipe"),
        ("--retry-failed", "--retry-failed needs --joblog"),
        ("--retry-failed --joblog cut", "line 1 of cut is not a whole line"),
        ("--retry-failed --joblog piped", "was sent input"),
        ("--workdir ... echo ::: a", "--no-outputs"),
        ("--delay 1auto echo ::: a", "not a length of time"),
        ("-j200% --name n echo ::: a", "these tasks run on workers"),
        ("-I@ echo @ ::: a", "-I is an option of GNU parallel's"),
        ("-kv echo ::: a", "-v is an option of GNU parallel's"),
        ("'--tags=a b' echo ::: a", "--tags is not an option"),
    ],
)
def test_what_is_refused(dry_run, line, said):
    logs = {"cut": "1\t:\t0\t0\t0\t0\t1\t0\trm -r data", "piped": "1\t:\t0\t0\t9\t0\t1\t0\twc\n"}
    assert said in dry_run(*shlex.split(line), **logs)


@pytest.mark.parametrize("inner", FOREIGN.split())
def test_other_placeholders_are_refused_unless_their_braces_are_doubled(dry_run, inner):
    assert f"{{{inner}}} is a placeholder of GNU parallel's" in dry_run(f"echo {{{inner}}}", ":::", "a")
    assert dry_run(f"echo '{{{{{inner}}}}}'", ":::", "a") == [f"echo '{{{inner}}}' a"]


def test_the_braces_of_other_languages_stay(dry_run):
    text = "echo {1..3} f{,.bak} {/a/x,/b} '{:.2f} {:5} [0-9]{2} {print} {% if %}'"
    assert dry_run("-C,", text, ":::", "a") == [f"{text} a"]


def test_a_slot_s_number_in_a_variable_leaves_the_command_its_value(dry_run):
    assert dry_run("--env", "GPU={%}", "train", ":::", "a") == ["export GPU='{%}'; train a"]


def test_a_command_is_filled_only_to_what_the_system_takes(dry_run):
    values = [f"sample-{number}" for number in range(30_000)]
    commands = dry_run("-j2", "-X", "-f", "values", "echo", values="\n".join(values))
    assert [word for command in commands for word in command.split()[1:]] == values
    assert len(commands) == 4 and 131_000 < max(map(len, commands)) < 128 * 1024


def test_a_resume_keeps_the_shuffle_and_completes_the_log_and_the_results():
    command = "echo {#} {%} >> ../ran; echo {}; [ {#} != 2 ] || [ -e ../mended ]"
    line = [
        "-j1",
        "--shuf",
        "-n1",
        "--wd",
        "d",
        "--joblog",
        "log",
        "--results",
        "t.csv",
        "--halt",
        "now,fail=1",
    ]
    line += [command, ":::", *"abcdefgh", "=1+1"]
    first = workyard("run", *line)
    assert first.returncode == 1 and "1 succeeded, 1 failed, 7 not finished" in first.stderr
    assert "halted, as asked" in first.stderr
    Path("mended").touch()
    assert "9 succeeded (1 reused)" in workyard("run", "--resume", *line).stderr
    assert words("ran")[::2] == [*"1223456789"]
    assert sorted(entry[0] for entry in Path("log").read_text().splitlines()) == [*"1223456789S"]
    with open("t.csv") as file:
        assert sorted(row["Stdout"] for row in csv.DictReader(file)) == [
            f"{v}\n" for v in ["'=1+1", *"abcdefgh"]
        ]


def test_a_pipe_keeps_only_a_window_on_disk_and_a_resume_knows_its_blocks(monkeypatch, capfd):
    monkeypatch.setattr(blocks, "_WINDOW_BYTES", 1)
    Path("in").write_text("".join(f"{number:099}\n" for number in range(20_000)))
    command = "find . -path './.w*' -type f -size +40k | wc -l >> held; [ {#} != 7 ] || [ -e mended ] && cat"
    line = ["run", "-j1", "-k", "--pipe", "--block", "100k", "-f", "in"]
    assert main([*line, "cat"]) == 0
    assert capfd.readouterr().out == Path("in").read_text()
    assert not [path for path in Path(".workyard").rglob("*") if path.stat().st_size > 40_000]
    assert main([*line, f"{command} >> copy"]) == 1
    assert len(words("held")) == 20 and max(map(int, words("held"))) < 10
    Path("mended").touch()
    assert main([*line, "--resume", f"{command} >> copy"]) == 0
    assert sorted(words("copy")) == words("in")


def test_slots_differ_with_half_cores_and_after_the_manager_is_killed(processes):
    line = ["run", "--name", "lab", "--cores", "0.5", f"echo {{%}} >> slots; {WAIT}; : {{}}", ":::", *"abcd"]
    killed = processes.workyard(*line)
    first = processes.workyard("worker", "lab", "--cores", 1)
    until(lambda: len(words("slots")) == 2)
    first.send_signal(signal.SIGSTOP)
    for process in (family := [psutil.Process(killed.pid), *psutil.Process(killed.pid).children()]):
        process.kill()
    killed.wait()
    until(lambda: not any(is_alive(process.pid) for process in family))
    run = processes.workyard("run", "--resume", *line[1:])
    processes.workyard("worker", "lab", "--cores", 1)
    until(lambda: len(words("slots")) == 4)
    first.send_signal(signal.SIGCONT)
    Path("go").touch()
    assert run.wait(60) == 0
    assert sorted(words("slots")) == [*"1234"]


def test_on_workers_slots_differ_blocks_arrive_and_a_halt_spares_the_next_client(processes, monkeypatch):
    monkeypatch.setenv("WORKYARD_ALWAYS_STREAM", "1")
    processes.workyard("serve", "lab")
    for _ in range(2):
        processes.workyard("worker", "lab", "--cores", 2)
    until(lambda: "running" in workyard("status", "lab").stdout)
    Path("in").write_text("".join(f"{number:09}\n" for number in range(40_000)))
    line = ["--to", "lab", "--lb", "--pipe", "--block", "100k", "-f", "in", f"echo {{%}} $(wc -l); {WAIT}"]
    run = processes.workyard("run", "-q", *line)
    until(lambda: run.output().count("10000\n") == 4)
    assert sorted(run.output().splitlines()) == [f"{slot} 10000" for slot in (1, 2, 3, 4)]
    Path("go").touch()
    assert run.wait(60) == 0
    line = ["--to", "lab", "--halt", "soon,fail=1", "--cores", 2, "exit {}", ":::"]
    assert "not finished" in workyard("run", *line, *[1] * 9).stderr
    assert workyard("run", *line, 0, 0, 0).returncode == 0


def test_each_value_of_a_group_brings_its_own_file():
    for name in "abc":
        Path(name).write_text(name)
    done = workyard("run", "-k", "--tag", "-n2", "--input", "{}", "cat {}; echo no >&2; false", ":::", *"abc")
    assert done.stdout == "a b\tabc\tc"
    assert "a b\tno\n" in done.stderr and "c\tno\n" in done.stderr


def test_lines_of_an_attempt_that_failed_are_not_spliced_to_the_next_s(processes):
    command = f"[ -e go ] && echo second try || {{ echo first; {WAIT}; exit 1; }}; : {{}}"
    run = processes.workyard("run", "--line-buffer", "--retries", 1, command, ":::", "a")
    until(lambda: "first" in run.output())
    Path("go").touch()
    assert run.wait(60) == 0
    assert "ran again, and all of its new output follows\nsecond try\n" in run.output()


def test_a_resume_notices_a_change_among_the_many_files_of_a_filled_command(monkeypatch):
    os.mkdir("project")
    monkeypatch.chdir("project")
    names = [f"in{number}" for number in range(900)]
    for name in names:
        Path(name).write_text("x")
    values = [*names[:299], "..", *names[300:]]

    def run(*more):
        done = workyard(
            "run", "-X", "-n", 300, "-j1", *more, "ls -d {} >/dev/null; touch {}.out", ":::", *values
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    run()
    Path("../unrelated").touch()
    assert "reused 3 of 3" in run("--resume")
    Path("in400").write_text("y")
    os.remove("in700.out")
    os.rename("../project", "../moved")
    said = run("--resume")
    assert "reused 1 of 3" in said
    assert "among 'in300' to 'in599'" in said
