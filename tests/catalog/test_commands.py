"""The drop-in commands, and real managers and workers that meet through a catalog."""

import json
import os
import shutil
import signal
import ssl
import subprocess
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

import pytest

import workyard as yard_package
from tests.catalog.test_stock import run
from tests.harness import WORKYARD, is_alive, need, until, workyard

STOCK_MANAGER = """
import ndcctools.work_queue as wq
queue = wq.WorkQueue(port=0, name="stock")
task = wq.Task("sleep 1000")
task.specify_category("naps")
queue.submit(task)
while True:
    queue.wait(1)
"""


def command(program):
    return [*WORKYARD, "dropin", program]


def dropin(program, *words):
    return subprocess.run([*command(program), *map(str, words)], capture_output=True, text=True, timeout=60)


def test_a_record_goes_from_catalog_update_through_catalog_server_to_catalog_query(serve_with):
    catalog = serve_with(
        *command("catalog_server"), "-I", "127.0.0.1", "-dall", "-b", "-B", "pid", "-L", "new", "-Z"
    )
    pid = int(Path("pid").read_text())
    try:
        assert catalog.process.wait(30) == 0
        Path("fields").write_text('\ufeff{"type": "shelf", "port": 4}\r\n')
        assert dropin("catalog_update", "-c", catalog.address, "-f", "fields").returncode == 0
        until(catalog.records)

        listed = json.loads(dropin("catalog_query", "-c", catalog.address, "-w", "cpus>0").stdout)
        columns = dropin("catalog_query", "-c", catalog.address, "-p", "type", "-p", "port+1", "-p", "other")
    finally:
        os.kill(pid, signal.SIGTERM)
    assert listed == [json.loads(Path("new").read_text())]
    assert columns.stdout.startswith('type\tport+1\tother\t\n"shelf"\t5\terror("')
    until(lambda: not is_alive(pid))


def test_catalog_server_answers_over_https(serve_with):
    openssl = need(shutil.which("openssl"), "openssl")
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run([openssl, *request.split()], capture_output=True, check=True)
    catalog = serve_with(
        *command("catalog_server"), "-I", "127.0.0.1", "-C", "cert", "-K", "key", "-Y", "tls", "-Z"
    )
    catalog.put({"port": 4})

    context = ssl.create_default_context(cafile="cert")
    with closing(HTTPSConnection("localhost", int(Path("tls").read_text()), context=context)) as connection:
        connection.request("GET", "/query.json")
        assert json.load(connection.getresponse()) == catalog.records()


@pytest.mark.parametrize("program", ["catalog_query", "catalog_update"])
def test_no_command_has_a_default_catalog(program):
    done = dropin(program)
    assert (done.returncode, "no catalog is named" in done.stderr) == (1, True)


def test_work_queue_status_prints_what_stock_does(catalog, cctools, processes, monkeypatch):
    monkeypatch.setenv("CATALOG_HOST", catalog.address)
    monkeypatch.setenv("COLUMNS", "80")
    processes.start(cctools / "bin/python", "-c", STOCK_MANAGER)
    direct = ["127.0.0.1", str(until(catalog.records)[0]["port"])]

    for words in ([], ["-R"], ["--capacity"], ["-M", "other"], ["-A", *direct], ["-T", *direct]):
        stock = run(cctools, "work_queue_status", *words).decode().splitlines()
        ours = dropin("work_queue_status", *words).stdout.splitlines()
        # Stock leaves out the columns that pass the terminal's edge.
        assert [line[: len(stock[0])].split() for line in ours] == [line.split() for line in stock]


def test_a_run_is_published_found_and_described(catalog, processes, monkeypatch, tmp_path):
    monkeypatch.setenv("CATALOG_HOST", catalog.address)
    with yard_package.Executor(name="scan") as yard:
        (record,) = until(catalog.records)
        assert workyard("ticket", "scan", "-o", "ticket").returncode == 0
        elsewhere = {**os.environ, "WORKYARD_HOME": str(tmp_path / "another home")}
        processes.workyard("worker", "scan", "--cores", 1, "--ticket", "ticket", env=elsewhere)
        with pytest.raises(yard_package.TaskFailed):
            yard.command("echo hush; exit 3").result()
        nap = yard.command("sleep 1000")
        until(lambda: yard.status().tasks.running)

        (listed,) = json.loads(dropin("work_queue_status", "-l").stdout)
        (task,) = json.loads(dropin("work_queue_status", "-l", "-T", "127.0.0.1", record["port"]).stdout)
        workers = dropin("work_queue_status", "-W", "127.0.0.1", record["port"]).stdout.splitlines()
        nap.cancel()

    assert (listed["project"], listed["tasks_running"], listed["workers"]) == ("scan", 1, 1)
    assert (task["state"], task["command"]) == ("RUNNING", "sleep 1000")
    assert workers[1].split()[2:6] == ["1", "1", "1", "1"]
    (last,) = until(lambda: json.loads(catalog.ask("endtime>0")[1]))
    assert (last["tasks_failed_by_cause"], last["tasks_cancelled"]) == ({"exit": 1}, 1)
    assert "hush" not in json.dumps(last)
    buckets = ("send", "receive", "status_msgs", "internal", "polling", "application")
    assert (
        abs(sum(last[f"time_{name}"] for name in buckets) / 1e6 - (last["endtime"] - last["starttime"])) < 3
    )
    assert "1 of 1 finished task failed" in workyard("doctor", "scan", "--catalog", catalog.address).stdout


def test_work_queue_status_nests_foremen_under_their_managers(catalog):
    above = {"deep": 2, "left": 3, "top": None, "right": 3, "orphan": 99, "ring": 6}
    for port, (name, manager) in enumerate(above.items(), 1):
        upstream = {"my_manager": f"127.0.0.1:{manager}"} if manager else {}
        catalog.put({"type": "wq_master", "project": name, "port": port, **upstream})

    lines = dropin("work_queue_status", "-C", catalog.address).stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == ["orphan", "top", ">left", "->deep", ">right", "ring"]


def test_an_ended_run_has_no_workers_in_its_status_or_its_record(catalog, monkeypatch):
    monkeypatch.setenv("CATALOG_HOST", catalog.address)
    with yard_package.Executor(name="scan", local_cores=1) as yard:
        yard.submit(abs, -1).result()
    until(lambda: "endtime" in catalog.records()[0])

    for source in ([], ["--catalog", catalog.address]):
        seen = json.loads(workyard("status", "scan", "--json", *source).stdout)
        assert (seen["state"], seen["pool"]["connected"], seen["pool"]["released"]) == ("finished", 0, 1)


def test_a_new_runs_tasks_reach_the_catalog_without_waiting_a_minute(catalog, monkeypatch):
    monkeypatch.setenv("CATALOG_HOST", catalog.address)
    with yard_package.Executor(name="scan") as yard:
        until(catalog.records)
        task = yard.command("true")
        try:
            until(lambda: catalog.records()[0]["tasks_waiting"] == 1, timeout_s=45)
        finally:
            task.cancel()
