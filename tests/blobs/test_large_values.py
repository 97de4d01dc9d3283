"""A large value from the slot's outbox to the client's memory."""

import os
import shutil

import numpy
import pytest

from workyard.blobs.store import BlobStore
from workyard.journal.checksums import first_damaged, lacks_digest
from workyard.pickling.dumping import dump
from workyard.pickling.loading import load
from workyard.worker.task.outbox import Outbox, blobs_left

CONTENT = os.urandom((5 << 20) + 3)


@pytest.mark.parametrize("wrap", [bytes, bytearray, bytes.hex, lambda it: numpy.frombuffer(it, "u1").copy()])
def test_it_comes_back_whole_and_its_checksum_shows_one_changed_bit(wrap):
    store, value = BlobStore(os.getcwdb()), wrap(CONTENT)
    os.mkdir(store.results), os.mkdir("slot")

    def keep(chunks):
        stored = store.new_result(1, Outbox(b"slot").keep(1, chunks, checksum=True))
        shutil.move(blobs_left(b"slot")[1][stored.digest], store.path(stored))
        return stored

    body, parts = dump(value, keep)
    loaded = load(body, parts, store.path, map_from=1 << 30)
    assert type(loaded) is type(value) and numpy.all(loaded == value)
    assert not (os.listdir("slot") or lacks_digest(parts[-1]) or first_damaged(store, parts))
    with open(path := store.path(parts[-1]), "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, 3 << 20)[0] ^ 1]), 3 << 20)
    assert first_damaged(store, parts) == path
