"""Catalog queries, from several clients at once. An update precedes each, so that no reply can be reused."""

import base64
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, rate, wait_for_port

_PORT = 9097
_CLIENTS = 4


def get(where):
    with socket.create_connection(("127.0.0.1", _PORT)) as connection:
        connection.sendall(
            b"GET /query/%s HTTP/1.1\r\nHost: catalog\r\n\r\n" % base64.b64encode(where.encode())
        )
        return b"".join(iter(partial(connection.recv, 1 << 20), b""))


def records_in(reply):
    return json.loads(reply[reply.index(b"[") :])


def update_maker():
    from workyard.catalog.record import manager_record
    from workyard.model.status import CategoryStatus, RunInfo, Snapshot

    run = RunInfo(name="run-NUMBER", run="", owner="owner-NUMBER", port=11111, addresses=["127.0.0.1"])
    text = json.dumps(manager_record(Snapshot(run=run, at=0, categories=[CategoryStatus(name="default")])))
    return lambda number: text.replace("NUMBER", str(number)).replace("11111", str(number + 1)).encode()


def fill(update, records):
    for number in range(records):
        with socket.create_connection(("127.0.0.1", _PORT + 1)) as connection:
            connection.sendall(update(number))
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    while len(records_in(get("true"))) < records:
        time.sleep(0.2)


def queries(records, filter_for, matches, trial):
    ours = [*WORKYARD, "catalog", "--port", str(_PORT)]
    stock = [trial.stock("catalog_server"), "-p", str(_PORT), "-u", "127.0.0.1:9", "-H", "history"]
    update = update_maker()
    asked = iter(range(10**9))

    def ask(_):
        number = next(asked) % records
        updates.sendto(update(number), ("127.0.0.1", _PORT))
        expect(get(filter_for(number)).count(b'"project"'), matches)

    with (
        background(ours if trial.system == SUBJECT else stock),
        socket.socket(type=socket.SOCK_DGRAM) as updates,
        ThreadPoolExecutor(_CLIENTS) as clients,
    ):
        wait_for_port(_PORT)
        wait_for_port(_PORT + 1)
        fill(update, records)
        return rate(trial, lambda count: list(clients.map(ask, range(count))), first=_CLIENTS)


def _pattern(number):
    return f'like(project, "^[a-z]+-{number}$")'


def _row(name, title, records, filter_for, matches):
    systems = dict.fromkeys([SUBJECT, "catalog_server"], partial(queries, records, filter_for, matches))
    return Row(name, title, "queries/s", systems, required_ratio=2)


ROWS = [
    _row("catalog.small", "Catalog, all of 20 records", 20, lambda _: "true", 20),
    _row("catalog.large", "Catalog, all of 10,000 records", 10_000, lambda _: "true", 10_000),
    _row("catalog.filter", "Catalog, a new name among 10,000 records", 10_000, 'project=="run-{}"'.format, 1),
    _row(
        "catalog.range",
        "Catalog, a new range on 10,000 records",
        10_000,
        lambda n: f"port>{n} and port<{n + 2}",
        1,
    ),
    _row("catalog.pattern", "Catalog, a new pattern on 10,000 records", 10_000, _pattern, 1),
]
