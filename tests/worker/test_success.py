"""What counts as a command's success: its shell, its pipelines, its leftovers, and the end of its job."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.harness import is_alive, need, until
from tests.worker.rig import pid_in
from workyard.model.resources import Allocation
from workyard.model.result import Outcome
from workyard.shell import portable

BESIDE_OTHERS = Allocation(cores=0)


def details(rig, commands, **fields):
    tasks = rig.run(rig.spec(**fields), list(map(os.fsencode, commands)), BESIDE_OTHERS)
    return {command: rig.result(task).detail for command, task in zip(commands, tasks, strict=True)}


def script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)


AS_IN_BASH = [
    "echo {1..3} $'a\\tb' a\\\\nb; cat <(echo c) <<< d",
    "echo a\\\\tb",
    "echo -n a",
    "echo --version",
    "echo a b | tr a-z A-Z",
    "echo|cat|  wc\t-c",
    "echo 'a  b' '' c | cat",
    "echo a >&2 | wc -c",
    "echo -n a | cat",
    "echo a | true",
    "printf '%s\\t%s\\n' --help 'a\\n%d' '' -- last",
    "printf '%q %s' 'a b' c",
    "printf 'a\\n' unused",
    f"echo {'long ' * 20_000} | wc",
    "A=b printenv A | cat",
    "echo a || cat",
    "ls nosuch &> both; cat both",
    "ls nosuch 2>&1 > /dev/null | wc -l > /dev/stdout || :",
    "cat < nosuch",
    "echo a > nosuch/x",
    "echo a >&2 2>/dev/null",
    "seq 3 | sort -r | head -1",
    "seq 3 | read x",
    "seq 1000000 | grep -q 1 && echo found",
    "if seq 1000000 | grep -q 1; then echo yes; else echo no; fi",
    "false; echo $? | cat",
    "seq 3 | (exit 5) || echo $?",
    "set -o pipefail; yes | head -1 || echo $?",
    'seq 3 | grep -c x | cat; echo "${PIPESTATUS[@]}"',
    "shopt -s lastpipe; echo a | read x; echo $x",
    "set -eu; seq 3 | cat; seq 3 | grep x; echo not reached",
    "cat <<E | tr a b\na | a\nE\necho c",
    "{ echo a; echo b >&2; } |& sort",
    "sleep 0.01 | cat & wait $!; echo $?",
    "sleep 60 & jobs -p | xargs kill; wait",
    "[[ a =~ ^(a|b)$ ]] && case a in a|b) echo $((1|2));; esac",
    "trap 'echo end' EXIT; echo a | cat",
    "timeout 5 echo a | cat",
    "mkfifo fifo; cat < fifo | tee fifo.copy & echo a > fifo; wait",
    "echo 'unclosed | cat",
]


def test_commands_do_what_bash_does(rig, tmp_path_factory):
    for command, detail in details(rig, AS_IN_BASH).items():
        elsewhere = tmp_path_factory.mktemp("bash")
        done = subprocess.run(["bash", "-c", command], capture_output=True, cwd=elsewhere)
        assert (detail.exit_code, detail.stdout) == (done.returncode, done.stdout), command
        assert detail.stderr.startswith(done.stderr), command


def test_bash_reads_no_start_up_file_and_has_exported_functions(rig):
    Path("start").write_text("echo started\n")
    Path(".bashrc").write_text("echo started\n")
    env = {b"BASH_ENV": os.getcwdb() + b"/start", b"HOME": os.getcwdb(), b"SSH_CLIENT": b"x", b"SHLVL": b"0"}
    env[b"BASH_FUNC_seq%%"] = b"() { echo mine; }"
    found = details(rig, ["echo $0", "seq 2", "seq 2 | cat", "bash -c 'echo own'; :"], env=env)
    assert [one.stdout for one in found.values()] == [b"bash\n", b"mine\n", b"mine\n", b"started\nown\n"]


def test_a_shell_can_be_chosen_and_stock_keeps_its_own(rig):
    script("own", 'echo "own $2"')
    assert rig.command("true", shell=b"./own").stdout == b"own true\n"
    assert rig.command("echo $0", shell=b"sh").stdout == b"sh\n"
    assert "no shell named 'nosuch'" in rig.command("true", shell=b"nosuch").message
    stock = rig.command("false | cat; echo $0; sleep 60 > out &", stock_shell=True)
    assert (stock.outcome, stock.stdout, stock.stderr) == (Outcome.SUCCESS, b"sh\n", b"")


FAILED_STAGES = {
    "nosuch a | gzip > /dev/null": ("nosuch a", 127),
    "seq 3 | ./fail | cat": ("./fail", 3),
    "./die | cat": ("./die", 137),
    "./fail-late | true": ("./fail-late", 3),
    "./fail-late 127 | true": ("./fail-late 127", 127),
    "grep x nosuch | cat": ("grep x nosuch", 2),
    "cat < nosuch | cat": ("cat < nosuch", None),
    "./fail | cat && echo on": ("./fail", 3),
    "false || ./fail | cat": ("./fail", 3),
    "seq 3 | ./fail; echo on": ("./fail", 3),
    "set -e; ./fail | cat": ("./fail", 3),
    "{ exec ./fail; } | cat": ("{ exec ./fail; }", 3),
    "(trap : EXIT; exit 4) | cat": ("(trap : EXIT; exit 4)", 4),
    "(cd . && ./fail | cat) > /dev/null": ("./fail", 3),
    "for i in 1; do if true; then ./fail | cat; fi; done": ("./fail", 3),
    "./fail | cat & wait": ("./fail", 3),
    "./fail | cat > kill-curve & wait; echo skill": ("./fail", 3),
    "grep x < nosuch | cat": ("grep x < nosuch", None),
    "(false && grep x fail) | cat": ("(false && grep x fail)", 1),
    "for f in fail no; do test -f $f || exit 1; grep y $f; done | cat": (
        "for f in fail no; do test -f $f || exit 1; grep y $f; done",
        1,
    ),
    "for f in fail no; do grep y < $f | cat; done": ("grep y < $f", None),
    "exec > /dev/null 2>&1; cd /; IFS=1; false | cat": ("false", 1),
}
EXCUSED = [
    "yes | head -1",
    "yes | cat | head -1",
    "./ignores-sigpipe | head -1",
    "seq 3 | grep x | cat",
    "seq 3 | LC_ALL=C /bin/grep x | wc -l",
    "seq 3 | grep x; true",
    "grep y < fail 2> /dev/null | cat",
    "set -e; grep y<fail | cat",
    "(head -1 fail; cat fail | grep y) | cat",
    "for f in fail die; do grep y $(echo $f); done | cat",
    "diff fail die | cat",
    "cmp fail die | cat",
    "if seq 3 | ./fail; then :; fi",
    "if yes | grep -q y; then :; else exit 1; fi",
    "if ls missing 2>&1 | grep -iq missing; then :; else exit 1; fi",
    "ls missing 2>&1 | grep missing > /dev/null || exit 1",
    "./ignores-sigpipe | head -1 || exit 1",
    "seq 3 | grep x | cat || exit 1",
    "(cd . && grep y fail) | cat || exit 1",
    "./fail | grep x || echo none",
    "./fail | cat || false || :",
    "while ./fail | grep x; do :; done",
    "./fail | cat || true",
    "./fail | cat && true || true",
    "{ ./fail | cat; } || true",
    "./fail | cat || { true; }",
    "./fail | cat || ( : )",
    "! ./fail | grep x",
    "x=$(./fail | cat)",
    "f() { ./fail | cat; }; f",
]


@pytest.mark.parametrize("shell", [b"", b"sh"])
@pytest.mark.parametrize("prefix", ["", ":; "], ids=["alone", "in a list"])
def test_a_failed_stage_fails_the_task_unless_it_is_excused(rig, shell, prefix):
    script("fail", "exit 3")
    script("die", "kill -9 $$")
    # It waits until its reader has left. With an argument it also has a child, which writes.
    Path("fail-late").write_text(
        '#!/bin/bash\nuntil read -t 0 <&1; do :; done; [ -z "$1" ] || /bin/echo >&2; exit ${1:-3}\n'
    )
    Path("fail-late").chmod(0o755)
    script("ignores-sigpipe", "trap '' PIPE; while echo y; do :; done; exit 1")
    found = details(rig, [prefix + command for command in [*FAILED_STAGES, *EXCUSED]], shell=shell)
    for command, (stage, status) in FAILED_STAGES.items():
        detail = found[prefix + command]
        assert detail.outcome is Outcome.EXIT and f"`{stage}`" in detail.message, command
        assert status in (None, detail.exit_code)
    assert [command for command in EXCUSED if found[prefix + command].outcome] == []
    assert not rig.command(prefix + "./fail | cat", shell=shell, pipefail=False).outcome
    assert not rig.command(prefix + "true | ./fail", shell=shell, ok_exit=(0, 3)).outcome
    assert rig.command(prefix + "./fail | cat", shell=shell, ok_exit=(0, 3)).outcome


def test_a_test_of_a_pipeline_does_not_hide_a_failure_that_it_cannot_see(rig):
    script("fail", "exit 3")
    commands = [
        "./fail | cat || exit 1",
        "./fail | cat || { true; exit 1; }",
        "set -eu; seq 3 | ./fail | cat || { echo broke; exit 1; }",
        "if ! ./fail | cat; then exit 1; fi",
        "if ./fail | cat; then :; fi",
        "echo x | ./fail | grep -c '^' - fail > count 2> /dev/null || exit 1",
        "{ ./fail | cat; echo on; } || exit 1",
        "for n in 1 2; do ./fail | test $n = 1 || echo no; done",
    ]
    for command, detail in details(rig, commands).items():
        assert detail.outcome is Outcome.EXIT and "`./fail`" in detail.message, command
        wrapped = portable.for_sh(command.encode(), b"", pipefail=True)
        assert subprocess.run(["sh", "-c", wrapped]).returncode, command


def test_the_same_stages_are_excused_under_a_wrapper():
    script("fail", "exit 3")
    script("die", "kill -9 $$")
    for command in [*FAILED_STAGES, *EXCUSED]:
        if "grep" in command:
            done = subprocess.run(["sh", "-c", portable.for_sh(command.encode(), b"", pipefail=True)])
            assert bool(done.returncode) == (command in FAILED_STAGES), command


def test_leftovers_are_waited_for_or_killed_and_named(rig):
    commands = [
        "seq 3 | tee >(until [ -e go ]; do sleep 0.1; done; cat | sort -r > copy) > /dev/null",
        "(sleep 0.5; echo late) &",
        "setsid sh -c 'echo $$ > idle; exec sleep 600' &",
        "sleep 600 | tail -f &",
        "sleep 600 > held &",
    ]
    reader, brief, idle, fed, writer = rig.run(rig.spec(), list(map(os.fsencode, commands)), BESIDE_OTHERS)
    assert rig.result(brief).detail.stdout == b"late\n"
    for task, names in ((idle, b"sleep"), (fed, b"sleep, tail")):
        result = rig.result(task)
        assert result.outcome is Outcome.SUCCESS and names in result.detail.stderr and result.run_s >= 10
    assert not is_alive(pid_in("idle"))
    detail = rig.result(writer).detail
    assert detail.outcome is Outcome.LEFTOVERS
    assert all(word in detail.message for word in ("sleep", "/held", "`wait`", "`kill`"))
    Path("go").touch()
    assert rig.result(reader).outcome is Outcome.SUCCESS and Path("copy").read_text() == "3\n2\n1\n"


def start_victims(rig, number):
    """Tasks, and a function that signals a process of each. Most of them then end with status 0."""

    def runs_a_tool(name):
        subprocess.run(["./tool", name])

    def handles_the_signal(name):
        got = []
        before = signal.signal(signal.SIGTERM, lambda *_: got.append(1))
        Path(name).write_text(str(os.getpid()))
        while not got:
            time.sleep(0.01)
        signal.signal(signal.SIGTERM, before)

    script("tool", "echo $$ > $1; exec sleep 60")
    script("trapping", "trap 'exit 0' TERM; echo $$ > $1; while :; do sleep 0.01; done")
    commands = [b"./tool 0 | cat", b"./tool 1; true", b"./trapping 2", b"./tool 3", b"echo $(./tool 4)"]
    tasks = rig.run(rig.spec(pipefail=False), commands, BESIDE_OTHERS)
    for function in (runs_a_tool, handles_the_signal):
        tasks += rig.run(rig.spec(function), [pickle.dumps((str(len(tasks)),))], BESIDE_OTHERS)
    pids = [pid_in(str(place)) for place in range(len(tasks))]
    return tasks, lambda: [os.kill(pid, number) for pid in pids]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGUSR2])
def test_no_result_comes_within_200_ms_of_a_signal_to_its_task(rig, number):
    tasks, send = start_victims(rig, number)
    sent_at = time.monotonic()
    send()
    until(lambda: rig.results)
    assert time.monotonic() - sent_at > 0.2
    assert not any(rig.result(task).detail.unconfirmed for task in tasks)


def test_attempts_that_end_just_before_their_worker_are_evicted(rig):
    tasks, send = start_victims(rig, signal.SIGTERM)
    # Frozen, the worker sees the ends and its own signal together, however slow this machine is.
    rig.worker.send_signal(signal.SIGSTOP)
    send()
    until(lambda: not any(is_alive(pid_in(str(place))) for place in range(6)))
    rig.worker.send_signal(signal.SIGTERM)
    rig.worker.send_signal(signal.SIGCONT)
    assert {rig.result(task).outcome for task in tasks} == {Outcome.EVICTED}


CROWDED = r"""
import os, time
from workyard.model.task import Spec
from workyard.worker.task.processes import Processes, Shell
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
line = b"perl -e '$SIG{TERM} = sub { exit 0 }; select undef, undef, undef, 0.011; kill TERM => $$; sleep 9'"
processes, variables, parent = Processes(b"."), dict(os.environb), os.getpid()
for _ in range(6):
    if not os.fork():
        while os.getppid() == parent:
            pass
        os._exit(0)
for _ in range(12):
    began = time.monotonic()
    processes.start(line, Shell(Spec(id=1, category=""), variables), variables)
    os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
    assert processes.reap(time.monotonic() - began)
    assert (processes.exit_code, processes.shows_signals) == (0, False)
"""


def test_a_trapped_signal_is_suspected_on_a_crowded_core_too():
    """Perl uses little CPU, and removes its handlers as it exits."""
    need(shutil.which("perl"), "perl")
    subprocess.run([sys.executable, "-c", CROWDED], check=True)


JUDGED = r"""
import os, sys
from workyard.model.task import Spec
from workyard.worker.task.processes import Processes, Shell
processes, variables = Processes(b"."), dict(os.environb)
for line in sys.argv[1:]:
    processes.start(line.encode(), Shell(Spec(id=1, category=""), variables), variables)
    while not processes.reap(60):
        pass
    print(processes.shows_signals)
"""


def test_only_the_systems_own_tools_are_trusted_to_die_of_a_signal():
    Path("a").write_text("x\n")
    script("uniq", "sleep 0; true")
    trusted = {
        "sort a > b": True,
        "sort a | sort -r > b": True,
        "sort a* > b": True,
        "sort missing": False,
        "sort a > b; true": False,
        "sort a* | cat > b": False,
        "echo $(sort a) > b": False,
        "sort a | uniq": False,
    }
    variables = {"PATH": f"{os.getcwd()}:/usr/bin:/bin"}
    said = subprocess.check_output([sys.executable, "-c", JUDGED, *trusted], env=variables, text=True)
    assert dict(zip(trusted, said.split(), strict=True)) == {k: str(v) for k, v in trusted.items()}
