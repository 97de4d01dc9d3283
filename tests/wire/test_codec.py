"""The line codec without I/O: recorded stock traffic, round trips, and input that makes no sense."""

import contextlib
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.wire.mangle import MANAGER_SIDE, WORKER_SIDE, mangled
from workyard.model.data import INLINE_LIMIT
from workyard.model.errors import BadInput, ProtocolError, Refused
from workyard.model.resources import Request
from workyard.workqueue.wire import orders, password, reports
from workyard.workqueue.wire.lines import LINE_LIMIT, Decoder, Piece


def decode(side, data, cuts=()):
    decoder, edges = Decoder(side.grammar()), [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [message for a, b in itertools.pairwise(edges) for message in decoder.feed(data[a:b])]


def test_a_stock_managers_task_is_read():
    put, task, *_ = decode(orders, MANAGER_SIDE)
    assert put == orders.Put(b"file-0-fc91-in%20.txt", 6, 0o644, b"hello\n")
    assert task == orders.TaskBlock(
        1,
        b"tr a-z A-Z <in >out; echo ok",
        request=Request(1, 500, 500, 0),
        wall_time=100,
        env=[b"A=b c"],
        inputs=[orders.File(put.name, b"in", 1)],
        directories=[b"empty dir"],
        outputs=[orders.File(b"file-2-00ba-out.txt", b"out", 0)],
    )


def test_a_stock_workers_reports_are_read():
    read = decode(reports, WORKER_SIDE)
    assert read[0] == reports.Hello(11, b"node1", b"Linux", b"x86_64", b"7.16.4")
    assert reports.Feature(b"big mem") in read
    assert reports.Resource(b"cores", 2, 2, 2) in read
    assert reports.TaskEnded(1, 0, 0, 3212, 3, b"ok\n") in read
    assert reports.ListedFile(b"o1/a  b ", 2, b"1\n") in read


names = st.binary(min_size=1, max_size=20)
words = st.from_regex(rb"[A-Za-z0-9._%-]{1,20}", fullmatch=True)
paths = st.from_regex(rb"[a-z\x80-\xff][ -~\x80-\xff]{0,20}", fullmatch=True)
counts = st.integers(0, 2**62)
bodies = st.binary(max_size=200)
files = st.lists(st.builds(orders.File, words, names, st.integers(0, 127)), max_size=3)
amounts = st.none() | counts
any_order = st.one_of(
    st.builds(lambda n, m, data: orders.Put(n, len(data), m, data), names, st.integers(0, 0o777), bodies),
    st.builds(orders.Produce, names, names, st.booleans()),
    st.builds(
        orders.TaskBlock,
        counts,
        bodies,
        bodies,
        words,
        st.builds(Request, amounts, amounts, amounts, amounts),
        counts,
        counts,
        st.lists(bodies, max_size=3),
        files,
        st.lists(paths, max_size=2),
        files,
    ),
    st.builds(orders.Get, words),
    st.builds(orders.Unlink, words),
    st.builds(orders.KillTask, st.integers(-1, 2**31)),
    st.sampled_from([orders.SEND_RESULTS, orders.CHECK, orders.RELEASE, orders.EXIT]),
)
any_report = st.one_of(
    st.builds(reports.Hello, counts, words, words, words, words),
    st.builds(reports.Info, words, words),
    st.builds(reports.Feature, names),
    st.builds(reports.Resource, st.sampled_from([b"cores", b"disk"]), counts, counts, counts),
    st.builds(reports.Tag, counts),
    st.builds(reports.CacheUpdate, words, counts, counts),
    st.builds(reports.CacheInvalid, words, bodies),
    st.builds(lambda n, data: reports.TaskEnded(n, 0, -1, n, len(data), data), counts, bodies),
    st.builds(lambda n, name, data: reports.Grown(n, name, n, len(data), data), counts, words, bodies),
    st.builds(lambda path, data: reports.ListedFile(path, len(data), data), paths, bodies),
    st.builds(reports.ListedDirectory, paths),
    st.builds(reports.Missing, paths, counts),
    st.builds(reports.StatusRequest, st.just(b"queue_status"), st.booleans()),
    st.sampled_from([reports.ALIVE, reports.AVAILABLE_RESULTS, reports.ASK_NAME, reports.END]),
)


@pytest.mark.parametrize(("side", "message"), [(orders, any_order), (reports, any_report)])
@settings(max_examples=60)
@given(data=st.data())
def test_messages_survive_any_way_of_cutting_the_stream(side, message, data):
    sent = data.draw(st.lists(message, max_size=6))
    got = decode(side, b"".join(map(bytes, sent)), data.draw(st.lists(counts, max_size=8)))
    assert list(one_by_one(got)) == sent


def one_by_one(messages):
    """Small files that follow each other are decoded together."""
    for message in messages:
        if isinstance(message, reports.ListedFiles):
            yield from (reports.ListedFile(path, len(data), data) for path, data in message.files)
        else:
            yield message


def test_a_large_body_comes_in_pieces():
    body = bytes(range(256)) * INLINE_LIMIT
    head, *pieces, check = decode(orders, b"put a %d 644\n%scheck\n" % (len(body), body), [9, 5000, 70000])
    assert (head.data, check) == (None, orders.CHECK)
    assert b"".join(piece.data for piece in pieces) == body
    assert [piece.last for piece in pieces] == [False, False, True]


@pytest.mark.parametrize("name", [b"..", b".", b"a/b", b"%2E%2E", b"a%2Fb", b"a%00"])
@pytest.mark.parametrize("entry", [b"put %s 0 644\n", b"dir %s\n", b"symlink %s 1\nx"])
def test_no_entry_leaves_its_directory(entry, name):
    with pytest.raises(ProtocolError, match="leaves its directory"):
        decode(orders, b"dir d\n" + entry % name)


@pytest.mark.parametrize(
    ("side", "data"),
    [
        (orders, b"x" * LINE_LIMIT),
        (orders, b"put a -1 644\n"),
        (orders, b"put a 1 9\n"),
        (orders, b"symlink a 1\nx"),
        (orders, b"task 1\ncmd 999999999999\n"),
        (orders, b"task 1\ncolour red\n"),
        (orders, b"dir d\n" * 2000),
        (reports, b"info lonely\n"),
        (reports, b"result 0 0 -5 0 1\n"),
        (reports, b"resource cores " + b"9" * 19 + b" 1 1\n"),
        (reports, b"cache-invalid a 999999999999\n"),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, bytes) else "",
)
def test_nonsense_is_refused_at_once(side, data):
    with pytest.raises(ProtocolError):
        decode(side, data)


def test_a_line_that_stock_would_choke_on_is_not_made():
    assert len(bytes(orders.Unlink(b"x" * (LINE_LIMIT - 8)))) == LINE_LIMIT
    for name in (b"x" * (LINE_LIMIT - 7), b"a\nexit"):
        with pytest.raises(BadInput):
            bytes(orders.Unlink(name))


@pytest.mark.parametrize(("side", "transcript"), [(orders, MANAGER_SIDE), (reports, WORKER_SIDE)], ids="MW")
def test_fuzzed_transcripts_raise_nothing_but_protocol_errors(side, transcript):
    survived = 0
    for data in mangled(transcript, 10_000):
        with contextlib.suppress(ProtocolError):
            for message in decode(side, data, [len(data) // 3]):
                assert isinstance(message, Piece) or getattr(message, "size", 0) >= 0
            survived += 1
    assert 500 < survived < 9_500


def test_the_password_answer_matches_a_recorded_one():
    challenge = b"mkcuquuqkyohspgaiwbcayrarpsmeyrurmateuybydfbsvcuheiayjhrftrktuf"
    assert password.answer(b"secret\n", challenge) == b"9e34a8eab97c49363eee4c429fc49782d9a4ef9d"


def test_a_manager_gives_a_stranger_no_answer_to_reflect():
    manager = Decoder(password.exchange(b"secret", manager=True))
    said = list(manager.feed(b"auth password sha1\nchallenge\n"))
    assert len(said) == 2
    with pytest.raises(Refused):
        said += manager.feed(b"guess\nok\n")
    assert said[2:] == [b"0" * 40 + b"\n", b"failure\n"]


def test_a_worker_does_not_answer_its_own_challenge():
    worker = Decoder(password.exchange(b"secret", manager=False))
    _, challenge = worker.feed(b"auth password sha1\n")
    with pytest.raises(Refused, match="own challenge"):
        list(worker.feed(challenge))
