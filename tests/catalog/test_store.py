import asyncio
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workyard import jx
from workyard.catalog.dialect import key_of
from workyard.catalog.filters import RecordFilter
from workyard.catalog.server.changes import ChangeLog
from workyard.catalog.server.entry import admit
from workyard.catalog.server.history import CatalogHistory
from workyard.catalog.server.store import RecordStore
from workyard.model.errors import BadInput


def entry(now=0.0, lifetime_s=100.0, **fields):
    return admit(fields, "192.0.2.1", "host", now, lifetime_s)


def test_ten_thousand_records_are_held_in_order_of_name():
    store = RecordStore([])
    for number in range(10_000):
        name = f"{'hH'[number % 2]}ost{9999 - number:04}"
        store.put(admit({"port": number, "name": name}, "192.0.2.1", None, 0, 100))

    assert [each.record["port"] for each in store.select("true", 1)] == list(range(9999, -1, -1))
    assert len(store.select("port % 100 == 0", 1)) == 100
    store.sweep(100)
    assert (len(store), store.select("port % 100 == 0", 1)) == (0, [])


TEXT_TERMS = [
    'a=="x"',
    'b=="y"',
    'a!="x"',
    'not (a=="x")',
    'a=="x"==true',
    'like(a,"[xy]")',
    'not like(b,"x")',
]
TERMS = st.sampled_from([*TEXT_TERMS, "true", "port>3", "port<=5", "a>1", "a==1", "-port<1", "port+1>4"])
FILTERS = st.recursive(
    TERMS,
    lambda part: (
        st.builds("({})".format, part)
        | st.builds("not ({})".format, part)
        | st.builds("{} {} {}".format, part, st.sampled_from(["and", "or", "&&", "||"]), part)
    ),
    max_leaves=5,
)


@given(FILTERS)
@settings(max_examples=300)
def test_short_cuts_select_what_jx_does(where):
    entries = [entry(port=n, a=["x", "y", 1, 1.5, None][n % 5], b="xyz"[n % 3]) for n in range(15)]
    try:
        expected = list(filter(jx.parse(where).matches, [each.record for each in entries]))
    except jx.Ambiguous:
        return
    assert [each.record for each in RecordStore(entries).select(where, 1)] == sorted(expected, key=key_of)


def test_a_filter_that_takes_too_long_is_refused():
    with pytest.raises(BadInput, match="processor time"):
        RecordFilter("len([x for x in range(n)]) > 0").verdicts([{"n": 1000}] * 100_000, odd=0, cpu_s=0.01)


def versions(history):
    async def read():
        return [version async for page in history.between(0, 10**6) for version in page]

    return asyncio.run(read())


def test_history_forgets_what_is_too_old(tmp_path):
    with closing(CatalogHistory(tmp_path / "history", keep_s=1000, keep_mb=1)) as history:
        for now in (0, 50, 2000):
            history.add(entry(now, port=1), now)
        while history.trim(1070):
            pass
        assert [since for since, _ in versions(history)] == [50, 2000]


def test_history_stays_within_its_size_and_keeps_live_records(tmp_path):
    draw = random.Random(0)
    with closing(CatalogHistory(tmp_path / "history", keep_s=10**9, keep_mb=1)) as history:
        history.add(entry(0, 10**5, port=2), 0)
        for now in range(3000):
            history.add(entry(now, port=1, noise=draw.randbytes(1000).hex()), now)
            while now % 100 == 0 and history.trim(now):
                pass
        kept = [since for since, _ in versions(history)]
    assert (kept[0], kept[-1]) == (0, 2999) and kept[1] > 2000
    assert (tmp_path / "history").stat().st_size < 1.5 * 2**20

    with closing(CatalogHistory(tmp_path / "history", keep_s=10, keep_mb=1)) as history:
        while history.trim(5000):
            pass
    assert (tmp_path / "history").stat().st_size < 0.1 * 2**20


def test_a_stored_history_of_format_1_opens_and_gives_its_change_log(tmp_path):
    shutil.copy(Path(__file__).with_name("history-format-1.sqlite"), tmp_path / "history")
    log = ChangeLog(1000)
    with closing(CatalogHistory(tmp_path / "history", keep_s=1, keep_mb=1)) as history:
        lines = [line for version in versions(history) for line in log.version(*version)]

    assert "".join([*lines, *log.until(9999)]) == (
        'C 192.0.2.1:1:host {"name":"host","lastheardfrom":1000,"address":"192.0.2.1","port":1,"workers":1}\n'
        't 120\nM 192.0.2.1:1:host {"workers":2}\nt 100\nD 192.0.2.1:1:host\n'
    )


def test_a_database_of_another_kind_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other")) as other:
        other.execute("CREATE TABLE precious (x)")
    before = (tmp_path / "other").read_bytes()
    with pytest.raises(BadInput, match="not a catalog history"):
        CatalogHistory(tmp_path / "other", 1, 1)
    assert (tmp_path / "other").read_bytes() == before
