import contextlib
import json
import socket
import time
import zlib
from base64 import b64encode

import pytest

from tests.harness import until, workyard


def test_updates_arrive_in_every_encoding_over_both_transports(catalog):
    encodings = [
        lambda port: b'{"port":%d,"project":"it\\\'s","workers":3}' % port,
        lambda port: b"\x1a" + zlib.compress(b'{"port":%d,"project":"it\'s","workers":3}' % port),
        lambda port: b"port %d\r\nproject it's\r\n\r\nworkers 3\r\n" % port,
    ]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        for number, encode in enumerate(encodings):
            catalog.send(encode(number))
            udp.sendto(encode(number + 3), ("127.0.0.1", catalog.port))

    until(lambda: len(catalog.records()) == 6)
    assert catalog.ports('project=="it\'s" and workers==3') == [0, 1, 2, 3, 4, 5]


def test_the_server_stamps_a_record_and_an_update_replaces_it_whole(catalog):
    catalog.put({"port": 1, "old": 1})
    catalog.send({"port": 1, "address": "192.0.2.1", "lastheardfrom": 5, "new": 1})
    catalog.put({"port": 1, "uuid": "another"})

    first, second = catalog.records()
    assert (first["address"], first["new"], "old" in first) == ("127.0.0.1", 1, False)
    assert abs(first["lastheardfrom"] - time.time()) < 600
    assert second["uuid"] == "another"


def test_every_route_serves_the_record(catalog):
    catalog.put({"type": "wq_master", "port": 7, "owner": "ada", "sizes": [1, 2]})
    key = f"127.0.0.1:7:{catalog.records()[0]['name']}"

    assert catalog.get("/query.text")[1].endswith("port 7\nowner ada\nsizes [1,2]\n\n")
    assert 'owner="ada";\nsizes=[1,2];\n]\n' in catalog.get("/query.newclassads")[1]
    assert f'href="/detail/{key}"' in catalog.get("/")[1]
    assert ">ada</td>" in catalog.get("/query.html")[1]
    assert ">owner</th><td>ada</td>" in catalog.get(f"/detail/{key}")[1]
    assert catalog.get("/detail/unknown")[0] == 200
    assert [catalog.get(path)[0] for path in ("/other", "/query.json?x=1", "/history/x")] == [404] * 3


def test_requests_with_bare_line_feeds_and_absolute_urls_are_answered(catalog):
    catalog.put({"port": 7})
    with socket.create_connection(("127.0.0.1", catalog.port)) as connection:
        connection.sendall(b"GET http://catalog:9097/query.json HTTP/1.1\nHost: catalog\n\n")
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200")
    assert json.loads(body)[0]["port"] == 7


def test_a_repeated_filter_follows_the_updates(catalog):
    wanted = 'type=="wq_master" and workers>0'
    catalog.put(
        {"port": 1, "type": "wq_master", "workers": 1}, {"port": 2, "type": "wq_master", "workers": 0}
    )
    assert catalog.ports(wanted) == [1]

    catalog.put({"port": 1, "type": "node", "workers": 1}, {"port": 2, "type": "wq_master", "workers": 5})
    assert catalog.ports(wanted) == [2]


def test_a_filter_with_a_slash_in_its_base64_is_read_whole(catalog):
    catalog.put({"port": 1, "project": "????"}, {"port": 2, "project": "other"})
    assert b"/" in b64encode(b'project=="????"')
    assert catalog.ports('project=="????"') == [1]


def test_bad_and_costly_filters_are_refused(catalog):
    catalog.put({"port": 1})
    assert catalog.get("/query/not-base64")[0] == 400
    assert catalog.ask("port ==")[0] == 400
    status, message = catalog.ask("len([x for x in range(port * 100000000)]) > 0")
    assert (status, "limit" in message) == (400, True)
    assert catalog.get("/query/" + "A" * 20_000)[0] == 400


def test_an_odd_record_does_not_spoil_a_query(catalog):
    catalog.put({"port": 1, "workers": 2}, {"port": 2, "workers": "many"}, {"port": 3, "workers": 10**12})
    assert catalog.ports("len([x for x in range(workers)]) > 1") == [1]


def test_what_a_sender_wrote_stays_text(catalog):
    catalog.put({"port": 1, "owner": "<script>\x1b", "uuid": '"><b>', "two\nlines": "a\nport 9"})
    name = catalog.records()[0]["name"]

    for path in ("/", f"/detail/127.0.0.1:1:{name}:%22%3E%3Cb%3E"):
        page = catalog.get(path)[1]
        assert "&lt;script&gt;" in page
        assert "<script>" not in page and "<b>" not in page and "\x1b" not in page
    assert 'two%0Alines "a\\nport 9"\n' in catalog.get("/query.text")[1]


def test_updates_past_the_limits_are_dropped_alone(start_catalog):
    catalog = start_catalog("--max-records", 2)
    for update in [
        b'{"port":',
        b"\x1anot zlib",
        b"\x1a" + zlib.compress(b'{"port":5,"x":[' + b"0," * (1 << 22) + b"0]}"),
        b'{"port":6,"x":"%s"}' % (b"x" * 70_000),
        b'{"port":7,"x":%s}' % (b"[" * 40 + b"]" * 40),
        b'{"port":8,"x":%s}' % (b"[" * 100_000),
        b'{"port":9,"x":[' + b"0," * (1 << 20) + b"0]}",
    ]:
        with contextlib.suppress(OSError):
            catalog.send(update)
    catalog.put({"port": 1}, {"port": 2}, {"port": 3}, {"port": 1, "again": True})

    assert catalog.ports("true") == [1, 2]
    assert "dropped an update from 127.0.0.1: not JSON" in catalog.process.output()
    assert "Traceback" not in catalog.process.output()


def test_records_expire_by_the_servers_clock(catalog):
    catalog.send({"port": 1, "lifetime": 0.2, "lastheardfrom": 2**40})
    catalog.send({"port": 2, "lastheardfrom": 1})
    until(lambda: catalog.ports("true") == [2])
    assert '"lifetime":0.2' in catalog.ask("true", f"/updates/0/{2**33}")[1]


def test_records_and_history_survive_kill_9(start_catalog):
    catalog = start_catalog()
    catalog.put({"port": 1, "workers": 1, "gone": True})
    then = catalog.records()[0]["lastheardfrom"]
    until(lambda: time.time() > then + 1)
    catalog.put({"port": 1, "workers": 2})
    catalog.records()
    catalog.process.kill()
    catalog.process.wait()

    catalog = start_catalog()
    assert [record["workers"] for record in catalog.records()] == [2]
    assert [record["workers"] for record in catalog.records(f"/history/{then}/query.json")] == [1]
    assert catalog.records(f"/history/{then - 1}/query.json") == []
    log = catalog.ask("port==1", f"/updates/{then}/{then + 9999}")[1].splitlines()
    assert [line[0] for line in log] == ["T", "C", "t", "M", "R"]
    assert log[3].endswith(' {"workers":2}')


@pytest.mark.parametrize(("shared", "message"), [("port", "is in use"), ("history", "other catalog")])
def test_a_second_catalog_cannot_share_a_port_or_a_history(catalog, shared, message):
    port, history = (catalog.port, "other") if shared == "port" else (0, "history")
    second = workyard("catalog", "--bind", "127.0.0.1", "--port", port, "--history", history)
    assert (second.returncode, message in second.stderr) == (2, True)


def test_a_catalog_lists_itself_upstream_and_stops_cleanly(catalog, start_catalog):
    lower = start_catalog("--upstream", catalog.address, "--history", "lower")
    assert until(lambda: catalog.ports('type=="catalog"')) == [lower.port]

    with socket.create_connection(("127.0.0.1", lower.port)):
        lower.process.terminate()
        assert lower.process.wait(30) == 0
    assert "Traceback" not in lower.process.output()
