import asyncio
import os
import socket

import joblib
import pytest

import workyard
import workyard.joblib
from tests.harness import until
from workyard.catalog import dialect, registry
from workyard.catalog.client import CatalogHost, catalog_hosts, publish, query
from workyard.catalog.discovery import find, from_record
from workyard.model.errors import BadInput, Unreachable
from workyard.model.status import RunInfo


@pytest.fixture
def dead():
    """A catalog's two ports, on which nothing listens."""
    while True:
        with socket.socket() as queries, socket.socket() as updates:
            queries.bind(("127.0.0.1", 0))
            port = queries.getsockname()[1]
            try:
                updates.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
            yield CatalogHost("127.0.0.1", port)
            return


def manager(project, port, **more):
    return {"type": "wq_master", "project": project, "port": port, **more}


def test_there_is_no_catalog_unless_one_is_named(monkeypatch):
    assert catalog_hosts() == []
    monkeypatch.setenv("CATALOG_HOST", "a, b:1,[::1]:2")
    assert catalog_hosts() == [("a", 9097), ("b", 1), ("::1", 2)]
    monkeypatch.setenv("CATALOG_PORT", "5")
    assert catalog_hosts("c") == [("c", 5)]


@pytest.mark.parametrize("text", ["a:b", "a:0", "a:70000", ":1", "a/b", "a..b"])
def test_a_bad_address_is_named(text):
    with pytest.raises(BadInput, match="not the address of a catalog"):
        catalog_hosts(text)


def test_stock_json_is_read():
    text = rb'{"a":"it\'s","b":"caf\uffffffc3\uffffffa9","c":"\\\'","d":"\\uffffff41","a":2,"e":1e999}'
    assert dialect.loads(text) == {"a": "it's", "b": "café", "c": "\\'", "d": "\\uffffff41", "e": None}


@pytest.mark.parametrize("protocol", ["tcp", "udp"])
def test_a_dead_catalog_does_not_keep_a_record_from_the_others(catalog, dead, monkeypatch, protocol):
    monkeypatch.setenv("CATALOG_UPDATE_PROTOCOL", protocol)
    hosts = [dead, *catalog.hosts]
    complaints = asyncio.run(publish(hosts, manager("scan", 1, padding="x" * 5000)))

    assert until(lambda: asyncio.run(query(hosts, 'like(project, "^sc")')))[0]["port"] == 1
    assert len(complaints) == (protocol == "tcp")
    with pytest.raises(Unreachable, match="Connection refused"):
        asyncio.run(query([dead]))


def test_names_are_exact_and_patterns_are_work_queues(catalog):
    names = ["scan", "scan2", "s.an", "my-b", "café"]
    catalog.send({"type": "wq_factory", "project": "scan", "port": 9})
    for port, name in enumerate(names, 1):
        catalog.send(manager(name, port))
    until(lambda: len(catalog.records()) == 6)

    def ports(name, **options):
        return sorted(found.port for found in asyncio.run(find(name, catalog.hosts, **options)))

    assert (ports("scan"), ports("s.an"), ports("café"), ports("none")) == ([1], [3], [5], [])
    assert ports("s.an", regex=True) == [1, 3]
    assert ports("scan[[:digit:]]", regex=True) == [2]
    assert ports("scan|b", regex=True) == [1, 2, 4]


def test_the_users_own_manager_is_found_without_a_catalog(dead):
    for name, private in (("scan", False), ("hidden", True)):
        here = {"host": socket.gethostname(), "pid": os.getpid()}
        registry.register(RunInfo(name=name, run="r", port=7, private=private, **here))

    for catalogs in ([], [dead]):
        (found,) = asyncio.run(find(".*", catalogs, regex=True))
        assert (found.name, found.addresses, found.native) == ("scan", [("127.0.0.1", 7)], True)
    assert asyncio.run(find("hidden")) == []


def test_a_killed_manager_is_not_listed_while_it_is_a_zombie(processes):
    process = processes.start("sleep", 1000)
    registry.register(RunInfo(name="scan", run="r", host=socket.gethostname(), pid=process.pid))
    assert len(registry.managers()) == 1

    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert registry.managers() == []


def test_addresses_follow_the_connection_mode():
    interfaces = [{"host": "10.0.0.1"}, "odd", {"address": "10.0.0.2"}]
    record = manager("scan", 7, name="login", address="192.0.2.1", network_interfaces=interfaces)

    assert from_record(record).hosts == ("10.0.0.1", "10.0.0.2", "192.0.2.1")
    assert from_record(record | {"master_preferred_connection": "by_hostname"}).hosts == ("login",)
    assert from_record(record, "by_apparent_ip").hosts == ("192.0.2.1",)
    assert from_record(record | {"port": "7"}) is None


def test_only_a_category_that_the_user_named_is_published(catalog):
    def hush_function():
        pass

    with workyard.Executor(name="scan", catalog=catalog.address, local_cores=1) as yard:
        yard.command("hush_program")
        yard.submit(hush_function)
        yard.options(category="first pass").submit(hush_function)
        with joblib.parallel_config("workyard", executor=yard):
            joblib.Parallel(2)([joblib.delayed(hush_function)()])
        assert sum("hush" in category.name for category in yard.status().categories) == 2
    (record,) = until(lambda: [record for record in catalog.records() if "endtime" in record])
    assert {each["category"] for each in record["categories"]} == {
        "(category 1)",
        "(category 2)",
        "first pass",
    }
    assert "hush" not in str(record)
