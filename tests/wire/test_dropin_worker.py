"""The drop-in work_queue_worker: its flags, and how it proves itself to a Workyard manager."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.harness import is_alive, until, workyard
from tests.wire.peers import Queue
from workyard.model.resources import Resources
from workyard.workqueue.commands.work_queue_worker import main


def offer(queue):
    return until(lambda: queue.status().workers)[0].offer


def elsewhere(**variables):
    return {"env": os.environ | {"WORKYARD_HOME": str(Path("other-home").absolute())} | variables}


def test_with_a_shared_home_it_needs_no_new_flag(dropin_worker):
    with Queue("scan-7") as queue:
        flags = (
            "-dall -o log -N scan-[0-9] --memory 4G --core=3.000 --gpus 0 -t 1h -A vax --feature f -a -i 1"
        )
        worker = dropin_worker(*flags.split(), "--from-factory", "mill")
        has = offer(queue)
        assert (has.resources, has.arch, has.features, has.factory) == (
            Resources(3, 4, 1000),
            "vax",
            ("f",),
            "mill",
        )
        assert has.python
        worker.send_signal(signal.SIGQUIT)
        assert worker.wait(60) == 0
    assert "work_queue_worker: using 3 cores, 4 MB memory, 1000 MB disk, 0 gpus" in worker.output()


def test_without_one_the_password_gives_the_native_protocol(dropin_worker, password_file):
    with Queue(password=password_file.read_bytes()) as queue:
        dropin_worker("-P", password_file, f"127.0.0.1:1;127.0.0.1:{queue.port}", **elsewhere())
        assert offer(queue).python


def test_or_a_ticket_does(dropin_worker):
    with Queue("scan") as queue:
        assert workyard("ticket", "scan", "-o", "ticket").returncode == 0
        dropin_worker("127.0.0.1", queue.port, **elsewhere(WORKYARD_TICKET_FILE="ticket"))
        assert offer(queue).python


def test_with_none_of_them_it_says_so(dropin_worker):
    with Queue() as queue:
        worker = dropin_worker("127.0.0.1", queue.port, **elsewhere())
        until(lambda: "WORKYARD_TICKET_FILE; or give both sides a password" in worker.output())
        assert not queue.status().pool.joined


def test_a_wrong_password_is_said_on_both_sides(dropin_worker, password_file):
    with Queue(password=b"another") as queue:
        worker = dropin_worker("-P", password_file, "127.0.0.1", queue.port, **elsewhere())
        assert worker.wait(60) == 0
        assert "password is different" in worker.output()
        queue.told("password is different")


def test_single_shot_and_the_connect_timeout_end_it_cleanly(dropin_worker):
    with Queue() as queue:
        once = dropin_worker("--single-shot", "127.0.0.1", queue.port)
        offer(queue)
    assert (once.wait(60), dropin_worker("--connect-timeout", 1, "-M", "nobody").wait(60)) == (0, 0)


def test_it_can_end_with_its_parent(processes):
    with Queue() as queue:
        command = (
            f"{sys.executable} -m workyard dropin work_queue_worker --parent-death 127.0.0.1 {queue.port}"
        )
        parent = processes.start("sh", "-c", f"{command} & wait")
        pid = int(offer(queue).worker.split("-")[-2])
        parent.kill()
        until(lambda: not is_alive(pid))


@pytest.mark.parametrize(
    "words", ["", "host", "a b c", "--bogus h 1", "-t soon h 1", "-P absent h 1", "-f / h 1"]
)
def test_bad_usage_exits_1(words, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(words.split())
    assert "work_queue_worker: " in capsys.readouterr().err
