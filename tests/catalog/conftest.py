import json
import socket
import time
import urllib.request
from base64 import b64encode
from urllib.error import HTTPError

import pytest

from tests.harness import until
from workyard.catalog.client import CatalogHost

NAME = "café_with_a_name_as_long_as_those_of_real_pipelines"
RECORD = {"type": "wq_master", "project": NAME, "owner": "ada", "port": 9, "starttime": 1_700_000_000}


class Catalog:
    """A real server, spoken to without Workyard's client."""

    def __init__(self, process, port_file):
        self.process = process
        self.port = int(until(lambda: port_file.exists() and port_file.read_text()))
        port_file.unlink()
        self.hosts = [CatalogHost("127.0.0.1", self.port)]
        self.address = f"127.0.0.1:{self.port}"

    def send(self, update):
        with socket.create_connection(("127.0.0.1", self.port + 1)) as connection:
            connection.sendall(update if isinstance(update, bytes) else json.dumps(update).encode())
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)

    def put(self, *records):
        """Send the records, and wait until the last is served."""
        for record in records:
            self.send(record)
        until(lambda: any(records[-1].items() <= served.items() for served in self.records()))

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.address}{path}") as reply:
                return reply.status, reply.read().decode(
                    "utf-8" if "html" in reply.headers["Content-Type"] else "ascii"
                )
        except HTTPError as error:
            return error.code, error.read().decode()

    def ask(self, where, prefix="/query"):
        return self.get(f"{prefix}/{b64encode(where.encode()).decode()}")

    def records(self, path="/query.json"):
        return json.loads(self.get(path)[1])

    def ports(self, where):
        status, body = self.ask(where)
        assert status == 200, body
        return sorted(record["port"] for record in json.loads(body))


@pytest.fixture
def serve_with(processes, tmp_path):
    def start(*command):
        return Catalog(processes.start(*command, tmp_path / "port"), tmp_path / "port")

    return start


@pytest.fixture
def start_catalog(processes, tmp_path):
    def start(*options):
        words = ["--bind", "127.0.0.1", "--port", 0, "--port-file", "port", "--history", "history", *options]
        return Catalog(processes.workyard("catalog", *words), tmp_path / "port")

    return start


@pytest.fixture
def catalog(start_catalog):
    return start_catalog()


@pytest.fixture
def reported(catalog):
    """A manager that has reported twice, on a port that an earlier one had."""
    catalog.put(RECORD | {"project": "earlier", "starttime": 1, "tasks_done": 999})
    for done in (10, 70):
        catalog.send(RECORD | {"tasks_done": done, "tasks_failed": 7, "tasks_waiting": 100 - done})
        [record] = until(lambda done=done: [it for it in catalog.records() if it["tasks_done"] == done])
        until(lambda record=record: time.time() > record["lastheardfrom"] + 1)
    return catalog


@pytest.fixture
def stock_catalog(serve_with, cctools):
    return serve_with(
        cctools / "bin/catalog_server", "-I", "127.0.0.1", "-u", "127.0.0.1:9", "-H", "stock", "-Z"
    )
