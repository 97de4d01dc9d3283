"""What the manager counts against a stock worker's disk."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.harness import until
from workyard.blobs.digests import DigestCache, look
from workyard.model.task import Input
from workyard.workqueue.manager.remote_cache import RemoteCache
from workyard.workqueue.wire import orders


def test_the_files_inside_a_packed_directory_count_towards_eviction():
    contents, sent = DigestCache(os.path.abspath(b"scratch")), []

    def find(blob):
        return packed.files[blob.digest][1]

    stream = SimpleNamespace(send=sent.append, send_from_disk=list)
    cache = RemoteCache(stream, 3 << 20, SimpleNamespace(contents=contents, finder=lambda task: find))
    for tree in (b"a", b"b"):
        os.mkdir(tree)
        for number in range(1000):
            Path(tree.decode(), str(number)).write_bytes(tree)
        packed = contents.packed(tree, None, look(tree))
        cache.release(cache.take(1, Input(b"in", tree, entries=packed.entries), keep=True))
    assert list(map(bytes, sent)) == [bytes(orders.Unlink(b"in-1"))]


def test_a_planned_pack_that_cannot_be_read_fails_whoever_needs_it():
    os.mkdir("tree")
    for number in range(600):
        Path("tree", f"{number:03}").write_text("x")
    until(lambda: look(b"tree").settled)
    packed = DigestCache(os.path.abspath(b"scratch")).packed(b"tree", None, look(b"tree"), may_plan=True)
    os.unlink("tree/599")
    packed.write_rest()
    with pytest.raises(FileNotFoundError):
        packed.write(packed.entries[-1].data.digest)
