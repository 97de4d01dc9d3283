"""Stock tools against Workyard's server, and Workyard's client against the stock server."""

import asyncio
import json
import subprocess

from tests.catalog.test_record import snapshot
from tests.harness import until
from workyard.catalog.client import publish, query
from workyard.catalog.discovery import find
from workyard.catalog.record import manager_record

STOCK_MANAGER = """
import ndcctools.work_queue as wq
queue = wq.WorkQueue(port=0, name="stock")
queue.specify_manager_preferred_connection("by_apparent_ip")
queue.submit(wq.Task("echo ran on a worker"))
while not (task := queue.wait(1)):
    pass
print(task.output)
"""

ODD_RECORDS = [
    '{"port":11,"type":"wq_master","project":"café \\u00e9 \\ud800","é":1}'.encode(),
    b'{"port":12,"type":"wq_master","project":"\xff\xfe"}',
    b'{"port":13,"x":"%s"}' % b"".join(b"\\u%04x" % code for code in range(128)),
    b'{"port":14,"x":[1e22,1e-7,-0.0,1e308,5e-324,1e999,NaN,99999999999999999999999,-9223372036854775808]}',
    b'{"port":15,"":"","x":{"":{}},"y":"%s"}' % (b"y" * 64_999),
    b'{"port":16,"type":"wq_master","project":"stock2","tasks_waiting":"many","network_interfaces":[1,{}]}',
    b'{"port":17,"x":%s}' % (b"[" * 30 + b"]" * 30),
]


def run(cctools, program, *words):
    return subprocess.run(
        [cctools / "bin" / program, *words], capture_output=True, check=True, timeout=30
    ).stdout


def test_a_stock_worker_finds_a_stock_manager_among_odd_records(catalog, cctools, processes, monkeypatch):
    for record in ODD_RECORDS:
        catalog.send(record)
    monkeypatch.setenv("CATALOG_HOST", catalog.address)
    manager = processes.start(cctools / "bin/python", "-c", STOCK_MANAGER)
    until(lambda: len(catalog.records()) == len(ODD_RECORDS) + 1)

    assert run(cctools, "catalog_query", "-p", "port").count(b"\n") == len(ODD_RECORDS) + 2
    assert b"\nstock " in run(cctools, "work_queue_status", "--where", "tasks_waiting==1")
    processes.start(cctools / "bin/work_queue_worker", "-M", "stock", "--cores", 1, "-s", ".")
    until(lambda: "ran on a worker" in manager.output())

    stock = next(record for record in catalog.records() if record.get("project") == "stock")
    ours = manager_record(snapshot())
    assert set(stock) - set(ours) == {"address", "lastheardfrom"}
    assert set(stock["categories"][0]) <= set(ours["categories"][0])


def test_a_stock_factory_sizes_its_pool_from_workyards_record(catalog, cctools, processes):
    asyncio.run(publish(catalog.hosts, manager_record(snapshot())))
    until(catalog.records)
    words = ["-T", "dryrun", "-M", "scan", "-w", 0, "-W", 50, "--catalog", catalog.address, "-S", "scratch"]
    processes.start(cctools / "bin/work_queue_factory", *words, "--worker-binary", "/bin/true")

    (factory,) = until(lambda: json.loads(catalog.ask('type=="wq_factory"')[1]))
    assert factory["workers_needed"] == 10


def test_workyards_record_and_queries_work_on_a_stock_server(stock_catalog, cctools):
    record = manager_record(snapshot()) | {"working_dir": "/home/zoë/it's ????"}
    assert asyncio.run(publish(stock_catalog.hosts, record)) == []

    (found,) = until(lambda: asyncio.run(find("scan", stock_catalog.hosts)))
    assert (found.port, found.native, found.record["working_dir"]) == (9123, True, "/home/zo%C3%AB/it's ????")
    assert len(asyncio.run(query(stock_catalog.hosts, 'working_dir!="????????"'))) == 1
    row = run(cctools, "work_queue_status", "-C", stock_catalog.address).decode().splitlines()[1].split()
    assert (row[0], *row[2:]) == ("scan", "9123", "8", "2", "7", "2")
