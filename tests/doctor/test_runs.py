import json
import os
import signal
from concurrent.futures import wait

import workyard as yard_package
from tests.harness import is_alive, until, workyard
from workyard.catalog import registry


def findings(name):
    done = workyard("doctor", name, "--json")
    assert done.returncode == 0, done.stderr
    return {
        each["rule"]: f"{each['title']}\n{each['evidence']}"
        for each in json.loads(done.stdout)[0]["findings"]
    }


def test_a_healthy_run_gets_a_clean_bill_live_and_finished():
    with yard_package.Executor(name="scan", local_cores=1) as yard:
        assert sum(yard.map(abs, range(1000))) == 499_500
        assert findings("scan") == {}
    done = workyard("doctor", "--check")
    assert (done.returncode, "No problems found." in done.stdout) == (0, True)


def test_a_troubled_run_is_explained_live_and_finished(processes):
    with yard_package.Executor(name="scan") as yard:
        broken = yard.command("echo no such model >&2; exit 1")
        until(lambda: yard.status().tasks.waiting)
        assert list(findings("scan")) == ["no-workers"]

        processes.workyard("worker", "scan", "--cores", 8)
        broken.exception()
        yard.command("sleep 0.5", cores=8).result()
        too_large = yard.command("true", cores=64)
        until(lambda: any(shape.unfit for shape in yard.status().demand))
        live = findings("scan")
        too_large.cancel()

    assert "no such model" in live["failures"]
    assert "64" in live["unfit"]
    assert "hold 8 cores" in live["cores-idle"]
    assert list(findings("scan")) == ["failures", "unfinished", "cores-idle"]


def test_a_killed_manager_is_reported(processes, tmp_path):
    processes.workyard("serve", "scan")
    (manager,) = until(registry.managers)
    until(lambda: workyard("status", "scan").returncode == 0)
    os.kill(manager.pid, signal.SIGKILL)
    until(lambda: not is_alive(manager.pid))

    assert list(findings("scan")) == ["died"]


ON_ANOTHER_HOST = """
import socket, sys
from workyard.cli.main import main
socket.gethostname = lambda: "node13"
sys.exit(main(sys.argv[1:]))
"""


def test_a_bad_host_is_named_even_after_its_worker_has_left(processes):
    with yard_package.Executor(name="scan", local_cores=1) as yard:
        address = f"127.0.0.1:{yard.status().run.port}"
        broken = processes.python("-c", ON_ANOTHER_HOST, "worker", address, "--cores", 1, "--env", "BROKEN=1")
        until(lambda: yard.status().pool.connected == 2)

        def is_caught():
            tasks = [yard.command('[ -z "$BROKEN" ] || { echo no libfit >&2; exit 1; }') for _ in range(50)]
            wait(tasks)
            return yard.status().pool.quarantined

        until(is_caught)
        broken.terminate()
        until(lambda: yard.status().pool.connected == 1)

    found = findings("scan")["bad-hosts"]
    assert "1 bad host: node13" in found and "no libfit" in found
