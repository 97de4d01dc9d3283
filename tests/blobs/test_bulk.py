import asyncio
import os
import socket
from pathlib import Path

import pytest

from workyard.blobs.archive import describe_file
from workyard.blobs.bulk import Bulk
from workyard.blobs.bulk_messages import CHUNK_BYTES, BulkMessage, Sealed
from workyard.blobs.writer import BlobUnavailable, name_of
from workyard.model.data import Blob
from workyard.wire.channel import Channel


@pytest.fixture
def blob():
    Path("source").write_bytes(os.urandom(5 << 20))
    return describe_file(b"source")


def converse(ask, path=b"source", trusted=False):
    """Run `ask` with a connection whose other end answers every request with `path`."""

    async def locate(want):
        return path

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
        connect = asyncio.get_running_loop().create_connection
        near, far = [(await connect(lambda: Channel(BulkMessage), sock=end))[1] for end in ends]
        server = Bulk(far, locate)
        try:
            await ask(Bulk(near, locate, trusted))
        finally:
            near.abort(), far.abort()
        return server.bytes_sent

    return asyncio.run(main())


def test_a_fetch_that_is_cancelled_at_any_point_leaves_nothing(blob):
    async def ask(bulk):
        for turns in range(1, 200, 7):
            fetching = asyncio.ensure_future(bulk.fetch(1, blob, b"copy"))
            for _ in range(turns):
                await asyncio.sleep(0)
            while fetching.cancel():
                await asyncio.sleep(0)
            assert Path("copy").exists() != fetching.cancelled()
            Path("copy").unlink(missing_ok=True)
        await bulk.fetch(1, blob, b"copy")

    converse(ask)
    assert Path("copy").read_bytes() == Path("source").read_bytes()


@pytest.mark.parametrize(
    ("trusted", "source", "target", "streamed", "linked"),
    [
        (False, Sealed, Sealed, True, False),
        (True, bytes, Sealed, False, False),
        (True, Sealed, bytes, False, False),
        (True, Sealed, Sealed, False, True),
    ],
)
def test_only_a_trusted_end_is_read_in_place_and_only_sealed_files_are_linked(
    blob, trusted, source, target, streamed, linked
):
    sent = converse(lambda bulk: bulk.fetch(1, blob, target(b"copy")), source(b"source"), trusted)
    assert (bool(sent), os.path.samefile("source", "copy")) == (streamed, linked)
    assert describe_file(b"copy").digest == blob.digest


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("size", [0, 5 << 20, 6 << 20])
def test_other_content_is_refused(blob, trusted, size):
    Path("source").write_bytes(bytes(size))
    with pytest.raises(BlobUnavailable, match="changed"):
        converse(lambda bulk: bulk.fetch(1, blob, Sealed(b"copy")), Sealed(b"source"), trusted)
    assert os.listdir() == ["source"]


@pytest.mark.parametrize("trusted", [False, True])
def test_a_file_that_goes_by_its_name_is_refused_once_it_has_changed(blob, trusted):
    named = Blob(name_of(b"source", status := os.stat("source")), blob.size)
    converse(lambda bulk: bulk.fetch(1, named, b"first"), trusted=trusted)
    assert describe_file(b"first").digest == blob.digest
    while os.stat("source").st_ctime_ns == status.st_ctime_ns:
        Path("source").write_bytes(bytes(blob.size))
        os.utime("source", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(BlobUnavailable, match="changed"):
        converse(lambda bulk: bulk.fetch(1, named, b"second"), trusted=trusted)
    assert not Path("second").exists()


def test_empty_and_whole_chunks_arrive_side_by_side():
    for size in (0, 1, CHUNK_BYTES, 2 * CHUNK_BYTES, 3 * CHUNK_BYTES + 1):
        Path("source").write_bytes(data := os.urandom(size))
        blob, names = describe_file(b"source"), [b"%d-%d" % (size, number) for number in range(20)]
        converse(lambda bulk, b=blob, n=names: asyncio.gather(*(bulk.fetch(1, b, name) for name in n)))
        assert {Path(name.decode()).read_bytes() for name in names} == {data}
