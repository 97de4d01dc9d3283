"""status, explain, logs, clean and the controls, on real runs."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.harness import until, workyard
from workyard.catalog import local_status

NUMBERS = "".join(f"{number}\n" for number in range(1, 20001))


def test_status_describes_a_finished_run_without_escapes(finished, cli):
    assert re.search(r"scan +finished .* 0 +0 +2 +3 ", cli("status"))
    text = cli("status", "scan")
    assert text.startswith("scan (finished): 5 of 5 tasks ended, 3 failed")
    assert "6 attempts of <b>fit</b> failed" in text
    assert "\\x1b[31m" in text and "\x1b" not in text
    whole = cli("status", ".workyard/scan", "--json")
    assert (whole["state"], whole["tasks"]["failed"], whole["pool"]["total"]["gpus"]) == ("finished", 3, 0)


def test_rows_are_chosen_by_state_and_by_filter(finished, cli):
    def ids(*words):
        return sorted(row["id"] for row in cli("status", "scan", "--json", *words))

    assert ids("--tasks") == [*"12345"]
    assert ids("--state", "failed") == [*"345"]
    assert ids("--tasks", "--where", 'state == "failed" and like(command, "out 4")') == ["4"]
    assert "there are more tasks" in cli("status", "scan", "--tasks", "--limit", 2, status=0)
    assert cli("status", "--where", "failed == 0", "--json") == []
    assert "'faild', which is not one of" in cli("status", "--where", "faild > 0", status=2)
    assert "bad --where" in cli("status", "--where", "failed >", status=2)
    assert "no run called 'scna'" in cli("status", "scna", status=2)


def test_explain_gives_each_attempt_and_groups_like_failures(finished, cli):
    attempts = cli("explain", "scan", 4, "--json")["attempts"]
    assert [(it["host"], it["exit_code"], it["stdout"]) for it in attempts] == [
        (socket.gethostname(), 3, "out 4\n")
    ] * 2
    text = cli("explain", "scan", 4)
    assert re.search(r"Task 4: failed.*Attempt 2 on \S+: exit 3, after .* of CPU.*out 4", text, re.DOTALL)
    assert "\x1b" not in text
    assert f"the last 4,000 of {len(NUMBERS):,} bytes" in cli("explain", "scan", 1)
    assert [(group["count"], group["cause"]) for group in cli("explain", "scan", "--json")] == [(6, "exit")]
    assert "scan has no task 9" in cli("explain", "scan", 9, status=2)


def test_logs_gives_all_of_a_finished_task_s_output(finished, cli):
    assert cli("logs", "scan", 2) == NUMBERS
    assert cli("logs", "scan", 3, status=0).startswith("out 3\n<img")


def test_a_task_keeps_its_history_through_a_resume(cli):
    words = ["run", "--name", "r", "--local-cores", 1, "--resume", "cat {}", ":::", "a", "b"]
    Path("a").write_text("first\n")
    assert workyard(*words).returncode == 1
    Path("b").write_text("second\n")
    assert workyard(*words).returncode == 0
    assert cli("logs", "r", "1.1") == "first\n"
    assert "ran it again as task 1.2" in cli("explain", "r", 2)
    rows = cli("status", "r", "--tasks", "--json")
    assert [(row["id"], row["state"]) for row in rows] == [("1", "succeeded"), ("1.2", "succeeded")]


def test_a_live_run_is_seen_and_followed_to_its_end(live, cli, processes):
    assert re.search(r"live \(running\).*1 running, 2 waiting.*1 of 1 core", cli("status", "live"), re.DOTALL)
    assert [row["running"] for row in cli("status", "--workers", "--json")] == [1]
    assert cli("explain", "live", 1, "--json")["attempts"][0]["outcome"] == "running"
    waiting = cli("explain", "live", 3, "--json")
    assert waiting["state"] == "waiting" and waiting["why"]
    assert cli("logs", "live", 1) == "begun a\n"
    assert "kept live: it is running" in cli("clean", "live", status=1)
    follower = processes.workyard("logs", "live", 1, "--follow")
    until(lambda: "begun a" in follower.output())
    Path("go").touch()
    assert follower.wait(60) == 0
    assert follower.output() == "begun a\nended a\n"


def test_cancel_block_and_drain(live, cli):
    host = socket.gethostname()
    assert cli("block", "live", host) == f"blocked hosts: {host}\n"
    assert cli("cancel", "live", 1) == "cancelled 1 task\n"
    assert "0 tasks\nworkyard: 1 of those named had already ended" in cli("cancel", "live", 1, status=1)
    assert "blocked" in cli("explain", "live", 2, "--json")["why"]
    assert cli("block", "live", "--undo") == "blocked hosts: none\n"
    until(lambda: cli("status", "live", "--state", "running", "--json"))
    assert "no worker or host is called" in cli("drain", "live", "elsewhere", status=2)
    assert cli("drain", "live", host) == "1 worker will finish and exit\n"
    Path("go").touch()
    assert live.worker.wait(60) == 0
    assert cli("reopen", "live") == "nothing was halted\n"
    assert "there are: 'wait'" in cli("cancel", "live", "--category", "wiat", status=2)
    assert cli("cancel", "live", "--all") == "cancelled 1 task\n"
    assert live.wait(60) == 1
    assert "live is not running" in cli("cancel", "live", 3, status=2)


def test_a_run_that_was_killed_says_so(live, cli):
    until(Path(".workyard/live/status.json").exists)
    # A manager that outlived its client would end in order, and a waking client would restart it.
    client = psutil.Process(live.pid)
    client.suspend()
    until(lambda: client.status() == psutil.STATUS_STOPPED)
    for process in [*client.children(), client]:
        process.kill()
    until(lambda: cli("status", "live", "--json")["state"] == "died")
    assert cli("explain", "live", 3, "--json")["state"] == "unfinished"


def test_clean_spares_what_can_be_resumed(finished, cli):
    assert workyard("run", "true", ":::", "a").returncode == 0
    assert "removed 0 runs" in cli("clean", "--all", "--older-than", "1d")
    assert "would remove 2 runs" in cli("clean", "--all", "--dry-run")
    assert "kept scan: it can be resumed" in cli("clean")
    assert os.listdir(".workyard") == ["scan"]
    assert "no run called '..'" in cli("clean", "..", status=2)
    assert "removed scan" in cli("clean", "scan")
    assert os.listdir(".workyard") == []


def test_a_halted_category_stops_its_run_and_can_be_reopened(processes, cli):
    processes.workyard("serve", "lab")
    # So many cores make a few short failures waste the core-hour that a halt needs.
    processes.workyard("worker", "lab", "--cores", 100_000)
    until(lambda: "running" in workyard("status", "lab").stdout)
    words = [
        "run",
        "--to",
        "lab",
        "--cores",
        50_000,
        "--category",
        "fit",
        "sleep 0.05; test -e go # {}",
        ":::",
    ]
    halted = workyard(*words, *range(200))
    assert halted.returncode == 1 and "not finished" in halted.stderr
    assert [row["state"] for row in cli("status", "lab", "--categories", "--json")] == ["halted"]
    Path("go").touch()
    assert cli("reopen", "lab") == "reopened fit\n"
    processes.workyard("worker", "lab", "--cores", 100_000)
    assert workyard(*words, 1, 2).returncode == 0


def test_a_manager_on_this_host_describes_its_run_to_its_own_user_alone(live, cli, monkeypatch):
    def figures(text):
        return re.sub(r"up for .*", "", text).strip()

    assert figures(local_status.read("live")) == figures(cli("status", ".workyard/live"))
    loads = "import sys, workyard.cli.main as m; m.main(['status', 'live']); sys.exit('ssl' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", loads]).startswith(b"live (running)")
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        assert local_status.read("live") is None
    (entry,) = local_status.entries_directory().iterdir()
    if os.geteuid() == 0:
        with socket.socket(socket.AF_UNIX) as stranger:
            os.seteuid(1)
            try:
                stranger.connect(local_status.address(entry.name))
            finally:
                os.seteuid(0)
            assert stranger.recv(100) == b""
    # An entry that leads to another run's socket, and then two runs of one name
    entry.with_name(entry.name.replace("live", "other", 1)).touch()
    assert local_status.read("other") is None
    entry.with_name("live@elsewhere@1.json").touch()
    assert local_status.read("live") is None
    assert cli("status", "live").startswith("live (running)")
